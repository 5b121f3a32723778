"""Losses."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, SupportsIndex

from pyneedle import _core
from pyneedle._core import Array
from pyneedle.autograd.node import Node
from pyneedle.autograd.op import Gradients, Op, first_order
from pyneedle.autograd.value import require_tensors, wrap
from pyneedle.ops.formula import Formula, FormulaOp
from pyneedle.runtime import arrays
from pyneedle.runtime.dtypes import is_floating

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "cross_entropy",
    "l1_loss",
    "mse_loss",
]


class CrossEntropy(Op):
    reads = ((0, 1),)

    def __init__(self, ignore_index: int | None) -> None:
        self.ignore_index = ignore_index

    def compute(self, logits: Array, labels: Array) -> tuple[Array, Array]:
        return _core.cross_entropy(logits, labels, self.ignore_index)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        if not node.needs(0):
            return ()
        assert node.extra is not None
        result = _core.cross_entropy_backward(
            grad._array, node.array(0), node.array(1), node.extra, self.ignore_index
        )
        return (first_order(result, grad, node),)


def cross_entropy(logits: Tensor, labels: Tensor, ignore_index: int | None = -100) -> Tensor:
    """The mean softmax cross-entropy of (N, C) logits and (N,) class numbers.

    Logits may also be (N, C, ...), with labels of (N, ...). A label outside [0, C) raises
    IndexError at the next read, backward() or synchronize().
    """
    require_tensors("cross_entropy", logits, labels)
    if ignore_index is not None and not isinstance(ignore_index, SupportsIndex):
        raise TypeError("cross_entropy's third argument is ignore_index: it takes no class weights")
    if logits.ndim > 2:
        batch, classes, *rest = logits.shape
        if labels.shape != (batch, *rest):
            raise ValueError(
                f"cross-entropy takes the classes along axis 1, so logits of shape {logits.shape} "
                f"need labels of shape {(batch, *rest)}, but got {labels.shape}"
            )
        rows = batch * math.prod(rest)
        logits = logits.permute((0, *range(2, logits.ndim), 1)).reshape((rows, classes))
        labels = labels.reshape((rows,))
    return CrossEntropy(ignore_index)(logits, labels)


class SquaredError(FormulaOp):
    value = Formula(lambda _, x, y: (error := x - y) * error)
    slopes = (
        Formula(lambda _, grad, x, y: 2 * grad * (x - y)),
        Formula(lambda _, grad, x, y: 2 * grad * (y - x)),
    )


class AbsoluteError(FormulaOp):
    has_second_derivative = False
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

    has_second_derivative = False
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


def check_reduction(reduction: str) -> str:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f'reduction must be "mean", "sum" or "none", not {reduction!r}')
    return reduction


def _reduced(op: FormulaOp, prediction: Tensor, target: Tensor, reduction: str) -> Tensor:
    check_reduction(reduction)
    require_tensors("a loss", prediction, target)
    if prediction.shape != target.shape:
        # Broadcasting (N, 1) against (N,) would quietly compare every pair.
        raise ValueError(
            f"a loss needs a prediction and a target of one shape, but got {prediction.shape} "
            f"and {target.shape}"
        )
    if not is_floating(prediction.dtype):
        raise TypeError(f"a loss needs a prediction of float32 or float64, not {prediction.dtype}")
    if not is_floating(target.dtype):
        target = target.astype(prediction.dtype)
    losses = op(prediction, target)
    if reduction == "none":
        return losses
    return losses.mean() if reduction == "mean" else losses.sum()


def mse_loss(prediction: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    return _reduced(SquaredError(), prediction, target, reduction)


def l1_loss(prediction: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    return _reduced(AbsoluteError(), prediction, target, reduction)


def _require_unit_range(verdict: Array) -> None:
    if not arrays.to_numpy(verdict):
        raise ValueError(
            "binary cross-entropy needs probabilities and targets in [0, 1]: apply a sigmoid "
            "first, or use BCEWithLogitsLoss"
        )


def binary_cross_entropy(probabilities: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    """It waits for the device, to refuse a probability or a target outside [0, 1]."""
    loss = _reduced(BinaryCrossEntropy(), probabilities, target, reduction)
    are_valid = _IN_UNIT_RANGE(probabilities._array, target._array)
    _core.capture.host_step([wrap(are_valid).all()._array], [], _require_unit_range)
    return loss


def binary_cross_entropy_with_logits(
    logits: Tensor, target: Tensor, reduction: str = "mean"
) -> Tensor:
    return _reduced(BinaryCrossEntropyWithLogits(), logits, target, reduction)
