"""Attention with masks, grouped heads, few queries and dropout."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pyneedle import ops
from pyneedle.check import reference
from pyneedle.check.probe import Probe
from pyneedle.check.reference import Differentiated, Values
from pyneedle.ops.attention import Attention
from pyneedle.tensor import Tensor


def _masked(q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
    return ops.attention(q, k, v, mask=mask)


def _expected(q: Values, k: Values, v: Values, mask: Values) -> Differentiated:
    """For inputs and a mask with four axes each. Every query must see a key."""
    group, scale = q.shape[1] // k.shape[1], q.shape[-1] ** -0.5
    keys, values = k.repeat(group, 1), v.repeat(group, 1)
    bias = np.where(mask, 0, -np.inf) if mask.dtype == bool else mask
    weights, through_softmax = reference.softmax(scale * q @ keys.swapaxes(2, 3) + bias)

    def sum_groups(x: Values) -> Values:
        return np.asarray(x.reshape(len(x), -1, group, *x.shape[2:]).sum(2))

    def pullback(grad: Values) -> Sequence[Values]:
        (slopes,) = through_softmax(grad @ values.swapaxes(2, 3))
        shared = tuple(axis for axis, extent in enumerate(mask.shape) if extent == 1)
        return (
            scale * slopes @ keys,
            sum_groups(scale * slopes.swapaxes(2, 3) @ q),
            sum_groups(weights.swapaxes(2, 3) @ grad),
            *([] if mask.dtype == bool else [slopes.sum(shared, keepdims=True)]),
        )

    return weights @ values, pullback


def masked_attention(probe: Probe) -> None:
    for queries, keys, depth in ((2, 75, 11), (19, 135, 8)):
        inputs = probe.randn(2, 4, queries, depth), *probe.randn(2, 2, 2, keys, depth)
        padding = np.arange(keys) >= np.array([3, 70]).reshape(2, 1, 1, 1)
        for mask in (padding, probe.randn(1, 4, queries, keys), probe.randn(2, 1, 1, keys)):
            name = f"attention with a {'boolean' if mask is padding else 'learned'} mask"
            probe.differentiate(name, _masked, _expected, *inputs, mask)


def attention_dropout(probe: Probe) -> None:
    """The fused kernel must drop the weights that its second derivative does."""
    with probe.case("attention with dropout"):
        q, k = probe.randn(2, 2, 23, 5)
        weights, _ = reference.softmax(q @ k.swapaxes(1, 2))
        # With the identity as values, the weights come out.
        inputs = [probe.tensor(x) for x in (q, k, np.eye(23), probe.integers(2**32, 2))]
        op = Attention(scale=1, causal=False, dropout=0.25)
        fused = op(*inputs)
        kept = fused.numpy() != 0
        probe.require(0.65 < kept.mean() < 0.85, f"it kept {kept.mean():.0%}, not about 75%")
        probe.compare("the fused value", fused, weights * kept / 0.75)
        probe.compare("the composed value", op.composed(*inputs), weights * kept / 0.75)
