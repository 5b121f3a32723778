"""What may stand beside a tensor in an op: another tensor, an array or a number."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from pyneedle import arrays
from pyneedle._core import Array
from pyneedle.autograd.value import Value, wrap
from pyneedle.ndarray import NDArray
from pyneedle.ops.arguments import as_number

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

Operand: TypeAlias = "Tensor | NDArray | ArrayLike"


def as_tensor(value: Operand, beside: Tensor) -> Tensor:
    """`value` if it is a Tensor; else a constant, on the device of `beside` if it needs one."""
    if isinstance(value, Value.tensor_type):
        return value
    if isinstance(value, NDArray):
        return wrap(value._array)
    return wrap(arrays.to_meet(value, beside._array))


def as_operand(value: Operand, beside: Tensor) -> Tensor | float:
    """A Tensor or a Python number. As in needle, a NumPy array of one element is a number."""
    if isinstance(value, Value.tensor_type) or type(value) in (int, float):
        return value  # type: ignore[return-value]
    if isinstance(value, NDArray | list | tuple) or (
        isinstance(value, np.ndarray) and value.size != 1
    ):
        return as_tensor(value, beside)
    return as_number(value)


def argument(operand: Tensor | float) -> Array | float:
    """An operand as the elementwise kernel takes it."""
    return operand._array if isinstance(operand, Value) else operand
