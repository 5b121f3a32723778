"""Reading and steering a device's pool. With no device named, each call means the default one."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator

from pyneedle import backend
from pyneedle._core import MemoryStats
from pyneedle.autograd.value import census
from pyneedle.backend import DeviceLike


def stats(device: DeviceLike = None) -> MemoryStats:
    """The pool's counters now. It does not wait for the device."""
    return backend.device(device).pool.stats()


def live_tensors() -> int:
    """How many Tensor objects exist in this process."""
    return census.live


def reset_peak(device: DeviceLike = None) -> None:
    backend.device(device).pool.reset_peak()


def empty_cache(device: DeviceLike = None) -> None:
    """Wait for the device, and give every wholly free segment back to the driver."""
    backend.device(device).pool.empty_cache()


@contextlib.contextmanager
def limit(n_bytes: int, device: DeviceLike = None) -> Iterator[None]:
    """Bound reserved bytes inside the block, for all threads; past it, OutOfMemoryError."""
    if not 0 <= operator.index(n_bytes) < 2**63:
        raise ValueError(f"a memory limit is a number of bytes from 0 to 2**63, not {n_bytes}")
    pool = backend.device(device).pool
    before = pool.stats().limit_bytes
    pool.set_limit(operator.index(n_bytes))
    try:
        yield
    finally:
        pool.set_limit(before)
