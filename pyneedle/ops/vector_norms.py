"""Norms of vectors."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from pyneedle import _core
from pyneedle._core import Array, Opcode, Reduction, Step, elementwise
from pyneedle.autograd import autocasting
from pyneedle.autograd.node import OUTPUT, Node
from pyneedle.autograd.op import Gradients
from pyneedle.autograd.value import require_tensors
from pyneedle.ops.arguments import Ints, as_number
from pyneedle.ops.casts import cast_for, widened
from pyneedle.ops.reductions import (
    ComposedReduceOp,
    Max,
    Min,
    ReduceOp,
    Summation,
    reducing,
    wide_like,
)
from pyneedle.ops.selection import eq, where
from pyneedle.runtime.dtypes import float32_if_narrow, is_floating

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

__all__ = ["norm"]


class EuclideanNorm(ComposedReduceOp):
    reads = ((0, OUTPUT),)

    def compute(self, a: Array) -> Array:
        axes, dtype = self.axes_of(a.ndim), float32_if_narrow(a.dtype)
        squares = _core.reduce(Reduction.sum_of_squares, a, axes, self.keepdims, dtype)
        return elementwise(Opcode.sqrt, (squares,))

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        length = node.output()
        return (node.input(0) * self.spread(grad / where(eq(length, 0), math.inf, length), node),)


# Of (x, p).
_POWER_OF_MAGNITUDE = (Step(Opcode.absolute, 0), Step(Opcode.power, 2, 1))


class PowerNorm(ComposedReduceOp):
    reads = ((0, OUTPUT),)

    def __init__(self, p: float, axes: Ints | None, keepdims: bool) -> None:
        super().__init__(axes, keepdims)
        self.p = p

    def compute(self, a: Array) -> Array:
        powers = _core.evaluate(_POWER_OF_MAGNITUDE, (a, self.p), wide_like(a))
        total = _core.reduce(Reduction.sum, powers, self.axes_of(a.ndim), self.keepdims)
        return elementwise(Opcode.power, (total, 1 / self.p))

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        x, length = widened(node.input(0)), self.spread(node.output(), node)
        # Ones take the place of zeros, whose powers would be infinite in either derivative.
        flat = where(eq(length, 0), 0, x).eq(0)
        x, length = where(flat, 1, x), where(flat, 1, length)
        slope = x / abs(x) * (abs(x) / length) ** (self.p - 1)
        return (where(flat, 0, self.spread(grad, node) * slope),)


class NonzeroCount(ReduceOp):
    def compute(self, a: Array) -> Array:
        nonzero = elementwise(Opcode.not_equal, (a, 0))
        count = _core.reduce(Reduction.sum, nonzero, self.axes_of(a.ndim), self.keepdims)
        return count.copy(a.dtype)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (self.spread(grad * 0, node),)


@reducing(axes_position=2)
def norm(
    a: Tensor, p: float | str | None = "fro", axes: Ints | None = None, keepdims: bool = False
) -> Tensor:
    """The `p`-norm of the values along `axes`, as one vector. Its gradient at zero is zero.

    `p` is any number, infinite ones included, or "fro" for 2.
    """
    require_tensors("norm", a)
    if not is_floating(a.dtype):
        raise TypeError(f'norm needs floats, not {a.dtype}: use .astype("float32")')
    if isinstance(p, str) and p != "fro":
        raise ValueError(f'norm takes a number or "fro" for p, not {p!r}')
    order = 2 if p is None or isinstance(p, str) else as_number(p)
    if order == 2:
        return EuclideanNorm(axes, keepdims, dtype=autocasting.dtype_for("norm", a))(a)
    a = cast_for("norm", a)
    if order == 0:
        return NonzeroCount(axes, keepdims)(a)
    of_magnitudes = {1: Summation, math.inf: Max, -math.inf: Min}.get(order)
    if of_magnitudes is not None:
        return of_magnitudes(axes, keepdims)(abs(a))
    return PowerNorm(order, axes, keepdims)(a)
