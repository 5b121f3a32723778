"""needle's low-level backend interface: calls on whole flat buffers.

Every call views its buffers through the runtime, which refuses a view that reaches outside one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pyneedle import _core, backend
from pyneedle._core import Opcode, Reduction
from pyneedle.backend import DeviceLike
from pyneedle.runtime import arrays

TILE = 8


class Handle:
    """The whole buffer behind an array."""

    __slots__ = ("_array",)

    def __init__(self, view: _core.Array) -> None:
        self._array = arrays.whole_buffer(view)

    @property
    def size(self) -> int:
        return self._array.size

    def ptr(self) -> int:
        """The buffer's address on its device. The host must not dereference it."""
        return self._array.buffer_address

    def view(self, shape: Sequence[int], strides: Sequence[int], offset: int) -> _core.Array:
        return self._array.as_strided(shape, strides, offset)

    def shaped(self, *shape: int) -> _core.Array:
        """All of the buffer, in row-major order."""
        if min(shape, default=0) < 0:
            raise ValueError(f"the sizes {shape} must not be negative")
        return self._array.reshape(shape)


def _elementwise(op: Opcode) -> Callable[..., None]:
    def call(_device: object, *arguments: Handle | float) -> None:
        *inputs, out = arguments
        if not isinstance(out, Handle):
            raise TypeError(f"the last argument must be a buffer, not {type(out).__name__}")
        operands = [
            value.shaped(out.size) if isinstance(value, Handle) else float(value)
            for value in inputs
        ]
        _core.elementwise(op, operands, out.shaped(out.size))

    return call


def _reduction(op: Reduction) -> Callable[..., None]:
    def call(_device: object, a: Handle, out: Handle, reduce_size: int) -> None:
        out.shaped(out.size).assign(_core.reduce(op, a.shaped(out.size, reduce_size), (1,), False))

    return call


def _tiles(buffer: Handle, rows: int, columns: int) -> _core.Array:
    """A tiled matrix, with its axes in the order that makes it row-major."""
    if rows % TILE or columns % TILE:
        raise ValueError(f"a {rows} x {columns} matrix does not divide into tiles of {TILE}")
    return buffer.shaped(rows // TILE, columns // TILE, TILE, TILE).swap_axes(1, 2)


class DeviceCalls:
    """What a needle backend module offers, for one device."""

    __tile_size__ = TILE

    def __init__(self, device: DeviceLike) -> None:
        self._device = device

    def Array(self, size: int) -> Handle:
        """An uninitialised float32 buffer."""
        return Handle(_core.empty(backend.device(self._device), (size,), np.dtype("float32")))

    def from_numpy(self, a: ArrayLike, out: Handle) -> None:
        host = np.asarray(a)
        target = out.shaped(*host.shape)
        target.assign(arrays.from_numpy(host, target.device, target.dtype))

    def to_numpy(
        self, a: Handle, shape: Sequence[int], strides: Sequence[int], offset: int
    ) -> NDArray[Any]:
        return arrays.to_numpy(a.view(shape, strides, offset))

    def fill(self, out: Handle, val: float) -> None:
        out.shaped(out.size).assign(float(val))

    def compact(
        self, a: Handle, out: Handle, shape: Sequence[int], strides: Sequence[int], offset: int
    ) -> None:
        out.shaped(*shape).assign(a.view(shape, strides, offset))

    def ewise_setitem(
        self, a: Handle, out: Handle, shape: Sequence[int], strides: Sequence[int], offset: int
    ) -> None:
        out.view(shape, strides, offset).assign(a.shaped(*shape))

    def scalar_setitem(
        self,
        size: int,
        val: float,
        out: Handle,
        shape: Sequence[int],
        strides: Sequence[int],
        offset: int,
    ) -> None:
        target = out.view(shape, strides, offset)
        if size != target.size:
            raise ValueError(f"size is {size}, but shape {target.shape} has {target.size} elements")
        target.assign(float(val))

    ewise_add = scalar_add = _elementwise(Opcode.add)
    ewise_mul = scalar_mul = _elementwise(Opcode.multiply)
    ewise_div = scalar_div = _elementwise(Opcode.divide)
    ewise_power = scalar_power = _elementwise(Opcode.power)
    ewise_maximum = scalar_maximum = _elementwise(Opcode.maximum)
    ewise_eq = scalar_eq = _elementwise(Opcode.equal)
    ewise_ge = scalar_ge = _elementwise(Opcode.greater_equal)
    ewise_log = _elementwise(Opcode.log)
    ewise_exp = _elementwise(Opcode.exp)
    ewise_tanh = _elementwise(Opcode.tanh)
    reduce_sum = _reduction(Reduction.sum)
    reduce_max = _reduction(Reduction.max)

    def matmul(self, a: Handle, b: Handle, out: Handle, m: int, n: int, p: int) -> None:
        out.shaped(m, p).assign(_core.matmul(a.shaped(m, n), b.shaped(n, p)))

    def matmul_tiled(self, a: Handle, b: Handle, out: Handle, m: int, n: int, p: int) -> None:
        """`matmul` on buffers laid out as (rows / TILE, columns / TILE, TILE, TILE)."""
        target = _tiles(out, m, p)
        product = _core.matmul(_tiles(a, m, n).reshape((m, n)), _tiles(b, n, p).reshape((n, p)))
        target.assign(product.reshape(target.shape))
