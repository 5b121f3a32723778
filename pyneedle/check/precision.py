"""Conversions to 16 bits, autocast's mixes of dtypes, and the chains that capture fuses."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pyneedle import ops
from pyneedle.autograd.autocasting import autocast
from pyneedle.capture import capture
from pyneedle.check import reference
from pyneedle.check.probe import Probe
from pyneedle.check.reference import Differentiated, Values, sigmoid
from pyneedle.tensor import Tensor

_NARROW = ("bfloat16", "float16")


def _conversions(probe: Probe, narrow: str) -> None:
    """Every value of the dtype, and every point halfway between two of them."""
    with probe.case(f"conversions to {narrow}"), np.errstate(all="ignore"):
        held = np.arange(2**16, dtype="uint16").view(narrow).astype("float32")
        values = np.concatenate([held, held[:-1] / 2 + held[1:] / 2])
        rounded = Tensor(values, probe.device, "float32", False).astype(narrow)
        expected = values.astype(narrow).astype("float32")
        same = np.array_equal(rounded.astype("float32").numpy(), expected, equal_nan=True)
        probe.require(same, "a value is not rounded to the nearest even one")


def _exact_products(probe: Probe, narrow: str) -> None:
    """Small whole numbers have exact float32 sums, so the result must be rounded just once."""
    for rows, depth, columns in ((37, 1031, 67), (64, 512, 64)):
        a, b = probe.integers(8, rows, depth), probe.integers(8, depth, columns) - 2
        with probe.case(f"a {narrow} product of depth {depth}"), autocast(narrow):
            left, right = (Tensor(x, probe.device, "float32", False) for x in (a, b))
            expected = (a @ b).astype("float32").astype(narrow)
            probe.require(np.array_equal((left @ right).numpy(), expected), "it is not exact")


def _gated(x: Values, weight: Values, scale: Values, shift: Values) -> Differentiated:
    hidden = x @ weight
    gate = sigmoid(hidden)
    normal, through_norm = reference.layer_norm(hidden * gate, scale, shift)

    def pullback(grad: Values) -> Sequence[Values]:
        for_gated, *for_norm = through_norm(grad * (1 - np.tanh(normal) ** 2))
        for_hidden = for_gated * gate * (1 + hidden * (1 - gate))
        return for_hidden @ weight.T, x.T @ for_hidden, *for_norm

    return np.tanh(normal), pullback


def _fused_chains(probe: Probe) -> None:
    def step(grad: Tensor, x: Tensor, weight: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        result = ops.tanh(ops.layer_norm(ops.silu(x @ weight), scale, shift))
        result.backward(grad)
        return result.detach()

    with probe.case("a captured step with fused chains"):
        inputs = probe.randn(70, 40), probe.randn(40, 80, scale=0.2)
        norm = probe.randn(80, scale=0.1, mean=0.5), probe.randn(80, scale=0.1)
        expected, pullback = _gated(*inputs, *norm)
        grad = probe.randn(*expected.shape)
        leaves = [probe.tensor(values, requires_grad=True) for values in (*inputs, *norm)]
        probe.compare("the value", capture(step)(probe.tensor(grad), *leaves), expected)
        for index, (leaf, gradient) in enumerate(zip(leaves, pullback(grad), strict=True)):
            probe.compare(f"the gradient of input {index}", leaf.grad, gradient)


def precision(probe: Probe) -> None:
    _fused_chains(probe)
    for narrow in _NARROW if probe.dtype in _NARROW else ():
        _conversions(probe, narrow)
        _exact_products(probe, narrow)
