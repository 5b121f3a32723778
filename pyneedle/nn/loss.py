"""Loss layers."""

from __future__ import annotations

from pyneedle import ops
from pyneedle.nn.module import Module
from pyneedle.tensor import Tensor


class SoftmaxLoss(Module):
    """The mean cross-entropy of (N, C) logits and (N,) class numbers, of any dtype."""

    def forward(self, logits: Tensor, y: Tensor) -> Tensor:
        return ops.cross_entropy(logits, y)
