"""RMS norm, group norm, cross-entropy's options and vector norms, in each layout that they take."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pyneedle import ops
from pyneedle.check import reference
from pyneedle.check.probe import Probe
from pyneedle.check.reference import EPS, Differentiated, Values
from pyneedle.tensor import Tensor


def _rms_norm(x: Values, weight: Values, eps: float) -> Differentiated:
    size = np.sqrt(np.mean(x * x, -1, keepdims=True) + eps)
    unit = x / size

    def pullback(grad: Values) -> Sequence[Values]:
        g = grad * weight
        return (g - unit * (g * unit).mean(-1, keepdims=True)) / size, (grad * unit).sum(0)

    return unit * weight, pullback


def rms_norm(probe: Probe) -> None:
    for shape in ((131, 5), (3, 1031), (7, 64)):
        inputs = probe.randn(*shape, mean=1), probe.randn(shape[-1])
        probe.differentiate("rms_norm", ops.rms_norm, _rms_norm, *inputs, eps=EPS)


def _group_norm(x: Values, weight: Values, bias: Values, groups: int) -> Differentiated:
    rows = x.reshape(len(x) * groups, -1)
    unit, through_rows = reference.layer_norm(rows, np.ones(1), np.zeros(1))
    unit = unit.reshape(x.shape)

    def pullback(grad: Values) -> Sequence[Values]:
        for_x = through_rows((grad * weight[:, None]).reshape(rows.shape))[0]
        return for_x.reshape(x.shape), (grad * unit).sum((0, 2)), grad.sum((0, 2))

    return unit * weight[:, None] + bias[:, None], pullback


def group_norm(probe: Probe) -> None:
    def ours(x: Tensor, weight: Tensor, bias: Tensor, groups: int) -> Tensor:
        return ops.group_norm(x, groups, weight, bias)

    # Few pixels are made channels-last on every device, and many are summed in chunks on a GPU.
    for shape, groups in (((3, 21, 13), 3), ((2, 6, 2053), 2), ((3, 16, 9), 4)):
        inputs = probe.randn(*shape, mean=3), probe.randn(shape[1]), probe.randn(shape[1])
        probe.differentiate("group_norm", ours, _group_norm, *inputs, groups=groups)


def weighted_cross_entropy(probe: Probe) -> None:
    """With class weights and smoothing, for each pixel."""
    classes, smoothing = 5, 0.25
    weight = np.abs(probe.randn(classes))

    def ours(logits: Tensor, target: Tensor) -> Tensor:
        return ops.cross_entropy(
            logits, target, probe.tensor(weight), reduction="none", label_smoothing=smoothing
        )

    def theirs(logits: Values, target: Values) -> Differentiated:
        logarithm, through_softmax = reference.log_softmax(logits, 1)
        has_labels = target.ndim < logits.ndim
        chances = target[:, None] == np.arange(classes)[:, None] if has_labels else target
        shares = -weight[:, None] * (chances * (1 - smoothing) + smoothing / classes)

        def pullback(grad: Values) -> Sequence[Values]:
            for_target = grad[:, None] * logarithm * weight[:, None] * (smoothing - 1)
            for_logits = through_softmax(grad[:, None] * shares)
            return for_logits if has_labels else (*for_logits, for_target)

        return (shares * logarithm).sum(1), pullback

    logits = probe.randn(3, classes, 37, scale=3)
    for target in (probe.integers(classes, 3, 37), np.abs(probe.randn(3, classes, 37))):
        probe.differentiate("cross_entropy", ours, theirs, logits, target)


def _length(x: Values, axes: int) -> Differentiated:
    length = np.sqrt((x * x).sum(axes, keepdims=True))
    return length.squeeze(axes), lambda grad: (np.expand_dims(grad, axes) * x / length,)


def vector_norm(probe: Probe) -> None:
    for axis in (0, 1):
        probe.differentiate("norm", ops.norm, _length, probe.randn(1031, 19), axes=axis)
