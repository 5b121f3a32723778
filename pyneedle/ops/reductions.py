"""Ops that reduce axes."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from pyneedle import _core
from pyneedle._core import Array, Opcode, Reduction, Step, elementwise, evaluate
from pyneedle.arrays import Shape
from pyneedle.autograd.node import OUTPUT, Node
from pyneedle.autograd.op import Gradients, Op
from pyneedle.autograd.value import wrap
from pyneedle.ops.arguments import Ints, as_ints
from pyneedle.ops.unary import exp

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

__all__ = [
    "LogSumExp",
    "Max",
    "Mean",
    "Min",
    "Summation",
    "argmax",
    "logsumexp",
    "mean",
    "summation",
]


class ReduceOp(Op):
    reduction: Reduction

    def __init__(self, axes: Ints | None = None, keepdims: bool = False) -> None:
        self.axes = None if axes is None else as_ints(axes)
        self.keepdims = bool(keepdims)

    def axes_of(self, rank: int) -> tuple[int, ...]:
        return tuple(range(rank)) if self.axes is None else self.axes

    def compute(self, a: Array) -> Array:
        return _core.reduce(self.reduction, a, self.axes_of(a.ndim), self.keepdims)

    def kept_shape(self, shape: Shape) -> Shape:
        """`shape` with its reduced axes at length one."""
        reduced = {axis % len(shape) for axis in self.axes_of(len(shape))}
        return tuple(1 if axis in reduced else extent for axis, extent in enumerate(shape))

    def spread(self, reduced: Tensor, node: Node) -> Tensor:
        """A tensor of the output's shape, repeated along the reduced axes."""
        shape = node.input_shape(0)
        return reduced.reshape(self.kept_shape(shape)).broadcast_to(shape)


class Summation(ReduceOp):
    reduction = Reduction.sum

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (self.spread(grad, node),)


class Mean(ReduceOp):
    reduction = Reduction.mean

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        shape = node.input_shape(0)
        count = math.prod(shape[axis] for axis in self.axes_of(len(shape)))
        return (self.spread(grad / count, node),)


class Max(ReduceOp):
    """Equal extremes share the gradient evenly."""

    reduction = Reduction.max
    reads = ((0, OUTPUT),)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        values = node.array(0)
        extreme = node.array(OUTPUT).reshape(self.kept_shape(values.shape))
        winners = wrap(elementwise(Opcode.equal, (values, extreme)).copy(grad.dtype))
        return (self.spread(grad / summation(winners, self.axes, self.keepdims), node) * winners,)


class Min(Max):
    reduction = Reduction.min


# Of (maximum, infinity, 0): the maximum where it is finite, else 0.
_FINITE_OR_ZERO = (Step(Opcode.absolute, 0), Step(Opcode.less, 3, 1), Step(Opcode.where, 4, 0, 2))
_EXP_OF_DIFFERENCE = (Step(Opcode.subtract, 0, 1), Step(Opcode.exp, 2))
_LOG_PLUS = (Step(Opcode.log, 0), Step(Opcode.add, 2, 1))


class LogSumExp(ReduceOp):
    """Over values that are all minus infinity it is minus infinity, and its gradient is NaN."""

    reads = ((0, OUTPUT),)

    def compute(self, a: Array) -> Array:
        axes = self.axes_of(a.ndim)
        largest = _core.reduce(Reduction.max if a.size else Reduction.sum, a, axes, True)
        shift = evaluate(_FINITE_OR_ZERO, (largest, math.inf, 0))
        shifted = evaluate(_EXP_OF_DIFFERENCE, (a, shift))
        total = _core.reduce(Reduction.sum, shifted, axes, self.keepdims)
        return evaluate(_LOG_PLUS, (total, shift.reshape(total.shape)))

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        softmax = exp(node.input(0) - self.spread(node.output(), node))
        return (self.spread(grad, node) * softmax,)


class SumTo(Op):
    """Undoes a broadcast from a shape."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape

    def compute(self, a: Array) -> Array:
        return _core.sum_to(a, self.shape)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (grad.broadcast_to(node.input_shape(0)),)


def summation(a: Tensor, axes: Ints | None = None, keepdims: bool = False) -> Tensor:
    return Summation(axes, keepdims)(a)


def mean(a: Tensor, axes: Ints | None = None, keepdims: bool = False) -> Tensor:
    return Mean(axes, keepdims)(a)


def logsumexp(a: Tensor, axes: Ints | None = None, keepdims: bool = False) -> Tensor:
    return LogSumExp(axes, keepdims)(a)


def argmax(a: Tensor, axis: int | None = None) -> Tensor:
    """The position of the first largest value along `axis`, or in the flattened tensor."""
    array = a._array.reshape((a.size,)) if axis is None else a._array
    return wrap(_core.arg_extreme(array, axis or 0, True))
