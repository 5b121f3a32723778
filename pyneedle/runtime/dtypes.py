"""The dtypes that a device array can have, from the extension's table, and choosing among them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from pyneedle import _core
from pyneedle._core import Device, DTypeKind
from pyneedle.runtime.habits import habits

DType = np.dtype[Any]

# Ask this, not `dtype.kind`: to NumPy, a float from another package has the kind "V".
TABLE = {row.dtype: row for row in _core.dtype_table()}
# The extension knows a dtype by its identity, and NumPy has several objects for int64.
_DTYPES = {dtype: dtype for dtype in TABLE}
# Data in these arrives without loss in a wider dtype.
_WIDENED = {
    "int8": "int32",
    "int16": "int32",
    "uint16": "int32",
    "uint32": "int64",
    "float16": "float32",
}


def _test_for(kind: DTypeKind) -> Callable[[DType], bool]:
    # A set's own method, since a Python call would slow every op that asks.
    return frozenset(dtype for dtype, row in TABLE.items() if row.kind == kind).__contains__


is_floating = _test_for(DTypeKind.floating)
is_integer = _test_for(DTypeKind.integer)


def as_dtype(dtype: DTypeLike) -> DType:
    wanted = np.dtype(dtype)
    known = _DTYPES.get(wanted) or _DTYPES.get(wanted.newbyteorder("="))
    if known is None:
        names = ", ".join(dtype.name for dtype in _DTYPES)
        raise TypeError(f"dtype {wanted} is not supported; the dtypes are {names}")
    return known


def is_supported(dtype: DType) -> bool:
    return dtype in _DTYPES


def dtype_or_float32(dtype: DTypeLike | None) -> DType:
    return as_dtype("float32" if dtype is None else dtype)


def natural_dtype(dtype: DType, device: Device) -> DType:
    """The dtype that holds data of `dtype` on `device`, as exactly as the device can."""
    result = _DTYPES.get(dtype) or as_dtype(_WIDENED.get(dtype.name, dtype))
    return as_dtype("float32") if result == np.float64 and not device.has_float64 else result


def default_dtype(dtype: DType, device: Device) -> DType:
    """What data of `dtype` becomes in a new Tensor, unless the caller names a dtype."""
    is_float = dtype.kind == "f" or is_floating(dtype)  # the host has floats that devices lack
    if is_float and not (habits.numpy_dtypes and device.kind == "cpu"):
        return as_dtype("float32")
    return natural_dtype(dtype, device)


def check_fits(number: float, dtype: DType) -> None:
    """Refuse to store a number that an integer dtype would wrap around."""
    if is_integer(dtype) and not np.iinfo(dtype).min <= number <= np.iinfo(dtype).max:
        raise OverflowError(f"{number} does not fit a tensor of {dtype}")


def names_dtype(value: object) -> bool:
    """Whether the argument of a `to` is a dtype, and not a device."""
    return isinstance(value, np.dtype | type) or (isinstance(value, str) and value in np.sctypeDict)
