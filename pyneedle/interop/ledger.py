"""What has crossed to or from another library, for traces. It keeps no memory alive."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from pyneedle._core import Array, Device, interop, tracing
from pyneedle.runtime.locks import fork_safe_lock

IMPORTED, EXPORTED = "imported", "exported"
_LEAST_SWEEP = 64


class Entry(NamedTuple):
    direction: str
    protocol: str
    device: Device
    bytes: int
    stack: int
    block: int
    """The id of the pool's block, or 0 if the memory is not the pool's."""
    watch: interop.Watch


listeners: list[Callable[[Entry], None]] = []
_entries: list[Entry] = []
_sweep_at = _LEAST_SWEEP
_lock = fork_safe_lock()  # re-entered when the collector runs a finaliser that exports


def still_held() -> list[Entry]:
    global _sweep_at
    with _lock():
        _entries[:] = [entry for entry in _entries if entry.watch.is_held]
        _sweep_at = max(2 * len(_entries), _LEAST_SWEEP)
        return _entries.copy()


def note(direction: str, protocol: str, array: Array, watch: interop.Watch) -> None:
    place = tracing.here().stack, tracing.block_id(array)
    entry = Entry(direction, protocol, array.device, array.buffer_bytes, *place, watch)
    with _lock():
        if len(_entries) >= _sweep_at:
            still_held()
        _entries.append(entry)
    for listener in listeners.copy():
        listener(entry)
