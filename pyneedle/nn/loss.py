"""Loss layers."""

from __future__ import annotations

from pyneedle import ops
from pyneedle.nn.module import Module
from pyneedle.ops.loss import check_reduction
from pyneedle.tensor import Tensor

__all__ = ["BCELoss", "BCEWithLogitsLoss", "CrossEntropyLoss", "L1Loss", "MSELoss", "SoftmaxLoss"]


class SoftmaxLoss(Module):
    """The mean cross-entropy of (N, C) logits and (N,) class numbers, of any dtype."""

    def forward(self, logits: Tensor, y: Tensor) -> Tensor:
        return ops.cross_entropy(logits, y, None)


class CrossEntropyLoss(Module):
    """The mean over the labels that are not `ignore_index`."""

    def __init__(self, *, ignore_index: int | None = -100) -> None:
        super().__init__()
        self.ignore_index = ignore_index

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        return ops.cross_entropy(logits, labels, self.ignore_index)


class _ElementwiseLoss(Module):
    def __init__(self, *, reduction: str = "mean") -> None:
        super().__init__()
        self.reduction = check_reduction(reduction)


class MSELoss(_ElementwiseLoss):
    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        return ops.mse_loss(prediction, target, self.reduction)


class L1Loss(_ElementwiseLoss):
    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        return ops.l1_loss(prediction, target, self.reduction)


class BCELoss(_ElementwiseLoss):
    def forward(self, probabilities: Tensor, target: Tensor) -> Tensor:
        return ops.binary_cross_entropy(probabilities, target, self.reduction)


class BCEWithLogitsLoss(_ElementwiseLoss):
    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        return ops.binary_cross_entropy_with_logits(logits, target, self.reduction)
