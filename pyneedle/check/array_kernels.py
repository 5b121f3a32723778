"""The families that any array library has. Most sizes avoid whole vectors, tiles and work-groups.

Each family also has sizes that fill its vectors, for which a GPU has other kernels.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from pyneedle import ops
from pyneedle.check import reference
from pyneedle.check.probe import Probe
from pyneedle.check.reference import Differentiated, Values, sigmoid, sum_to
from pyneedle.tensor import Tensor

Formula = Callable[..., Any]

# Each op's function, and its derivatives.
_UNARY: dict[str, tuple[Formula, Formula]] = {
    "negate": (np.negative, lambda x: [-1]),
    "absolute": (np.abs, lambda x: [np.sign(x)]),
    "relu": (lambda x: np.maximum(x, 0), lambda x: [x > 0]),
    "exp": (np.exp, lambda x: [np.exp(x)]),
    "tanh": (np.tanh, lambda x: [np.cosh(x) ** -2]),
    "sigmoid": (sigmoid, lambda x: [sigmoid(x) * sigmoid(-x)]),
    "sin": (np.sin, lambda x: [np.cos(x)]),
    "cos": (np.cos, lambda x: [-np.sin(x)]),
    "erf": (np.vectorize(math.erf), lambda x: [2 / math.sqrt(math.pi) * np.exp(-x * x)]),
}
_UNARY_OF_POSITIVES: dict[str, tuple[Formula, Formula]] = {
    "log": (np.log, lambda x: [1 / x]),
    "log1p": (np.log1p, lambda x: [1 / (1 + x)]),
    "sqrt": (np.sqrt, lambda x: [0.5 / np.sqrt(x)]),
}
_BINARY: dict[str, tuple[Formula, Formula]] = {
    "add": (np.add, lambda a, b: [1, 1]),
    "subtract": (np.subtract, lambda a, b: [1, -1]),
    "multiply": (np.multiply, lambda a, b: [b, a]),
    "divide": (np.divide, lambda a, b: [1 / b, -a / b**2]),
    "power": (np.power, lambda a, b: [b * a ** (b - 1), a**b * np.log(a)]),
    "maximum": (np.maximum, lambda a, b: [np.heaviside(a - b, 0.5), np.heaviside(b - a, 0.5)]),
    "minimum": (np.minimum, lambda a, b: [np.heaviside(b - a, 0.5), np.heaviside(a - b, 0.5)]),
}


def _pointwise(function: Formula, slopes: Formula, *inputs: Values) -> Differentiated:
    pairs = list(zip(slopes(*inputs), inputs, strict=True))
    return function(*inputs), lambda g: [sum_to(g * slope, x) for slope, x in pairs]


def elementwise(probe: Probe) -> None:
    positives = partial(probe.randn, scale=0.25, mean=2)
    for table, inputs in (
        (_UNARY, [probe.randn(3, 1031, scale=2)]),
        (_UNARY_OF_POSITIVES, [positives(3, 1031)]),
        (_BINARY, [positives(5, 1, 67), positives(13, 67)]),
        (_BINARY, [positives(3, 64), positives(3, 64)]),
    ):
        for name, formulas in table.items():
            probe.differentiate(name, getattr(ops, name), partial(_pointwise, *formulas), *inputs)

    values = probe.randn(37, 53)
    with probe.case("views and casts"):
        x = probe.tensor(values)
        probe.compare("a view's double", x.T[::-2, 1:] * 2, values.T[::-2, 1:] * 2)
        probe.compare("an empty sum", x[:0] + x[:0], values[:0])
        probe.compare("a mask", x > 0.5, values > 0.5)
        probe.compare("where", ops.where(x > 0, x, 1.5), np.where(values > 0, values, 1.5))
        probe.compare("a cast", (x * 8).astype("int32"), (values * 8).astype("int32"))
    with probe.case("special values"), np.errstate(all="ignore"):
        values = np.array([np.nan, np.inf, -np.inf, 0.0, -1.0])
        for name in ("relu", "exp", "tanh", "sigmoid", "log", "sqrt"):
            function, _ = (_UNARY | _UNARY_OF_POSITIVES)[name]
            probe.compare(name, getattr(ops, name)(probe.tensor(values)), function(values))
    with probe.case("integers beyond 2**53"):
        large = probe.integers(1000, 131) + 2**60
        probe.compare("the sum", probe.tensor(large) + probe.tensor(large), large * 2)
        probe.compare("the largest one's place", ops.argmax(probe.tensor(large), 0), large.argmax())


def _shared_among_ties(x: Values, extreme: Values) -> Values:
    ties = (x == extreme).astype("float64")
    return np.asarray(ties / sum_to(ties, extreme))


# Each reduction, and its derivative from the input and the result.
_REDUCTIONS: dict[str, tuple[Formula, Formula]] = {
    "summation": (np.sum, lambda x, y: np.ones_like(x)),
    "mean": (np.mean, lambda x, y: np.full_like(x, y.size / x.size)),
    "amax": (np.max, _shared_among_ties),
    "amin": (np.min, _shared_among_ties),
}


def _reduced(
    function: Formula, slope: Formula, x: Values, axes: tuple[int, ...], keepdims: bool
) -> Differentiated:
    y = function(x, axes, keepdims=keepdims)
    return y, lambda g: (g * slope(x, y),)


def reduce(probe: Probe) -> None:
    cases = (((100_003,), (0,)), ((3, 1031), (1,)), ((1031, 19), (0,)), ((7, 33, 5), (0, 2)))
    for shape, axes in cases:
        values = probe.randn(*shape, mean=1)
        for name, formulas in _REDUCTIONS.items():
            formula = partial(_reduced, *formulas)
            probe.differentiate(name, getattr(ops, name), formula, values, axes=axes, keepdims=True)
        with probe.case(f"positions and counts {shape}"):
            x, axis = probe.tensor(values), axes[0]
            probe.compare("argmax", ops.argmax(x, axis), values.argmax(axis))
            probe.compare("argmin", ops.argmin(x, axis), values.argmin(axis))
            probe.compare("the count", ops.summation(x > 1, axes), (values > 1).sum(axes))


def gather(probe: Probe) -> None:
    for rows, width in ((11, 1), (53, 37)):
        ids = probe.integers(rows, 7, 43)  # with repeats, whose gradients must add up
        probe.differentiate(
            "embedding", ops.embedding, reference.take, probe.randn(rows, width), ids
        )
    values = probe.randn(29, 67)
    probe.differentiate("mask", lambda x, mask: x[mask], reference.take, values, values > 0.3)
    probe.differentiate(
        "gather",
        lambda x, index: ops.gather(x, 1, index),
        lambda x, index: reference.take(x, (np.arange(29)[:, None], index)),
        values,
        probe.integers(67, 29, 5),
    )
    with probe.case("assignment"):
        x, chosen, new = probe.tensor(values), np.array([28, 0, -3]), probe.randn(3, 67)
        x[probe.tensor(chosen)], values[chosen] = probe.tensor(new), new
        probe.compare("the table", x, values)
    with probe.case("an index out of range"):
        try:
            ops.embedding(probe.tensor(values), probe.tensor(np.array([29]))).numpy()
        except IndexError:
            return
        probe.require(False, "no IndexError was raised")


def _product_of_views(a: Tensor, b: Tensor) -> Tensor:
    return a.T.contiguous().T @ b.T.contiguous().T


def matmul(probe: Probe) -> None:
    for m, k, n in (
        (1, 1, 1),
        (1, 263, 67),
        (67, 263, 1),
        (131, 517, 97),
        (5, 4099, 7),
        (301, 3, 5),
    ):
        a, b = probe.randn(m, k), probe.randn(k, n)
        probe.differentiate("matmul", ops.matmul, reference.matmul, a, b)
        probe.differentiate("matmul of transposed views", _product_of_views, reference.matmul, a, b)
    a, b = probe.randn(3, 1, 13, 19), probe.randn(5, 19, 23)
    probe.differentiate("matmul", ops.matmul, reference.matmul, a, b)
    for shape, width, relu in (
        ((37, 71), 35, False),
        ((3, 43, 71), 35, True),
        ((16, 32), 64, True),
    ):
        inputs = probe.randn(*shape), probe.randn(shape[-1], width), probe.randn(width)
        probe.differentiate("linear", ops.linear, reference.linear, *inputs, relu=relu)
