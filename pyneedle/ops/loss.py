"""Losses."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pyneedle import _core
from pyneedle._core import Array
from pyneedle.autograd.node import Node
from pyneedle.autograd.op import Gradients, Op, first_order

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

__all__ = ["cross_entropy"]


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


def cross_entropy(logits: Tensor, labels: Tensor, ignore_index: int | None = None) -> Tensor:
    """The mean softmax cross-entropy of (N, C) logits and (N,) class numbers.

    A label outside [0, C) raises IndexError at the next read or synchronize().
    """
    return CrossEntropy(ignore_index)(logits, labels)
