"""A weak dict that goes by identity. The standard one compares its keys with `==`."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Iterator, MutableMapping
from typing import TypeVar

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class WeakIdentityMap(MutableMapping[_Key, _Value]):
    def __init__(self) -> None:
        self._entries: dict[int, tuple[weakref.ref[_Key], _Value]] = {}

    def __contains__(self, key: object) -> bool:
        return id(key) in self._entries

    def __getitem__(self, key: _Key) -> _Value:
        return self._entries[id(key)][1]

    def __setitem__(self, key: _Key, value: _Value) -> None:
        # The callback is a builtin, since Python would drop a Ctrl-C inside one of ours.
        forget = functools.partial(self._entries.pop, id(key))
        self._entries[id(key)] = weakref.ref(key, forget), value

    def __delitem__(self, key: _Key) -> None:
        del self._entries[id(key)]

    def __iter__(self) -> Iterator[_Key]:
        keys = [reference() for reference, _ in list(self._entries.values())]
        return (key for key in keys if key is not None)

    def __len__(self) -> int:
        return len(self._entries)
