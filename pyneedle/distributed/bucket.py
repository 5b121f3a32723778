"""Averages any number of arrays over the ranks, through one block of bounded size."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from pyneedle import _core
from pyneedle._core import Array, Device, Opcode, UsmKind
from pyneedle.distributed import world
from pyneedle.runtime.dtypes import DType


def _loads(arrays: Sequence[Array], capacity: int) -> Iterator[list[tuple[Array, int]]]:
    """For each filling of the bucket, slices of the arrays with their places in it."""
    load: list[tuple[Array, int]] = []
    used = 0
    for array in arrays:
        done = 0
        while done < array.size:
            count = min(array.size - done, capacity - used)
            load.append((array.slice(0, done, count, 1), used))
            done, used = done + count, used + count
            if used == capacity:
                yield load
                load, used = [], 0
    if load:
        yield load


class Bucket:
    """It lies in host USM, which both kernels and MPI can reach."""

    def __init__(self, device: Device, dtype: DType, capacity: int) -> None:
        self.capacity = capacity
        self._block = _core.empty(device, (capacity,), dtype, UsmKind.host)
        memory = (ctypes.c_byte * (capacity * dtype.itemsize)).from_address(
            self._block.buffer_address
        )
        self._on_host = np.frombuffer(memoryview(memory), dtype)

    def _add_up(self, activity: str, count: int) -> None:
        def exchange(_block: Array) -> None:
            world.current().add_up(f"{activity} ({count} values)", self._on_host[:count])

        _core.capture.host_step([], [self._block.slice(0, 0, count, 1)], exchange)

    def average(self, activity: str, arrays: Sequence[Array]) -> None:
        """In place. The arrays are flat, and of the same sizes on every rank."""
        share = 1 / world.size()
        for load in _loads(arrays, self.capacity):
            pairs = [(part, self._block.slice(0, place, part.size, 1)) for part, place in load]
            for part, slot in pairs:
                _core.elementwise(Opcode.multiply, [part, share], slot)
            self._add_up(activity, sum(part.size for part, _ in load))
            for part, slot in pairs:
                part.assign(slot)

    def run_on_host(self, work: Callable[[], None]) -> None:
        """Now, or at each replay. A host step needs an operand, which ties it to a device."""
        _core.capture.host_step([self._block.slice(0, 0, 1, 1)], [], lambda _block: work())
