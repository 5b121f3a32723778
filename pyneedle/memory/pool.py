"""Reading and steering a device's pool. With no device named, each call means the default one."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterator

from pyneedle import backend
from pyneedle._core import Device, MemoryStats
from pyneedle.backend import DeviceLike
from pyneedle.errors import DeviceError
from pyneedle.memory.sizes import as_bytes
from pyneedle.runtime.locks import fork_safe_lock

# For each device, the limit from before any `limit` block, and then those of the open blocks.
_limits: dict[Device, dict[object, int]] = {}
_limits_lock = fork_safe_lock()

limit_listeners: list[Callable[[Device, int], None]] = []


def stats(device: DeviceLike = None) -> MemoryStats:
    """The pool's counters now. It does not wait for the device."""
    return backend.device(device).pool.stats()


def reset_peak(device: DeviceLike = None) -> None:
    backend.device(device).pool.reset_peak()


def empty_cache(device: DeviceLike = None) -> None:
    """Wait for the device, and give every wholly free segment back to the driver."""
    backend.device(device).pool.empty_cache()


@contextlib.contextmanager
def limit(n_bytes: int | str, device: DeviceLike = None) -> Iterator[None]:
    """Bound reserved bytes inside the block, for all threads; past it, OutOfMemoryError.

    The bound is a number, or a size such as "32MiB". Of the blocks that are open, in whichever
    threads, the one that began last sets the limit.
    """
    if isinstance(n_bytes, str):
        n_bytes = as_bytes(n_bytes, "a memory limit")
    if not 0 <= operator.index(n_bytes) < 2**63:
        raise ValueError(f"a memory limit is a number of bytes from 0 to 2**63, not {n_bytes}")
    target, block = backend.device(device), object()
    try:
        _change_limits(target, block, operator.index(n_bytes))
        yield
    finally:
        with contextlib.suppress(DeviceError):  # a forked child has no pool to restore
            _change_limits(target, block, None)


def _change_limits(device: Device, block: object, n_bytes: int | None) -> None:
    with _limits_lock():
        limits = _limits.setdefault(device, {None: device.pool.stats().limit_bytes})
        if n_bytes is None:
            limits.pop(block, None)
        else:
            limits[block] = n_bytes
        device.pool.set_limit(in_force := next(reversed(limits.values())))
        if len(limits) == 1:
            del _limits[device]
        for listener in tuple(limit_listeners):
            listener(device, in_force)
