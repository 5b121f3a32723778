"""The plain attributes that an object changes as it runs, such as a layer's count of calls.

A checkpoint holds those that differ from the start of the run. The rest are the constructor's.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import pickle
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from pyneedle.runtime import trees
from pyneedle.runtime.dtypes import holds_numbers

_START = "_attributes_at_start"
_NOT_STATE = (_START, "training")
_members = functools.partial(trees.named_items, kinds=(dict, list, tuple, set, collections.deque))


def _require_plain(value: object, _path: trees.Path) -> object:
    if isinstance(value, np.ndarray | np.generic):
        is_plain = holds_numbers(value.dtype)
    else:
        is_plain = value is None or isinstance(value, str | int | float)
    if not is_plain:
        raise TypeError("no file holds this")
    return value


def plain(owner: object) -> dict[str, Any]:
    found = {}
    for name, value in vars(owner).items():
        if name not in _NOT_STATE:
            with contextlib.suppress(TypeError, trees.TooDeepError):
                found[name] = trees.fold(value, _require_plain, _members, deepest=9)
    return found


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
