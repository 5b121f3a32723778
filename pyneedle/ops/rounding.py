"""Rounding, remainders, and tests for infinity and NaN."""

from __future__ import annotations

import builtins
import math
from typing import TYPE_CHECKING, Any

from pyneedle import _core
from pyneedle._core import Array, Opcode, elementwise
from pyneedle.autograd.node import Node
from pyneedle.autograd.op import Gradients
from pyneedle.autograd.value import Value, require_tensors, wrap
from pyneedle.ops.casts import widened
from pyneedle.ops.formula import Formula
from pyneedle.ops.operands import Operand
from pyneedle.ops.selection import MixedOp
from pyneedle.ops.unary import StepFunction
from pyneedle.runtime.dtypes import check_fits, is_floating

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

__all__ = [
    "ceil",
    "floor",
    "floor_divide",
    "isfinite",
    "isinf",
    "isnan",
    "remainder",
    "round",
    "trunc",
]


class Rounding(StepFunction):
    def __init__(self, opcode: Opcode) -> None:
        self.opcode = opcode

    def compute(self, a: Array) -> Array:
        return elementwise(self.opcode, (a,))


def _refuse_zero(has_zero: bool | Array) -> None:
    if has_zero if isinstance(has_zero, bool) else wrap(has_zero).item():
        raise ZeroDivisionError("integer division or remainder by zero")


def check_divisor(dividend: Array | float, divisor: Array | float) -> None:
    """Integers have no infinity, so a zero is an error. Finding one in a tensor is a wait.

    A number that the tensor's dtype cannot hold is one too: PyTorch would wrap it around first.
    """
    for operand in (dividend, divisor):
        if is_floating(operand.dtype) if isinstance(operand, Array) else isinstance(operand, float):
            return
    for array, number in ((dividend, divisor), (divisor, dividend)):
        if isinstance(array, Array) and not isinstance(number, Array):
            check_fits(number, array.dtype)
    if isinstance(divisor, Array):
        _core.capture.host_step([wrap(divisor).eq(0).any()._array], [], _refuse_zero)
    else:
        _refuse_zero(divisor == 0)


class _Division(MixedOp):
    arity = 2

    def compute(self, *inputs: Array) -> Array:
        check_divisor(*self.operands(inputs))
        return super().compute(*inputs)


class FloorDivide(StepFunction, _Division):
    opcode = Opcode.floor_divide
    rounds_numbers = False
    reads = ((), ())


class Remainder(_Division):
    opcode = Opcode.remainder

    def __init__(self, numbers: dict[int, float] | None = None) -> None:
        # Only the divisor's gradient reads anything.
        self.numbers = numbers or {}
        self.reads = ((0,),) if 0 in self.numbers else ((), (0, 1))

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        gradients: list[Tensor | None] = [] if 0 in self.numbers else [grad]
        if node.needs(len(gradients)):
            quotient = elementwise(Opcode.floor_divide, self.saved_operands(node))
            gradients.append(-grad * wrap(quotient))
        return gradients


def floor(a: Tensor) -> Tensor:
    return Rounding(Opcode.floor)(a)


def ceil(a: Tensor) -> Tensor:
    return Rounding(Opcode.ceil)(a)


def trunc(a: Tensor) -> Tensor:
    return Rounding(Opcode.trunc)(a)


def round(a: Any, decimals: int | None = None) -> Any:
    """A half goes to the even neighbour. Anything but a Tensor goes to Python's own `round`, which
    a star import must not break."""
    if not isinstance(a, Value.tensor_type):
        return builtins.round(a, decimals)
    if not decimals:
        return Rounding(Opcode.round)(a)
    if not is_floating(a.dtype):
        raise TypeError(f"only floats can be rounded to {decimals} decimals, and not {a.dtype}")
    wide, scale = widened(a), 10.0 ** abs(decimals)
    result = round(wide * scale) / scale if decimals > 0 else round(wide / scale) * scale
    return result.astype(a.dtype)


def floor_divide(a: Operand, b: Operand) -> Tensor:
    """Python's `a // b`."""
    return FloorDivide.of(a, b)


def remainder(a: Operand, b: Operand) -> Tensor:
    """Python's `a % b`, which has the sign of `b`."""
    return Remainder.of(a, b)


_IS_INFINITE = Formula(lambda f, x: f.equal(f.absolute(x), math.inf))
_IS_FINITE = Formula(lambda f, x: f.less(f.absolute(x), math.inf))


def isnan(a: Tensor) -> Tensor:
    require_tensors("isnan", a)
    return a.ne(a)


def isinf(a: Tensor) -> Tensor:
    require_tensors("isinf", a)
    return wrap(_IS_INFINITE(a._array))


def isfinite(a: Tensor) -> Tensor:
    require_tensors("isfinite", a)
    return wrap(_IS_FINITE(a._array))
