"""Looking at all of Python's objects, while other threads run."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator

from pyneedle import _core
from pyneedle.autograd import Node
from pyneedle.runtime.locks import fork_safe_lock

_lock = fork_safe_lock()


@contextlib.contextmanager
def looking() -> Iterator[None]:
    """One thread at a time, with the collector off.

    A look holds what other threads drop meanwhile, so asking what is still alive is a look too.
    """
    with _lock():
        was_enabled = gc.isenabled()
        try:
            gc.disable()
            yield
        finally:
            if was_enabled:
                gc.enable()


def is_half_built(item: object) -> bool:
    """A node whose constructor was interrupted, or is running in another thread."""
    return issubclass(type(item), Node) and not hasattr(item, "constants")


def instances(*bases: type) -> list[object]:
    return [item for item in _core.instances(bases) if not is_half_built(item)]
