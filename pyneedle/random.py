"""Seeding. Initialisers and shuffling use NumPy's global generator; dropout uses the device's."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyneedle import _core, arrays, backend
from pyneedle._core import Array, Device
from pyneedle.autograd import repeats
from pyneedle.errors import CaptureError
from pyneedle.unrecorded import unrecorded

_seed = int.from_bytes(os.urandom(4))
_stream = 0
_states: dict[Device, Array] = {}


def _toggle_stream(state: NDArray[np.int64]) -> NDArray[np.int64]:
    """Puts the stream into the upper half of the key, which no seed uses, or takes it out."""
    return state ^ np.array([_stream << 32, 0], np.int64)


def _restart(state: Array) -> Array:
    state.upload(_toggle_stream(np.array([_seed, 0], np.int64)))
    return state


def set_stream(stream: int) -> None:
    """Processes on different streams draw different dropout from the same seed or saved state."""
    global _stream
    plain = [(state, _toggle_stream(arrays.to_numpy(state))) for state in _states.values()]
    _stream = stream
    for state, values in plain:
        state.upload(_toggle_stream(values))


def manual_seed(seed: int) -> None:
    """Seed NumPy's global generator and every device's, so that a run repeats bit for bit."""
    global _seed
    if _core.capture.is_recording():
        raise CaptureError("a captured step cannot set the seed: call manual_seed outside it")
    np.random.seed(seed)
    _seed = int(seed)
    for state in _states.values():
        _restart(state)


def device_state(device: Device) -> Array:
    """The device's generator: its seed and its number of draws, as two int64 on the device."""
    if device not in _states:
        _states[device] = unrecorded(lambda: _restart(_core.random_state(device)))
    return _states[device]


def draw_key(device: Device) -> Array:
    """The key of one random op, from which backward can draw the same numbers again."""
    return repeats.key_from(lambda: _core.draw_key(device_state(device)))


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return value.tolist() if isinstance(value, np.ndarray) else value


def get_state() -> dict[str, Any]:
    """The state of NumPy's global generator and of every device's, as plain values."""
    devices = {
        device.id: _toggle_stream(arrays.to_numpy(state)).tolist()
        for device, state in _states.items()
    }
    return {"numpy": _plain(np.random.get_state(legacy=False)), "seed": _seed, "devices": devices}


def set_state(state: Mapping[str, Any]) -> None:
    """Go back to what `get_state` gave. A device that it does not list starts from its seed."""
    global _seed
    try:
        seed = int(state["seed"])
        listed = {
            name: np.array(two, np.int64).reshape(2) for name, two in state["devices"].items()
        }
        np.random.set_state(state["numpy"])
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise ValueError(f"this is no state from get_state(): {error!r}") from None
    _seed = seed
    for device in backend.devices():
        if device.id in listed:
            device_state(device).upload(_toggle_stream(listed[device.id]))
        elif device in _states:
            _restart(_states[device])
