"""Device arrays, below autograd: moving them to and from NumPy."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pyneedle import _core
from pyneedle._core import Array, Device, UsmKind
from pyneedle.runtime import deferred
from pyneedle.runtime.dtypes import (
    BFLOAT16,
    DType,
    as_dtype,
    check_fits,
    default_dtype,
    dtype_or_float32,
    holds_floats,
    holds_numbers,
    natural_dtype,
)
from pyneedle.runtime.unrecorded import unrecorded

Shape = tuple[int, ...]
MAX_RANK = 8


class ArrayOwner:
    """The base of Tensor and NDArray: a runtime array, its description, and reads of it."""

    __slots__ = ("_array",)

    _array: Array

    @property
    def shape(self) -> Shape:
        return self._array.shape

    @property
    def strides(self) -> Shape:
        """In elements."""
        return self._array.strides

    @property
    def ndim(self) -> int:
        return self._array.ndim

    @property
    def size(self) -> int:
        return self._array.size

    @property
    def dtype(self) -> DType:
        return self._array.dtype

    def numpy(self) -> NDArray[Any]:
        """A copy on the host. It waits for the device, and raises any error of queued work."""
        return to_numpy(self._array)

    def item(self) -> Any:
        return self.numpy().item()

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("device memory cannot reach NumPy without a copy")
        return np.asarray(self.numpy(), dtype)


class BareArray(ArrayOwner):
    """An array outside any graph. This is all that the core knows of needle's NDArray."""

    __slots__ = ()

    # NDArray, which sets this itself, so that the core can hand one out without importing it.
    shown_type: ClassVar[type[BareArray]]

    @classmethod
    def wrap(cls, array: Array) -> Self:
        """One on the very memory of a runtime array."""
        result = object.__new__(cls)
        result._array = array
        return result


def as_usm(usm: str) -> UsmKind:
    if usm not in UsmKind.__members__:
        raise ValueError(f'usm must be "device", "host" or "shared", not {usm!r}')
    return UsmKind[usm]


def _real(values: object) -> NDArray[Any]:
    host = np.asarray(values)
    if not holds_numbers(host.dtype):
        raise TypeError(f"a tensor holds real numbers, but this data has dtype {host.dtype}")
    return host


def _as_buffer(host: NDArray[Any]) -> NDArray[Any]:
    """The same memory, in a dtype that Python's buffer protocol has a name for."""
    return host.view(np.uint16) if host.dtype == BFLOAT16 else host


run_listeners: list[Callable[[int], None]] = []
"""For traces that watch for loops. Each gets the stack of every op, and of every array that is
made without one, inside no module and no other op."""


def note_source() -> None:
    """Say that an array has been made without an op."""
    if run_listeners and not (origin := _core.tracing.here()).module and not origin.op:
        for listener in run_listeners:
            listener(origin.stack)


def upload(host: NDArray[Any], array: Array) -> None:
    """Fill a contiguous array of the same shape, converting to its dtype."""
    array.upload(_as_buffer(np.require(host, array.dtype, ("C", "A"))))


def from_numpy(
    values: object, device: Device, dtype: DTypeLike | None = None, usm: UsmKind = UsmKind.device
) -> Array:
    """A copy of `values` on `device`. They have been read when this returns."""
    host = _real(values)
    target = natural_dtype(host.dtype, device) if dtype is None else as_dtype(dtype)
    array = _core.empty(device, host.shape, target, usm)
    upload(host, array)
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
    """A copy of `values` beside `other`. Floats become float32, unless they have its dtype."""
    host = np.asarray(values)
    is_alike = host.dtype == other.dtype and holds_floats(host.dtype)
    return from_data(host, other.device, host.dtype if is_alike else None)


def to_numpy(array: Array) -> NDArray[Any]:
    """A copy of `array` on the host. It waits for the device."""
    host = np.empty(array.shape, array.dtype)
    if (work := deferred.thread.work) is None:
        array.download(_as_buffer(host))
    else:  # a constructor under skip_init needs these values after all
        work.compute([array])
        unrecorded(lambda: array.download(_as_buffer(host)))
    return host


def printable(array: Array) -> NDArray[Any]:
    """The same for printing. NumPy would neither align bfloat16 nor follow its print options."""
    host = to_numpy(array)
    return host.astype(np.float32) if host.dtype == BFLOAT16 else host


def compact_strides(shape: Sequence[int]) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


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
