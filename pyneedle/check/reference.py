"""The kernels' formulas in float64 NumPy. Nothing here uses the rest of pyneedle.

Each gives its value and its pullback, which takes the gradient of the value to those of the float
inputs.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Values = NDArray[Any]
Differentiated = tuple[Values, Callable[[Values], Sequence[Values]]]
Pair = tuple[int, int]

EPS = 1e-5


def sum_to(values: Values, like: Values) -> Values:
    """Undo the broadcasting of `like`."""
    values = values.sum(tuple(range(values.ndim - like.ndim)))
    stretched = tuple(axis for axis, length in enumerate(like.shape) if length == 1)
    return np.asarray(values.sum(stretched, keepdims=True))


def sigmoid(x: Values) -> Values:
    return np.asarray(1 / (1 + np.exp(-x)))


def take(x: Values, index: Any) -> Differentiated:
    def pullback(grad: Values) -> Sequence[Values]:
        total = np.zeros_like(x)
        np.add.at(total, index, grad)
        return (total,)

    return x[index], pullback


def matmul(a: Values, b: Values) -> Differentiated:
    return a @ b, lambda g: (sum_to(g @ b.swapaxes(-1, -2), a), sum_to(a.swapaxes(-1, -2) @ g, b))


def linear(x: Values, weight: Values, bias: Values) -> Differentiated:
    product, pullback = matmul(x, weight)
    return product + bias, lambda g: (*pullback(g), sum_to(g, bias))


def _windows(
    x: Values, size: Pair, stride: Pair, padding: Pair, dilation: Pair = (1, 1), fill: float = 0
) -> tuple[Values, Callable[[Values], Values]]:
    """(N, C, H, W) as (taps, N, C, OH, OW), and the function that adds such an array back."""
    padded = np.pad(x, [(0, 0), (0, 0), *((p, p) for p in padding)], constant_values=fill)

    def along(axis: int) -> Iterator[slice]:
        room = padded.shape[2 + axis] - (size[axis] - 1) * dilation[axis]
        for tap in range(size[axis]):
            yield slice(tap * dilation[axis], tap * dilation[axis] + room, stride[axis])

    taps = list(itertools.product(along(0), along(1)))

    def add_back(parts: Values) -> Values:
        total = np.zeros_like(padded)
        for (rows, columns), part in zip(taps, parts, strict=True):
            total[..., rows, columns] += part
        return total[..., padding[0] :, padding[1] :][..., : x.shape[2], : x.shape[3]]

    return np.stack([padded[..., rows, columns] for rows, columns in taps]), add_back


def conv(
    x: Values,
    weight: Values,
    bias: Values,
    stride: Pair = (1, 1),
    padding: Pair = (0, 0),
    dilation: Pair = (1, 1),
    groups: int = 1,
) -> Differentiated:
    windows, add_back = _windows(x, (weight.shape[0], weight.shape[1]), stride, padding, dilation)
    taps, images, _, height, width = windows.shape
    patches = windows.reshape(taps, images, groups, -1, height, width)
    filters = weight.reshape(taps, weight.shape[2], groups, -1)
    y = np.einsum("tngchw,tcgf->ngfhw", patches, filters, optimize=True)

    def pullback(grad: Values) -> Sequence[Values]:
        grouped = grad.reshape(y.shape)
        for_patches = np.einsum("ngfhw,tcgf->tngchw", grouped, filters, optimize=True)
        for_filters = np.einsum("ngfhw,tngchw->tcgf", grouped, patches, optimize=True)
        for_x = add_back(for_patches.reshape(windows.shape))
        return for_x, for_filters.reshape(weight.shape), grad.sum((0, 2, 3))

    return y.reshape(images, -1, height, width) + bias[:, None, None], pullback


def max_pool(x: Values, kernel_size: Pair, stride: Pair, padding: Pair) -> Differentiated:
    windows, add_back = _windows(x, kernel_size, stride, padding, fill=-np.inf)
    is_first_maximum = np.indices(windows.shape)[0] == windows.argmax(0)
    return windows.max(0), lambda g: (add_back(g * is_first_maximum),)


def average_pool(x: Values, kernel_size: Pair, stride: Pair, padding: Pair) -> Differentiated:
    windows, add_back = _windows(x, kernel_size, stride, padding)
    return windows.mean(0), lambda g: (add_back(np.broadcast_to(g / len(windows), windows.shape)),)


def adaptive_pool(x: Values, size: Pair) -> Differentiated:
    def averaging(cells: int, length: int) -> Values:
        cell, place = np.arange(cells)[:, None], np.arange(length)
        inside = (place >= cell * length // cells) & (place * cells < (cell + 1) * length)
        return np.asarray(inside / inside.sum(1, keepdims=True))

    rows, columns = map(averaging, size, x.shape[2:])
    return rows @ x @ columns.T, lambda g: (rows.T @ g @ columns,)


def _normalise(x: Values, weight: Values, bias: Values, axes: tuple[int, ...]) -> Differentiated:
    spread = np.sqrt(x.var(axes, keepdims=True) + EPS)
    unit = (x - x.mean(axes, keepdims=True)) / spread

    def pullback(grad: Values) -> Sequence[Values]:
        g = grad * weight
        for_x = g - g.mean(axes, keepdims=True) - unit * (g * unit).mean(axes, keepdims=True)
        return for_x / spread, sum_to(grad * unit, weight).ravel(), sum_to(grad, bias).ravel()

    return unit * weight + bias, pullback


def batch_norm(x: Values, weight: Values, bias: Values) -> Differentiated:
    shape = (-1, *(1,) * (x.ndim - 2))
    return _normalise(x, weight.reshape(shape), bias.reshape(shape), (0, *range(2, x.ndim)))


def layer_norm(x: Values, weight: Values, bias: Values) -> Differentiated:
    return _normalise(x, weight, bias, (-1,))


def log_softmax(x: Values, axis: int = -1) -> Differentiated:
    y = x - np.logaddexp.reduce(x, axis, keepdims=True)
    return y, lambda g: (g - np.exp(y) * g.sum(axis, keepdims=True),)


def softmax(x: Values, axis: int = -1) -> Differentiated:
    logarithm, pullback = log_softmax(x, axis)
    y = np.exp(logarithm)
    return y, lambda g: pullback(g * y)


def cross_entropy(logits: Values, labels: Values, ignore_index: int = -1) -> Differentiated:
    logarithm, pullback = log_softmax(logits)
    chosen = (labels[:, None] == np.arange(logits.shape[1])) & (labels != ignore_index)[:, None]
    shares = chosen / -chosen.sum()
    return np.sum(shares * logarithm), lambda g: pullback(g * shares)


def attention(q: Values, k: Values, v: Values, causal: bool) -> Differentiated:
    scale = q.shape[-1] ** -0.5
    scores, through_scores = matmul(q * scale, k.swapaxes(-1, -2))
    if causal:
        queries, keys = scores.shape[-2:]
        scores = np.where(np.tri(queries, keys, keys - queries), scores, -np.inf)
    weights, through_softmax = softmax(scores)
    y, through_values = matmul(weights, v)

    def pullback(grad: Values) -> Sequence[Values]:
        for_weights, for_v = through_values(grad)
        for_q, for_k = through_scores(*through_softmax(for_weights))
        return for_q * scale, for_k.swapaxes(-1, -2), for_v

    return y, pullback


def lstm(projected: Values, weight: Values, h: Values, c: Values) -> Differentiated:
    """The value is every hidden state, and then the last cell."""
    states, steps = [], []
    for inputs in projected:
        i, f, g, o = np.split(inputs + h @ weight, 4, axis=1)
        i, f, g, o = sigmoid(i), sigmoid(f), np.tanh(g), sigmoid(o)
        steps.append((h, c, i, f, g, o))
        c = f * c + i * g
        h = o * np.tanh(c)
        states.append(h)

    def pullback(grad: Values) -> Sequence[Values]:
        for_gates, for_weight = np.zeros_like(projected), np.zeros_like(weight)
        for_h, for_c = np.zeros_like(h), grad[-1]
        for t, (h_before, c_before, i, f, g, o) in reversed(list(enumerate(steps))):
            squashed = np.tanh(f * c_before + i * g)
            for_h = for_h + grad[t]
            for_c = for_c + for_h * o * (1 - squashed**2)
            for_gates[t] = np.hstack(
                [
                    for_c * g * i * (1 - i),
                    for_c * c_before * f * (1 - f),
                    for_c * i * (1 - g**2),
                    for_h * squashed * o * (1 - o),
                ]
            )
            for_weight += h_before.T @ for_gates[t]
            for_h, for_c = for_gates[t] @ weight.T, for_c * f
        return for_gates, for_weight, for_h, for_c

    return np.stack([*states, c]), pullback


def sgd(p: Values, grads: Sequence[Values], lr: float, decay: float, momentum: float) -> Values:
    velocity = np.zeros_like(p)
    for grad in grads:
        velocity = momentum * velocity + grad + decay * p
        p = p - lr * velocity
    return p


def adam(p: Values, grads: Sequence[Values], lr: float, decay: float, decoupled: bool) -> Values:
    m = v = np.zeros_like(p)
    for t, grad in enumerate(grads, 1):
        p, g = (p * (1 - lr * decay), grad) if decoupled else (p, grad + decay * p)
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
        p = p - lr * m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
    return p
