"""Losses."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from pyneedle import _core
from pyneedle._core import Array, LossReduction
from pyneedle.autograd import autocasting, modes
from pyneedle.autograd.node import Node
from pyneedle.autograd.op import Gradients, Op
from pyneedle.autograd.value import Value, require_tensors, wrap
from pyneedle.ops.casts import widened
from pyneedle.ops.creation import arange
from pyneedle.ops.formula import Formula, FormulaOp
from pyneedle.ops.selection import eq, ne, where
from pyneedle.ops.softmax import log_softmax, softmax
from pyneedle.runtime import arrays
from pyneedle.runtime.dtypes import DType, computed_in, is_floating, is_narrow

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "cross_entropy",
    "l1_loss",
    "mse_loss",
]


def check_reduction(reduction: str) -> str:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f'reduction must be "mean", "sum" or "none", not {reduction!r}')
    return reduction


class CrossEntropy(Op):
    """Takes the logits, the target, and the classes' weights if there are any."""

    def __init__(
        self,
        ignore_index: int | None,
        reduction: str,
        smoothing: float,
        has_weight: bool,
        dtype: DType | None,
    ) -> None:
        self.dtype = dtype
        self.ignore_index, self.smoothing, self.has_weight = ignore_index, smoothing, has_weight
        self.reduction = LossReduction[check_reduction(reduction)]
        self.reads = ((0, 1, 2) if has_weight else (0, 1),) * 2

    def compute(
        self, logits: Array, target: Array, weight: Array | None = None
    ) -> tuple[Array, Array]:
        return _core.cross_entropy(
            logits, target, self.ignore_index, weight, self.smoothing, self.reduction, self.dtype
        )

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        assert node.extra is not None
        logits, target = node.array(0), node.array(1)
        for_logits = for_target = None
        if node.needs(0) and modes.thread.grad_enabled:
            shares = self._shares(node) * self._scale(grad, node)
            probabilities = softmax(widened(node.input(0)), 1)
            for_logits = probabilities * shares.sum(1, keepdims=True) - shares
        elif node.needs(0):
            weight = node.array(2) if self.has_weight else None
            options = self.ignore_index, weight, self.smoothing, self.reduction
            for_logits = wrap(
                _core.cross_entropy_backward(grad._array, logits, target, node.extra, *options)
            )
        if node.needs(1) and target.ndim == logits.ndim:
            scale = self._weighted(self._scale(grad, node) * (self.smoothing - 1), node)
            for_target = log_softmax(widened(node.input(0)), 1) * scale
        return for_logits, for_target

    def _scale(self, grad: Tensor, node: Node) -> Tensor:
        """The gradient of each row's loss, ready to broadcast against the logits."""
        if self.reduction == LossReduction.none:
            return widened(grad).unsqueeze(1)
        options = self.ignore_index, node.array(2) if self.has_weight else None, self.reduction
        divisor = wrap(_core.cross_entropy_divisor(node.array(0), node.array(1), *options))
        # It is zero if every label is ignored, and then so is every share.
        return grad / where(eq(divisor, 0), 1, divisor)

    def _weighted(self, values: Tensor, node: Node) -> Tensor:
        return values * _by_class(widened(node.input(2)), node) if self.has_weight else values

    def _shares(self, node: Node) -> Tensor:
        """What multiplies each -log(softmax) in the loss."""
        logits, target = node.input(0), node.input(1)
        classes = logits.shape[1]
        even = self.smoothing / max(classes, 1)
        if target.ndim == logits.ndim:
            return self._weighted(widened(target) * (1 - self.smoothing) + even, node)
        labels = target.detach().astype("int64").unsqueeze(1)
        numbers = _by_class(arange(classes, device=logits.device), node)
        chosen = eq(labels, numbers).astype(computed_in(logits.dtype))
        shares = chosen * (1 - self.smoothing) + even
        if self.ignore_index is not None:
            shares = where(ne(labels, self.ignore_index), shares, 0)
        return self._weighted(shares, node)


def _by_class(values: Tensor, node: Node) -> Tensor:
    """One value for each class, ready to broadcast against the logits."""
    return values.reshape((values.size, *(1,) * (node.array(0).ndim - 2)))


def as_class_weight(weight: Tensor) -> Tensor:
    """`weight` as a constant. A Tensor requires a gradient by default, which shows no intent."""
    require_tensors("cross_entropy", weight)
    is_computed = weight._node is not None and weight._node.op is not None
    is_parameter = type(weight) is not Value.tensor_type
    if weight.requires_grad and (is_computed or is_parameter) and modes.thread.grad_enabled:
        raise ValueError("cross-entropy's class weights get no gradient: pass weight.detach()")
    return weight.detach()


def cross_entropy(
    logits: Tensor,
    labels: Tensor,
    weight: Tensor | int | None = None,
    *,
    ignore_index: int | None = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The softmax cross-entropy of (N, C, ...) logits and (N, ...) class numbers.

    Labels of the logits' shape are probabilities. `weight` has a value for each class; an integer
    in its place is `ignore_index`. A class number outside [0, C) raises IndexError at the next
    read, backward() or synchronize().
    """
    require_tensors("cross_entropy", logits, labels)
    if isinstance(weight, int | np.integer):
        ignore_index = int(weight)
        weight = None
    if labels.shape == logits.shape and ignore_index is not None and ignore_index >= 0:
        raise ValueError("ignore_index names a class number, but these labels are probabilities")
    if logits.ndim > 2 and labels.shape not in (logits.shape, logits.shape[:1] + logits.shape[2:]):
        raise ValueError(
            f"cross-entropy takes the classes along axis 1, so logits of shape {logits.shape} "
            f"need labels of shape {logits.shape[:1] + logits.shape[2:]}, but got {labels.shape}"
        )
    dtype = autocasting.dtype_for("cross_entropy", logits)
    op = CrossEntropy(ignore_index, reduction, label_smoothing, weight is not None, dtype)
    weights = () if weight is None else (as_class_weight(weight),)
    if logits.ndim == 1 and labels.shape in ((), logits.shape):
        return op(logits.unsqueeze(0), labels.unsqueeze(0), *weights).reshape(())
    return op(logits, labels, *weights)


class SquaredError(FormulaOp):
    value = Formula(lambda _, x, y: (error := x - y) * error)
    slopes = (
        Formula(lambda _, grad, x, y: 2 * grad * (x - y)),
        Formula(lambda _, grad, x, y: 2 * grad * (y - x)),
    )


class AbsoluteError(FormulaOp):
    value = Formula(lambda f, x, y: f.absolute(x - y))
    slopes = (
        Formula(lambda f, grad, x, y: grad * f.sign(x - y)),
        Formula(lambda f, grad, x, y: grad * f.sign(y - x)),
    )


def _bounded_surprise(f: Any, p: Any, y: Any) -> Any:
    return (y - 1) * f.maximum(f.log1p(-p), -100) - y * f.maximum(f.log(p), -100)


_IN_UNIT_RANGE = Formula(lambda f, p, y: f.greater_equal(f.minimum(p * (1 - p), y * (1 - y)), 0))


class BinaryCrossEntropy(FormulaOp):
    """With PyTorch's bounds, which keep it finite at a probability of 0 or 1."""

    value = Formula(_bounded_surprise)
    slopes = (
        Formula(lambda f, grad, p, y: grad * (p - y) / f.maximum((1 - p) * p, 1e-12)),
        Formula(lambda f, grad, p, _: grad * (f.log1p(-p) - f.log(p))),
    )


class BinaryCrossEntropyWithLogits(FormulaOp):
    value = Formula(lambda f, x, y: (1 - y) * x - f.minimum(x, 0) + f.log1p(f.exp(-f.absolute(x))))
    slopes = (
        Formula(lambda f, grad, x, y: grad * (f.sigmoid(x) - y)),
        Formula(lambda _, grad, x, _y: -grad * x),
    )


def _reduced(
    name: str, op: FormulaOp, prediction: Tensor, target: Tensor, reduction: str
) -> Tensor:
    check_reduction(reduction)
    require_tensors("a loss", prediction, target)
    if prediction.shape != target.shape:
        # Broadcasting (N, 1) against (N,) would quietly compare every pair.
        raise ValueError(
            f"a loss needs a prediction and a target of one shape, but got {prediction.shape} "
            f"and {target.shape}"
        )
    if not is_floating(prediction.dtype):
        raise TypeError(f"a loss needs a prediction of floats, not {prediction.dtype}")
    if not is_floating(target.dtype):
        target = target.astype(prediction.dtype)
    is_widened = autocasting.dtype_for(name, prediction, target) is not None
    are_narrow = prediction.dtype is target.dtype and is_narrow(target.dtype)
    # With a float32 target, the terms are not rounded before they are summed.
    losses = op(prediction, widened(target) if are_narrow else target)
    if reduction != "none":
        losses = losses.mean() if reduction == "mean" else losses.sum()
    return losses.astype(prediction.dtype) if are_narrow and not is_widened else losses


def mse_loss(prediction: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    return _reduced("mse_loss", SquaredError(), prediction, target, reduction)


def l1_loss(prediction: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    return _reduced("l1_loss", AbsoluteError(), prediction, target, reduction)


def _require_unit_range(verdict: Array) -> None:
    if not arrays.to_numpy(verdict):
        raise ValueError(
            "binary cross-entropy needs probabilities and targets in [0, 1]: apply a sigmoid "
            "first, or use BCEWithLogitsLoss"
        )


def binary_cross_entropy(probabilities: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    """It waits for the device, to refuse a probability or a target outside [0, 1]."""
    loss = _reduced("binary_cross_entropy", BinaryCrossEntropy(), probabilities, target, reduction)
    are_valid = _IN_UNIT_RANGE(probabilities._array, target._array)
    _core.capture.host_step([wrap(are_valid).all()._array], [], _require_unit_range)
    return loss


def binary_cross_entropy_with_logits(
    logits: Tensor, target: Tensor, reduction: str = "mean"
) -> Tensor:
    op = BinaryCrossEntropyWithLogits()
    return _reduced("binary_cross_entropy_with_logits", op, logits, target, reduction)
