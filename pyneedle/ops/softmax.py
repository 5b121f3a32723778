"""Softmax and its logarithm, along one axis."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING

from pyneedle import _core
from pyneedle._core import Array
from pyneedle.autograd import modes
from pyneedle.autograd.node import OUTPUT, Node
from pyneedle.autograd.op import Gradients, Op
from pyneedle.autograd.value import wrap
from pyneedle.ops.arguments import any_spelling
from pyneedle.ops.unary import exp

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

__all__ = ["LogSoftmax", "log_softmax", "logsoftmax", "softmax"]


class Softmax(Op):
    reads = ((OUTPUT,),)
    logarithm = False

    def __init__(self, axis: int = -1) -> None:
        self.axis = operator.index(axis)

    def compute(self, x: Array) -> Array:
        return _core.softmax(x, self.axis, self.logarithm)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        if not modes.thread.grad_enabled:
            output = node.array(OUTPUT)
            return (wrap(_core.softmax_backward(grad._array, output, self.axis, self.logarithm)),)
        y = node.output()
        if self.logarithm:
            return (grad - exp(y) * grad.sum(self.axis, keepdims=True),)
        return (y * (grad - (grad * y).sum(self.axis, keepdims=True)),)


class LogSoftmax(Softmax):
    logarithm = True


@any_spelling
def softmax(x: Tensor, axis: int = -1) -> Tensor:
    return Softmax(axis)(x)


@any_spelling
def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    return LogSoftmax(axis)(x)


def logsoftmax(a: Tensor) -> Tensor:
    """needle's name, along the last axis."""
    return LogSoftmax()(a)
