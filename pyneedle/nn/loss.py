"""Loss layers."""

from __future__ import annotations

from pyneedle import ops
from pyneedle.autograd.value import require_tensors
from pyneedle.nn.module import Module
from pyneedle.ops.loss import as_class_weight, check_reduction
from pyneedle.tensor import Tensor

__all__ = ["BCELoss", "BCEWithLogitsLoss", "CrossEntropyLoss", "L1Loss", "MSELoss", "SoftmaxLoss"]


class SoftmaxLoss(Module):
    """The mean cross-entropy of (N, C) logits and (N,) class numbers, of any dtype."""

    def forward(self, logits: Tensor, y: Tensor) -> Tensor:
        require_tensors("SoftmaxLoss", logits, y)
        if y.shape == logits.shape:
            raise ValueError(
                "SoftmaxLoss needs logits of shape (N, C) and labels of shape (N,), but got "
                f"{logits.shape} and {y.shape}: CrossEntropyLoss takes probabilities"
            )
        return ops.cross_entropy(logits, y, ignore_index=None)


class CrossEntropyLoss(Module):
    """Takes class numbers, of which `ignore_index` does not count, or probabilities."""

    def __init__(
        self,
        weight: Tensor | None = None,
        *,
        ignore_index: int | None = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__()
        self.weight = None if weight is None else as_class_weight(weight)
        self.ignore_index, self.label_smoothing = ignore_index, label_smoothing
        self.reduction = check_reduction(reduction)

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        return ops.cross_entropy(
            logits,
            labels,
            self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            label_smoothing=self.label_smoothing,
        )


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
