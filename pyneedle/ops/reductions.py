"""Ops that reduce axes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from numpy.typing import DTypeLike

from pyneedle import _core
from pyneedle._core import Array, Opcode, Reduction, Step, elementwise, evaluate
from pyneedle.autograd import autocasting
from pyneedle.autograd.node import OUTPUT, Node
from pyneedle.autograd.op import Gradients, Op
from pyneedle.autograd.value import require_tensors, wrap
from pyneedle.ops.arguments import Ints, any_spelling, as_flag, as_ints, checking_position
from pyneedle.ops.casts import with_result_dtype
from pyneedle.ops.selection import eq, ne, where
from pyneedle.ops.shape import ViewOp
from pyneedle.ops.unary import exp, sqrt
from pyneedle.runtime.arrays import Shape
from pyneedle.runtime.dtypes import FLOAT32, DType, computed_in, float32_if_narrow, is_narrow
from pyneedle.runtime.habits import habits

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

__all__ = [
    "LogSumExp",
    "Summation",
    "amax",
    "amin",
    "argmax",
    "argmin",
    "logsumexp",
    "mean",
    "std",
    "summation",
    "var",
]


class ReduceOp(Op):
    """`dtype` is the result's, where that is not the input's."""

    reduction: Reduction

    def __init__(
        self, axes: Ints | None = None, keepdims: bool = False, *, dtype: DType | None = None
    ) -> None:
        self.dtype = dtype
        if isinstance(axes, bool):
            raise TypeError(f"{axes} is no axis: pass keepdims= or unbiased= by name")
        self.axes = None if axes is None else as_ints(axes)
        self.keepdims = as_flag("keepdims", keepdims, ": several axes go in one tuple")

    def axes_of(self, rank: int) -> tuple[int, ...]:
        return tuple(range(rank)) if self.axes is None else self.axes

    def compute(self, a: Array) -> Array:
        return _core.reduce(self.reduction, a, self.axes_of(a.ndim), self.keepdims, self.dtype)

    def kept_shape(self, shape: Shape) -> Shape:
        """`shape` with its reduced axes at length one."""
        reduced = {axis % len(shape) for axis in self.axes_of(len(shape))}
        return tuple(1 if axis in reduced else extent for axis, extent in enumerate(shape))

    def count(self, shape: Shape) -> int:
        """How many elements go into each result."""
        return math.prod(shape[axis] for axis in self.axes_of(len(shape)))

    def spread(self, reduced: Tensor, node: Node) -> Tensor:
        """A tensor of the output's shape, repeated along the reduced axes."""
        shape = node.input_shape(0)
        return reduced.reshape(self.kept_shape(shape)).broadcast_to(shape)


class ComposedReduceOp(ReduceOp):
    """One of several launches. Of 16-bit floats it computes a float32 result, which its gradient
    may read, and the call rounds that."""

    def __call__(self, *inputs: Tensor) -> Tensor:
        result, dtype = super().__call__(*inputs), inputs[0].dtype
        return result.astype(self.dtype or dtype) if is_narrow(dtype) else result


def wide_like(a: Array) -> Array | None:
    """For the `out` of a launch on `a`, so that it does not round to 16 bits."""
    return a.empty_like(FLOAT32) if is_narrow(a.dtype) else None


class Summation(ReduceOp):
    reduction = Reduction.sum

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        if self.dtype is not None:  # while it is small
            grad = grad.astype(node.input_dtype(0))
        return (self.spread(grad, node),)


class Mean(ReduceOp):
    reduction = Reduction.mean

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (self.spread(grad / self.count(node.input_shape(0)), node),)


_SQUARED_DIFFERENCE = (Step(Opcode.subtract, 0, 1), Step(Opcode.multiply, 2, 2))


class Var(ComposedReduceOp):
    """Centres first, so that large values with a small spread keep their variance."""

    reads = ((0,),)

    def __init__(
        self,
        axes: Ints | None = None,
        keepdims: bool = False,
        correction: float = 1,
        *,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(axes, keepdims, dtype=dtype)
        self.correction = correction

    def divisor(self, shape: Shape) -> float:
        return max(self.count(shape) - self.correction, 0)

    def compute(self, a: Array) -> Array:
        axes = self.axes_of(a.ndim)
        centre = _core.reduce(Reduction.mean, a, axes, True, float32_if_narrow(a.dtype))
        deviations = elementwise(Opcode.subtract, (a, centre))
        # The mean's rounding error. Without it, equal values would not have a variance of zero.
        error = _core.reduce(Reduction.mean, deviations, axes, True)
        squares = evaluate(_SQUARED_DIFFERENCE, (deviations, error), deviations)
        total = _core.reduce(Reduction.sum, squares, axes, self.keepdims)
        return elementwise(Opcode.divide, (total, self.divisor(a.shape)))

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        a = node.input(0)
        deviations = a - Mean(self.axes, keepdims=True, dtype=float32_if_narrow(a.dtype))(a)
        return (self.spread(grad * 2 / self.divisor(a.shape), node) * deviations,)


class Max(ReduceOp):
    """Equal extremes share the gradient evenly."""

    reduction = Reduction.max
    reads = ((0, OUTPUT),)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        values = node.array(0)
        extreme = node.array(OUTPUT).reshape(self.kept_shape(values.shape))
        winners = wrap(elementwise(Opcode.equal, (values, extreme)).copy(grad.dtype))
        counts = Summation(self.axes, self.keepdims, dtype=float32_if_narrow(grad.dtype))(winners)
        return (self.spread((grad / counts).astype(grad.dtype), node) * winners,)


class Min(Max):
    reduction = Reduction.min


# Of (maximum, infinity, 0): the maximum where it is finite, else 0.
_FINITE_OR_ZERO = (Step(Opcode.absolute, 0), Step(Opcode.less, 3, 1), Step(Opcode.where, 4, 0, 2))
_EXP_OF_DIFFERENCE = (Step(Opcode.subtract, 0, 1), Step(Opcode.exp, 2))
_LOG_PLUS = (Step(Opcode.log, 0), Step(Opcode.add, 2, 1))


class LogSumExp(ComposedReduceOp):
    """Over values that are all minus infinity it is minus infinity, and its gradient is NaN."""

    reads = ((0, OUTPUT),)

    def compute(self, a: Array) -> Array:
        axes = self.axes_of(a.ndim)
        largest = _core.reduce(Reduction.max if a.size else Reduction.sum, a, axes, True)
        shift = evaluate(_FINITE_OR_ZERO, (largest, math.inf, 0), wide_like(largest))
        shifted = evaluate(_EXP_OF_DIFFERENCE, (a, shift))
        total = _core.reduce(Reduction.sum, shifted, axes, self.keepdims)
        return evaluate(_LOG_PLUS, (total, shift.reshape(total.shape)))

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        softmax = exp(node.input(0) - self.spread(node.output(), node))
        return (self.spread(grad, node) * softmax,)


class SumTo(ViewOp):
    """Undoes a broadcast from a shape."""

    def __init__(self, shape: Shape, dtype: DType | None = None) -> None:
        self.shape, self.dtype = shape, dtype

    def compute(self, a: Array) -> Array:
        return _core.sum_to(a, self.shape, self.dtype)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (grad.broadcast_to(node.input_shape(0)),)


def reducing(axes_position: int = 1) -> Callable[[Callable[..., Tensor]], Callable[..., Tensor]]:
    """`any_spelling`, which also refuses the one list of axes on which the spellings disagree."""

    def decorate(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        spelt = any_spelling(function)

        @functools.wraps(function)
        def call(*args: object, **given: object) -> Tensor:
            axes = args[axes_position] if len(args) > axes_position else given.get("dim")
            if isinstance(axes, tuple | list) and not axes and not habits.needle_arguments:
                raise ValueError(
                    "an empty list of axes means all in PyTorch, and none in NumPy: pass None for "
                    "all, or axes=() for none"
                )
            return spelt(*args, **given)

        return call

    return decorate


def _refuse_unbiased(flag: object) -> None:
    if not habits.needle_arguments:
        raise TypeError(
            f"PyTorch takes the {flag} after the axes for `unbiased`: write unbiased= or keepdims="
        )


@reducing()
def summation(
    a: Tensor, axes: Ints | None = None, keepdims: bool = False, *, dtype: DTypeLike | None = None
) -> Tensor:
    terms, result = with_result_dtype("sum", a, dtype)
    sums = Summation(axes, keepdims, dtype=result)(terms)
    return sums if dtype is None else sums.astype(dtype)


@reducing()
def mean(a: Tensor, axes: Ints | None = None, keepdims: bool = False) -> Tensor:
    return Mean(axes, keepdims)(a)


@reducing()
def amax(a: Tensor, axes: Ints | None = None, keepdims: bool = False) -> Tensor:
    return Max(axes, keepdims)(a)


@reducing()
def amin(a: Tensor, axes: Ints | None = None, keepdims: bool = False) -> Tensor:
    return Min(axes, keepdims)(a)


@reducing()
def logsumexp(a: Tensor, axes: Ints | None = None, keepdims: bool = False) -> Tensor:
    return LogSumExp(axes, keepdims, dtype=autocasting.dtype_for("logsumexp", a))(a)


@checking_position(_refuse_unbiased, 2)
@reducing()
def var(
    a: Tensor, axes: Ints | None = None, keepdims: bool = False, *, correction: float = 1
) -> Tensor:
    """The squared deviations over `count - correction`: by default unbiased, as in PyTorch."""
    return Var(axes, keepdims, correction)(a)


@checking_position(_refuse_unbiased, 2)
@reducing()
def std(
    a: Tensor, axes: Ints | None = None, keepdims: bool = False, *, correction: float = 1
) -> Tensor:
    require_tensors("std", a)
    variance = Var(axes, keepdims, correction, dtype=computed_in(a.dtype))(a)
    # Equal values get a gradient of zero, where the square root's slope would make it NaN.
    flat = variance.eq(0)
    deviation = where(flat, 0, sqrt(where(flat, 1, variance)))
    return deviation.astype(a.dtype) if is_narrow(a.dtype) else deviation


def _truths(a: Tensor) -> Tensor:
    return a if a.dtype.kind == "b" else ne(a, 0)


@any_spelling
def any_of(a: Tensor, axes: Ints | None = None, keepdims: bool = False) -> Tensor:
    if a.size == 0:
        return ne(Summation(axes, keepdims)(a), 0)
    return Max(axes, keepdims)(_truths(a))


@any_spelling
def all_of(a: Tensor, axes: Ints | None = None, keepdims: bool = False) -> Tensor:
    if a.size == 0:
        return eq(Summation(axes, keepdims)(a), 0)
    return Min(axes, keepdims)(_truths(a))


def _arg_extreme(a: Tensor, axis: int | None, keepdims: bool, largest: bool) -> Tensor:
    kept = ReduceOp(axis, keepdims)
    array = a._array.reshape((a.size,)) if axis is None else a._array
    positions = _core.arg_extreme(array, axis or 0, largest)
    return wrap(positions.reshape(kept.kept_shape(a.shape)) if keepdims else positions)


@any_spelling
def argmax(a: Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The position of the first largest value along `axis`, or in the flattened tensor."""
    return _arg_extreme(a, axis, keepdims, True)


@any_spelling
def argmin(a: Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
    return _arg_extreme(a, axis, keepdims, False)
