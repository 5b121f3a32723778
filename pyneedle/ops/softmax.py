"""Softmax and its logarithm, along one axis."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING

from numpy.typing import DTypeLike

from pyneedle import _core
from pyneedle._core import Array
from pyneedle.autograd import modes
from pyneedle.autograd.node import OUTPUT, Node
from pyneedle.autograd.op import Gradients, Op
from pyneedle.autograd.value import wrap
from pyneedle.ops.arguments import any_spelling
from pyneedle.ops.casts import widened, with_result_dtype
from pyneedle.ops.unary import exp
from pyneedle.runtime.dtypes import DType

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

__all__ = ["LogSoftmax", "log_softmax", "logsoftmax", "softmax"]


class Softmax(Op):
    reads = ((OUTPUT,),)
    logarithm = False

    def __init__(self, axis: int = -1, dtype: DType | None = None) -> None:
        self.axis, self.dtype = operator.index(axis), dtype

    def compute(self, x: Array) -> Array:
        return _core.softmax(x, self.axis, self.logarithm, self.dtype)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        if not modes.thread.grad_enabled:
            settings = self.axis, self.logarithm, self.dtype and node.input_dtype(0)
            return (wrap(_core.softmax_backward(grad._array, node.array(OUTPUT), *settings)),)
        grad, y = widened(grad), widened(node.output())
        if self.logarithm:
            return (grad - exp(y) * grad.sum(self.axis, keepdims=True),)
        return (y * (grad - (grad * y).sum(self.axis, keepdims=True)),)


class LogSoftmax(Softmax):
    logarithm = True


@any_spelling
def softmax(x: Tensor, axis: int = -1, *, dtype: DTypeLike | None = None) -> Tensor:
    x, result = with_result_dtype("softmax", x, dtype)
    return Softmax(axis, result)(x)


@any_spelling
def log_softmax(x: Tensor, axis: int = -1, *, dtype: DTypeLike | None = None) -> Tensor:
    x, result = with_result_dtype("log_softmax", x, dtype)
    return LogSoftmax(axis, result)(x)


def logsoftmax(a: Tensor) -> Tensor:
    """needle's name, along the last axis."""
    return log_softmax(a)
