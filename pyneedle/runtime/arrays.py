"""Device arrays, below autograd: their dtypes, and moving them to and from NumPy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pyneedle import _core
from pyneedle._core import Array, Device, UsmKind
from pyneedle.runtime.habits import habits

DType = np.dtype[Any]
Shape = tuple[int, ...]
MAX_RANK = 8

# The extension knows a dtype by its identity, and NumPy has several objects for int64.
_DTYPES = {
    dtype: dtype
    for dtype in map(np.dtype, ("bool", "uint8", "int32", "int64", "float32", "float64"))
}
# Data in these arrives without loss in a wider dtype.
_WIDENED = {
    "int8": "int32",
    "int16": "int32",
    "uint16": "int32",
    "uint32": "int64",
    "float16": "float32",
}


class BareArray:
    """An array outside any graph. This is all that the core knows of needle's NDArray."""

    __slots__ = ("_array",)
    _array: Array

    # NDArray, which sets this itself, so that the core can hand one out without importing it.
    shown_type: ClassVar[type[BareArray]]

    @classmethod
    def wrap(cls, array: Array) -> Self:
        """One on the very memory of a runtime array."""
        result = object.__new__(cls)
        result._array = array
        return result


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


def as_usm(usm: str) -> UsmKind:
    if usm not in UsmKind.__members__:
        raise ValueError(f'usm must be "device", "host" or "shared", not {usm!r}')
    return UsmKind[usm]


def natural_dtype(dtype: DType, device: Device) -> DType:
    """The dtype that holds data of `dtype` on `device`, as exactly as the device can."""
    result = _DTYPES.get(dtype) or as_dtype(_WIDENED.get(dtype.name, dtype))
    return as_dtype("float32") if result == np.float64 and not device.has_float64 else result


def default_dtype(dtype: DType, device: Device) -> DType:
    """What data of `dtype` becomes in a new Tensor, unless the caller names a dtype."""
    if dtype.kind == "f" and not (habits.numpy_dtypes and device.kind == "cpu"):
        return as_dtype("float32")
    return natural_dtype(dtype, device)


def check_fits(number: float, dtype: DType) -> None:
    """Refuse to store a number that an integer dtype would wrap around."""
    if dtype.kind in "iu" and not np.iinfo(dtype).min <= number <= np.iinfo(dtype).max:
        raise OverflowError(f"{number} does not fit a tensor of {dtype}")


def _real(values: object) -> NDArray[Any]:
    host = np.asarray(values)
    if host.dtype.kind not in "biuf":
        raise TypeError(f"a tensor holds real numbers, but this data has dtype {host.dtype}")
    return host


source_listeners: list[Callable[[], None]] = []


def note_source() -> None:
    """Tell the traces that watch for loops that an array has been made without an op."""
    for listener in source_listeners:
        listener()


def from_numpy(
    values: object, device: Device, dtype: DTypeLike | None = None, usm: UsmKind = UsmKind.device
) -> Array:
    """A copy of `values` on `device`. They have been read when this returns."""
    host = _real(values)
    target = natural_dtype(host.dtype, device) if dtype is None else as_dtype(dtype)
    array = _core.empty(device, host.shape, target, usm)
    array.upload(np.require(host, target, ("C", "A")))
    note_source()
    return array


def from_data(
    values: object, device: Device, dtype: DTypeLike | None = None, usm: UsmKind = UsmKind.device
) -> Array:
    """The same for a user's data, whose floats become float32 unless `dtype` is given."""
    host = _real(values)
    target = default_dtype(host.dtype, device) if dtype is None else as_dtype(dtype)
    if target != host.dtype and host.size and isinstance(values, int | float | list | tuple):
        for extreme in (host.min(), host.max()):
            check_fits(extreme.item(), target)
    return from_numpy(host, device, target, usm)


def to_meet(values: object, other: Array) -> Array:
    """A copy of `values` beside `other`. If that is float64, they keep their precision too."""
    host = np.asarray(values)
    keeps_float64 = host.dtype == other.dtype == np.float64
    return from_data(host, other.device, host.dtype if keeps_float64 else None)


def names_dtype(value: object) -> bool:
    """Whether the argument of a `to` is a dtype, and not a device."""
    return isinstance(value, np.dtype | type) or (isinstance(value, str) and value in np.sctypeDict)


def to_numpy(array: Array) -> NDArray[Any]:
    """A copy of `array` on the host. It waits for the device."""
    host = np.empty(array.shape, array.dtype)
    array.download(host)
    return host


def whole_buffer(view: Array) -> Array:
    """All of the memory that `view` lies in, as one axis."""
    return view.as_strided((view.buffer_bytes // view.dtype.itemsize,), (1,), 0)


def one_hot(n: int, classes: object, device: Device, dtype: DTypeLike | None) -> Array:
    """Host `classes` on `device`, with a last axis of `n` added."""
    host = np.asarray(classes)
    bad = host[(host < 0) | (host >= n) | (host != np.floor(host))]
    if bad.size:
        raise IndexError(f"one_hot got the class {bad[0]}, which is not one of {n}")
    result = _core.empty(device, (*host.shape, n), dtype_or_float32(dtype))
    operands = [from_numpy(values, device, "int64") for values in (host[..., None], np.arange(n))]
    return _core.elementwise(_core.Opcode.equal, operands, result)
