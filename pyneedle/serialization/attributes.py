"""The plain attributes that an object changes as it runs, such as a layer's count of calls.

A checkpoint holds those that differ from the start of the run. The rest are the constructor's.
"""

from __future__ import annotations

import collections
import pickle
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

_START = "_attributes_at_start"
_NOT_STATE = (_START, "training")


def _is_plain(value: object, depth: int = 0) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biuf"
    if depth > 8:
        return False
    if isinstance(value, dict):
        has_plain_keys = all(isinstance(key, str | int) for key in value)
        return has_plain_keys and _is_plain(list(value.values()), depth)
    if isinstance(value, list | tuple | set | collections.deque):
        return all(_is_plain(item, depth + 1) for item in value)
    return value is None or isinstance(value, str | int | float)


def _as_saved(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_saved(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | collections.deque):
        return (tuple if isinstance(value, tuple) else list)(map(_as_saved, value))
    return value


def plain(owner: object) -> dict[str, Any]:
    return {
        name: _as_saved(value)
        for name, value in vars(owner).items()
        if name not in _NOT_STATE and _is_plain(value)
    }


def _digest(name: str, value: object) -> tuple[str, int]:
    return name, zlib.crc32(pickle.dumps(value))


def note_start(owner: object) -> None:
    """Only the first call counts."""
    if _START not in vars(owner):
        vars(owner)[_START] = frozenset(_digest(*pair) for pair in plain(owner).items())


def changed(owner: object) -> dict[str, Any]:
    if (start := vars(owner).get(_START)) is None:
        return {}
    return {
        name: value for name, value in plain(owner).items() if _digest(name, value) not in start
    }


def restore(owner: object, values: Mapping[str, Any]) -> None:
    """A set, a deque or a dict is filled in place, and so keeps its class and its settings."""
    note_start(owner)
    for name, value in values.items():
        held = vars(owner).get(name)
        if isinstance(held, set | collections.deque | dict) and isinstance(value, list | dict):
            held.clear()
            if isinstance(held, collections.deque):
                held.extend(value)
            else:
                held.update(value)
        else:
            vars(owner)[name] = value
