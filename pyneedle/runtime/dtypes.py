"""The dtypes that a device array can have, from the extension's table, and choosing among them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import ml_dtypes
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
_WIDENED = {"int8": "int32", "int16": "int32", "uint16": "int32", "uint32": "int64"}

FLOAT32: DType = np.dtype("float32")
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)


def _test_for(kind: DTypeKind) -> Callable[[DType], bool]:
    # A set's own method, since a Python call would slow every op that asks.
    return frozenset(dtype for dtype, row in TABLE.items() if row.kind == kind).__contains__


is_floating = _test_for(DTypeKind.floating)
is_integer = _test_for(DTypeKind.integer)
is_narrow = frozenset(
    each for each in TABLE if is_floating(each) and each.itemsize < 4
).__contains__
"""Whether it is one of the 16-bit floats, which are computed in float32."""


def holds_floats(dtype: DType) -> bool:
    """For host data, which may have floats that devices lack."""
    return dtype.kind == "f" or is_floating(dtype)


def holds_numbers(dtype: DType) -> bool:
    """Whether host data is of floats, integers or bools."""
    return dtype.kind in "biu" or holds_floats(dtype)


def computed_in(dtype: DType) -> DType:
    """float32 for a 16-bit float. Any other dtype stays."""
    return FLOAT32 if is_narrow(dtype) else dtype


def float32_if_narrow(dtype: DType) -> DType | None:
    """For a kernel's `dtype`, where its result must not be rounded to 16 bits yet."""
    return FLOAT32 if is_narrow(dtype) else None


def float_info(dtype: DType) -> np.finfo[Any]:
    """NumPy's own `finfo` does not know bfloat16."""
    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def rounded(number: float, dtype: DType) -> float:
    """The nearest value of a float dtype, which may be infinite."""
    with np.errstate(over="ignore"):
        return float(np.float64(number).astype(dtype))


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
    if holds_floats(dtype) and not (habits.numpy_dtypes and device.kind == "cpu"):
        return FLOAT32
    return computed_in(natural_dtype(dtype, device))


def check_fits(number: float, dtype: DType) -> None:
    """Refuse to store a number that integers would wrap around, or 16 bits make infinite."""
    wraps = is_integer(dtype) and not np.iinfo(dtype).min <= number <= np.iinfo(dtype).max
    if wraps or (is_narrow(dtype) and math.isinf(rounded(number, dtype)) != math.isinf(number)):
        raise OverflowError(f"{number} does not fit a tensor of {dtype}")


def names_dtype(value: object) -> bool:
    """Whether the argument of a `to` is a dtype, and not a device."""
    return isinstance(value, np.dtype | type) or (isinstance(value, str) and value in np.sctypeDict)
