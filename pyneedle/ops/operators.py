"""Python's operators on a tensor: each picks its op by what the other operand is."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pyneedle._core import Opcode, elementwise
from pyneedle.autograd.value import Value, wrap
from pyneedle.ops import arithmetic, linalg, rounding, selection
from pyneedle.ops.operands import Operand, as_operand, as_tensor
from pyneedle.runtime.dtypes import TABLE
from pyneedle.runtime.habits import habits

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

    Operator = Callable[[Tensor, Operand], Tensor]


def _operator(
    of_tensors: Callable[[Tensor, Tensor], Tensor],
    with_number: Callable[[float], Callable[[Tensor], Tensor]],
) -> Operator:
    def apply(a: Tensor, other: Operand) -> Tensor:
        b = as_operand(other, a)
        return of_tensors(a, b) if isinstance(b, Value) else with_number(b)(a)

    return apply


def _difference(a: Tensor, b: Tensor) -> Tensor:
    # needle's graph has a node for the negation. Unsigned values would wrap in it.
    if habits.kept_graphs and TABLE[b.dtype].is_signed:
        return a + -b
    return arithmetic.subtract(a, b)


add = _operator(arithmetic.add, arithmetic.AddScalar)
subtract = _operator(_difference, lambda number: arithmetic.AddScalar(-number))
multiply = _operator(arithmetic.multiply, arithmetic.MulScalar)
divide = _operator(arithmetic.divide, arithmetic.DivScalar)
power = _operator(arithmetic.power, lambda number: lambda a: arithmetic.power_scalar(a, number))

# Reflected: the tensor is the right operand.
subtract_from = _operator(lambda a, b: _difference(b, a), arithmetic.ScalarSub)
divide_into = _operator(lambda a, b: arithmetic.divide(b, a), arithmetic.ScalarDiv)
power_of = _operator(
    lambda a, b: arithmetic.power(b, a),
    lambda number: lambda a: arithmetic.scalar_to_the(a, number),
)


def floor_divide_into(a: Tensor, other: Operand) -> Tensor:
    return rounding.floor_divide(other, a)


def remainder_of(a: Tensor, other: Operand) -> Tensor:
    return rounding.remainder(other, a)


def _with_alpha(operator: Operator) -> Callable[..., Tensor]:
    def apply(a: Tensor, other: Operand, *, alpha: float = 1) -> Tensor:
        return operator(a, other if alpha == 1 else as_operand(other, a) * alpha)

    return apply


# PyTorch's methods, which may scale the other operand.
add_scaled = _with_alpha(add)
subtract_scaled = _with_alpha(subtract)


def _equality(compare: Operator) -> Callable[[Tensor, object], Any]:
    def apply(a: Tensor, other: Any) -> Any:
        is_data = isinstance(other, int | float | list | tuple | range) or hasattr(
            other, "__array__"
        )
        # Python then answers by identity, as it should for None, a string and the like.
        return compare(a, other) if is_data and not habits.identity_equality else NotImplemented

    return apply


equal = _equality(selection.eq)
not_equal = _equality(selection.ne)


def matmul(a: Tensor, other: Operand) -> Tensor:
    return linalg.matmul(a, as_tensor(other, a))


def matmul_from_left(a: Tensor, other: Operand) -> Tensor:
    return linalg.matmul(as_tensor(other, a), a)


def _logical(symbol: str, opcode: Opcode) -> Operator:
    def apply(a: Tensor, other: Operand) -> Tensor:
        b = as_tensor(other, a)
        _require_masks(symbol, a, b)
        return wrap(elementwise(opcode, (a._array, b._array)))

    return apply


def _require_masks(symbol: str, *tensors: Tensor) -> None:
    for tensor in tensors:
        if tensor.dtype.kind != "b":
            raise TypeError(f"{symbol} takes tensors of bool, not of {tensor.dtype}")


both = _logical("&", Opcode.minimum)
either = _logical("|", Opcode.maximum)
one_of = _logical("^", Opcode.not_equal)


def invert(a: Tensor) -> Tensor:
    _require_masks("~", a)
    return a.eq(0)
