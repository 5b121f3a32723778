"""Seeding. Initialisers and shuffling use NumPy's global generator; random ops use a device's."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyneedle import _core
from pyneedle._core import Array, Device
from pyneedle.runtime import arrays, deferred, rollback, trees
from pyneedle.runtime.locks import fork_safe_lock
from pyneedle.runtime.unrecorded import unrecorded

_lock = fork_safe_lock()
_seed = int.from_bytes(os.urandom(4))
_stream = 0
_states: dict[Device, Array] = {}
# By device id: a restored state that waits for the device's first draw, so as not to open it.
_restored: dict[str, NDArray[np.int64]] = {}


class _ThreadState(threading.local):
    state: Array | None = None


_thread = _ThreadState()


def _toggle_stream(state: NDArray[np.int64]) -> NDArray[np.int64]:
    """Puts the stream into the upper half of the key, which no seed uses, or takes it out."""
    return state ^ np.array([_stream << 32, 0], np.int64)


def _restart(state: Array) -> Array:
    start = _restored.pop(state.device.id, np.array([_seed, 0], np.int64))
    state.upload(_toggle_stream(start))
    return state


def _restart_all(seed: int, listed: Mapping[str, NDArray[np.int64]]) -> None:
    global _seed
    with _lock():
        _seed = seed
        _restored.clear()
        _restored.update(listed)
        for state in _states.values():
            _restart(state)


def set_stream(stream: int) -> None:
    """Processes on different streams draw different numbers from the same seed or saved state."""
    global _stream
    with _lock():
        plain = [(state, _toggle_stream(arrays.to_numpy(state))) for state in _states.values()]
        _stream = stream
        for state, values in plain:
            state.upload(_toggle_stream(values))


def manual_seed(seed: int) -> None:
    """Seed NumPy's global generator and every device's, so that a run repeats bit for bit."""
    if rollback.thread.current is not None:
        rollback.thread.current.allow("set the seed")
    np.random.seed(seed)
    _restart_all(int(seed), {})


def device_state(device: Device) -> Array:
    """The device's generator: its seed and its number of draws, as two int64 on the device."""
    if device not in _states:
        with _lock():
            if device not in _states:  # a second start would draw the first numbers again
                _states[device] = unrecorded(lambda: _restart(_core.random_state(device)))
    return _states[device]


def draw_key(device: Device) -> Array:
    """The key of one random op, from which backward can draw the same numbers again."""
    if deferred.thread.work is not None:  # the draw may come much later, or never
        return arrays.from_numpy(np.random.randint(2**63, size=2, dtype=np.int64), device)
    return _core.draw_key(_thread.state or device_state(device))


@contextlib.contextmanager
def drawing_from(state: Array) -> Iterator[None]:
    """This thread's random ops take their keys from `state`, and leave the device's alone."""
    before, _thread.state = _thread.state, state
    try:
        yield
    finally:
        _thread.state = before


def as_lists(value: Any) -> Any:
    """A generator's state with lists for arrays, since no tensor holds every uint64."""
    return trees.fold(value, lambda x, _: x.tolist() if isinstance(x, np.ndarray) else x)


def get_state() -> dict[str, Any]:
    """The state of NumPy's global generator and of every device's, as plain values."""
    with _lock():
        devices = {name: values.tolist() for name, values in _restored.items()} | {
            device.id: _toggle_stream(arrays.to_numpy(state)).tolist()
            for device, state in _states.items()
        }
    return {"numpy": as_lists(np.random.get_state(legacy=False)), "seed": _seed, "devices": devices}


def set_state(state: Mapping[str, Any]) -> None:
    """Go back to what `get_state` gave. A device that it does not list starts from its seed."""
    try:
        seed = int(state["seed"])
        listed = {
            name: np.array(two, np.int64).reshape(2) for name, two in state["devices"].items()
        }
        np.random.set_state(state["numpy"])
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise ValueError(f"this is no state from get_state(): {error!r}") from None
    _restart_all(seed, listed)
