"""Seeding. Initialisers and shuffling use NumPy's global generator; dropout uses the device's."""

from __future__ import annotations

import os

import numpy as np

from pyneedle import _core
from pyneedle._core import Array, Device

_seed = int.from_bytes(os.urandom(4))
_states: dict[Device, Array] = {}


def _restart(state: Array) -> Array:
    state.upload(np.array([_seed, 0], np.int64))
    return state


def manual_seed(seed: int) -> None:
    """Seed NumPy's global generator and every device's, so that a run repeats bit for bit."""
    global _seed
    np.random.seed(seed)
    _seed = int(seed)
    for state in _states.values():
        _restart(state)


def device_state(device: Device) -> Array:
    """The device's generator: its seed and its number of draws, as two int64 on the device."""
    if device not in _states:
        _states[device] = _restart(_core.random_state(device))
    return _states[device]
