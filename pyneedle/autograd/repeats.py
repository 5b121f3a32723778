"""What ops with side effects must know when `checkpoint` runs them a second time."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator

from pyneedle._core import Array

Draw = Callable[[], Array]


class _ThreadState(threading.local):
    is_repeating = False
    key_source: Callable[[Draw], Array] | None = None
    """Given the way to draw a new random key, it returns the key to use."""


thread = _ThreadState()


def key_from(draw: Draw) -> Array:
    return draw() if thread.key_source is None else thread.key_source(draw)


@contextlib.contextmanager
def _state(is_repeating: bool, key_source: Callable[[Draw], Array]) -> Iterator[None]:
    before = thread.is_repeating, thread.key_source
    thread.is_repeating, thread.key_source = is_repeating, key_source
    try:
        yield
    finally:
        thread.is_repeating, thread.key_source = before


def noting_keys(keys: list[Array]) -> contextlib.AbstractContextManager[None]:
    outer = thread.key_source

    def source(draw: Draw) -> Array:
        keys.append(draw() if outer is None else outer(draw))
        return keys[-1]

    return _state(thread.is_repeating, source)


def repeating(keys: list[Array]) -> contextlib.AbstractContextManager[None]:
    remaining = iter(keys)

    def source(_draw: Draw) -> Array:
        if (key := next(remaining, None)) is None:
            raise RuntimeError("a checkpointed function used dropout more often when it ran again")
        return key

    return _state(True, source)
