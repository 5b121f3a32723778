"""The families of fused kernels behind the layers. A last, round size takes other kernels."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pyneedle import ops
from pyneedle.check import reference
from pyneedle.check.probe import Probe
from pyneedle.runtime import generators
from pyneedle.tensor import Tensor

# The input's shape, the weight's, and the options.
_CONVS: list[tuple[tuple[int, ...], tuple[int, ...], dict[str, Any]]] = [
    ((3, 1, 13, 11), (3, 3, 1, 7), {"padding": (1, 1)}),
    ((2, 35, 17, 19), (3, 3, 35, 37), {"padding": (1, 1), "relu": True}),
    ((2, 19, 7, 9), (1, 1, 19, 33), {"stride": (2, 2)}),
    ((3, 5, 14, 17), (5, 2, 5, 17), {"stride": (2, 3), "padding": (3, 1)}),
    ((2, 6, 11, 13), (3, 3, 2, 15), {"dilation": (2, 3), "padding": (2, 0), "groups": 3}),
    ((2, 8, 6, 6), (3, 3, 8, 8), {"padding": (1, 1)}),
    ((3, 43, 13, 11), (3, 3, 1, 43), {"padding": (1, 1), "groups": 43, "relu": True}),
    ((2, 5, 9, 14), (5, 7, 1, 10), {"stride": (2, 2), "padding": (2, 3), "groups": 5}),
    ((1, 18, 5, 6), (2, 3, 9, 66), {"dilation": (2, 1), "groups": 2}),
]


def conv(probe: Probe) -> None:
    for shape, weight, options in _CONVS:
        inputs = probe.randn(*shape), probe.randn(*weight), probe.randn(weight[-1])
        probe.differentiate("conv2d", ops.conv2d, reference.conv, *inputs, **options)


def batch_norm(probe: Probe) -> None:
    def from_fresh_statistics(
        x: Tensor, weight: Tensor, bias: Tensor, relu: bool = False
    ) -> Tensor:
        mean, variance = (probe.tensor(np.ones(weight.shape)) for _ in range(2))
        return ops.batch_norm(x, weight, bias, mean, variance, relu=relu)

    cases = ((1031, 19), False), ((3, 37, 7, 11), False), ((5, 3, 13, 9), True), ((67, 32), True)
    for shape, relu in cases:
        inputs = probe.randn(*shape, mean=3), probe.randn(shape[1]), probe.randn(shape[1])
        probe.differentiate(
            "batch_norm", from_fresh_statistics, reference.batch_norm, *inputs, relu=relu
        )
    with probe.case("running statistics"):
        x, weight, bias = probe.randn(67, 19, mean=3), probe.randn(19), probe.randn(19)
        running = probe.tensor(np.ones(19)), probe.tensor(np.ones(19))
        arguments = probe.tensor(x), probe.tensor(weight), probe.tensor(bias), *running
        ops.batch_norm(*arguments, momentum=0.25)
        mean, variance = 0.75 + 0.25 * x.mean(0), 0.75 + 0.25 * x.var(0, ddof=1)
        probe.compare("the mean", running[0], mean)
        probe.compare("the variance", running[1], variance)
        expected = (x - mean) / np.sqrt(variance + reference.EPS) * weight + bias
        probe.compare("the value in evaluation", ops.batch_norm(*arguments, False), expected)


def layer_norm(probe: Probe) -> None:
    for shape in ((1031, 5), (3, 7, 67), (2, 4099), (7, 64)):
        inputs = probe.randn(*shape, mean=3), probe.randn(shape[-1]), probe.randn(shape[-1])
        probe.differentiate("layer_norm", ops.layer_norm, reference.layer_norm, *inputs)


def softmax(probe: Probe) -> None:
    for shape, axis in (((131, 3), 1), ((3, 1031), 1), ((5, 19, 7), 1), ((7, 64), 1)):
        x = probe.randn(*shape, scale=3, mean=100)  # exp(100) is beyond float32
        probe.differentiate("softmax", ops.softmax, reference.softmax, x, axis=axis)
        probe.differentiate("log_softmax", ops.log_softmax, reference.log_softmax, x, axis=axis)


def pooling(probe: Probe) -> None:
    x = probe.randn(3, 19, 13, 11)
    for size, stride, padding in (((2, 2), (2, 2), (0, 0)), ((3, 4), (2, 1), (1, 2))):
        window: dict[str, Any] = {"kernel_size": size, "stride": stride, "padding": padding}
        probe.differentiate("max", ops.max_pool2d, reference.max_pool, x, **window)
        probe.differentiate("average", ops.avg_pool2d, reference.average_pool, x, **window)
    for size in ((1, 1), (1, 2), (5, 3)):
        probe.differentiate(
            "adaptive", ops.adaptive_avg_pool2d, reference.adaptive_pool, x, size=size
        )


def cross_entropy(probe: Probe) -> None:
    both = ops.cross_entropy, reference.cross_entropy
    for rows, classes in ((1031, 3), (67, 10), (5, 1031), (7, 64)):
        inputs = probe.randn(rows, classes, scale=3, mean=100), probe.integers(classes, rows)
        probe.differentiate("cross_entropy", *both, *inputs)
        probe.differentiate("cross_entropy", *both, *inputs, ignore_index=2)


def _require_share(probe: Probe, what: str, events: reference.Values, chance: float) -> None:
    deviation = math.sqrt(chance * (1 - chance) / events.size)
    share = events.mean()
    probe.require(abs(share - chance) < 5 * deviation, f"{what} is {share:.4f}, not {chance:.4f}")


def dropout(probe: Probe) -> None:
    """The mask is the device's own choice. Its statistics and its use are checked."""
    values, grad = probe.randn(97, 1031, mean=10), probe.randn(97, 1031)
    for p in (0.1, 0.75):
        with probe.case(f"dropout p={p}"):
            x = probe.tensor(values, requires_grad=True)
            generators.manual_seed(1)
            y = ops.dropout(x, p)
            y.backward(probe.tensor(grad))
            kept, kept_next = y.numpy() != 0, ops.dropout(x, p).numpy() != 0
            probe.compare("the value", y, values * kept / (1 - p))
            probe.compare("the gradient", x.grad, grad * kept / (1 - p))
            _require_share(probe, "the share kept", kept, 1 - p)
            _require_share(probe, "the share kept twice", kept & kept_next, (1 - p) ** 2)
            neighbours = kept[:, 1::2] & kept[:, :-1:2]
            _require_share(probe, "the share of pairs kept", neighbours, (1 - p) ** 2)
            generators.manual_seed(1)
            probe.compare("the mask of the same seed", ops.dropout(x, p) > 0, kept)


def attention(probe: Probe) -> None:
    for queries, keys, depth in ((1, 19, 5), (37, 67, 19), (131, 131, 33), (8, 16, 128)):
        inputs = [probe.randn(2, 3, length, depth) for length in (queries, keys, keys)]
        for causal in (False, True):
            probe.differentiate(
                "attention", ops.attention, reference.attention, *inputs, causal=causal
            )


def _lstm_states(projected: Tensor, weight: Tensor, h: Tensor, c: Tensor) -> Tensor:
    states, (_, cell) = ops.lstm(projected, weight, h, c)
    return ops.cat([states, ops.unsqueeze(cell, 0)])


def lstm(probe: Probe) -> None:
    for steps, batch, width in ((1, 1, 3), (7, 13, 37)):
        projected, weight = (
            probe.randn(steps, batch, 4 * width),
            probe.randn(width, 4 * width, scale=0.2),
        )
        h, c = probe.randn(batch, width), probe.randn(batch, width)
        probe.differentiate("lstm", _lstm_states, reference.lstm, projected, weight, h, c)
