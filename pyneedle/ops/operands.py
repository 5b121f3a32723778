"""What may stand beside a tensor in an op: another tensor, an array or a number."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from pyneedle import _core
from pyneedle._core import Array
from pyneedle.autograd.value import Value, wrap
from pyneedle.ops.arguments import as_number
from pyneedle.runtime import arrays
from pyneedle.runtime.arrays import ArrayOwner, BareArray
from pyneedle.runtime.dtypes import check_fits

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

Operand: TypeAlias = "Tensor | BareArray | ArrayLike"


def as_tensor(value: Operand, beside: Tensor) -> Tensor:
    """`value` if it is a Tensor; else a constant, on the device of `beside` if it needs one."""
    if isinstance(value, Value.tensor_type):
        return value
    if isinstance(value, BareArray):
        return wrap(value._array)
    return wrap(arrays.to_meet(value, beside._array))


def is_number(value: object, beside: Tensor) -> bool:
    """A NumPy array of one element is one too, unless it would add axes to the result."""
    if isinstance(value, np.ndarray):
        return value.size == 1 and value.ndim <= beside.ndim
    return not isinstance(value, ArrayOwner | list | tuple | range)


def as_operand(value: Operand, beside: Tensor) -> Tensor | float:
    """A Tensor or a Python number."""
    if isinstance(value, Value.tensor_type) or type(value) in (int, float):
        return value  # type: ignore[return-value]
    if not is_number(value, beside):
        return as_tensor(value, beside)
    number = as_number(value)
    # The kernel takes True for 1, which would turn a mask into integers.
    return stored(number, beside) if type(number) is bool and beside.dtype.kind == "b" else number


def stored(number: float, like: Tensor) -> Tensor:
    """A constant with no axes, in the dtype of `like`."""
    check_fits(number, like.dtype)
    return wrap(_core.full(like.device, (), like.dtype, number))


def argument(operand: Tensor | float) -> Array | float:
    """An operand as the elementwise kernel takes it."""
    return operand._array if isinstance(operand, Value) else operand
