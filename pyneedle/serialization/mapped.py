"""Arrays that lie in a file, and reading them a block at a time.

They are views of a mapping, so that NumPy can slice and transpose them. But they are read with
`preadv`: pages of a mapping would count as the process's memory, and a failed read there is fatal.
"""

from __future__ import annotations

import itertools
import mmap
import os
import weakref
from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from pyneedle import _core
from pyneedle._core import Array, Device
from pyneedle.runtime import arrays, indexing
from pyneedle.runtime.dtypes import FLOAT32, DType

BLOCK_BYTES = 2 << 20
FLOAT8 = {"F8_E5M2": ml_dtypes.float8_e5m2, "F8_E4M3": ml_dtypes.float8_e4m3fn}
"""Tensors lack these. float32 holds each of their values."""


class _File:
    """The base of every array that lies in one file, which stays open while any does."""

    def __init__(self, path: str) -> None:
        self.path, self.descriptor = path, os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self.descriptor)
        self.stamp = self._stamp_now()
        self.bytes = np.frombuffer(mmap.mmap(self.descriptor, 0, access=mmap.ACCESS_READ), np.uint8)
        self.__array_interface__ = self.bytes.__array_interface__

    def _stamp_now(self) -> tuple[int, int]:
        status = os.fstat(self.descriptor)
        return status.st_size, status.st_mtime_ns

    def read(self, view: NDArray[Any]) -> NDArray[Any]:
        reaches = [(n - 1) * stride for n, stride in zip(view.shape, view.strides, strict=True)]
        before = -sum(reach for reach in reaches if reach < 0)
        data, done = np.empty(sum(map(abs, reaches)) + view.itemsize, np.uint8), 0
        start = view.ctypes.data - before - self.bytes.ctypes.data
        while done < data.size and (
            count := os.preadv(self.descriptor, [data[done:].data], start + done)
        ):
            done += count
        if done < data.size or self._stamp_now() != self.stamp:
            raise ValueError(f"{self.path} has changed since it was opened")
        return np.ndarray(view.shape, view.dtype, data, before, view.strides)


def bytes_of(path: str) -> NDArray[np.uint8]:
    return np.asarray(_File(path))


def dtype_of(array: NDArray[Any]) -> DType:
    """That which `read` gives."""
    return FLOAT32 if array.dtype.type in FLOAT8.values() else array.dtype


def read(array: NDArray[Any]) -> NDArray[Any]:
    """The array in memory. That is itself, unless it lies in a file or has 8-bit floats."""
    base: object = array
    while isinstance(base, np.ndarray):
        base = base.base
    if isinstance(base, _File):
        array = base.read(array) if array.size else np.empty(array.shape, array.dtype)
    return array.astype(dtype_of(array), copy=False)


def _memory_order(array: NDArray[Any]) -> list[int]:
    return sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))


def blocks(array: NDArray[Any]) -> Iterator[tuple[Any, ...]]:
    """Indices of parts that cover the array, each within about BLOCK_BYTES of its memory. Those
    of a row-major array come in its order."""
    cuts = []
    for extent, stride in zip(array.shape, array.strides, strict=True):
        step = max(BLOCK_BYTES // max(abs(stride), 1), 1)
        cuts.append([slice(start, start + step) for start in range(0, extent, step)])
    return ((*index, ...) for index in (itertools.product(*cuts) if array.size else ()))


def write(source: NDArray[Any], target: Array) -> None:
    """Fill `target`, which has the shape of `source`, and any dtype and strides."""
    order = _memory_order(source)
    for index in blocks(source):
        block = read(source[index]).transpose(order)
        region = indexing.view(target, index).permute(order)
        if region.is_contiguous:
            arrays.upload(block, region)
        else:
            region.assign(arrays.from_numpy(block, target.device, target.dtype))


def to_device(source: NDArray[Any], device: Device, dtype: DType) -> Array:
    array = _core.empty(device, source.shape, dtype)
    write(source, array)
    arrays.note_source()
    return array
