"""Locks for a module's own state."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable


def fork_safe_lock() -> Callable[[], threading.RLock]:
    """Use it as `with lock():`. A forked child gets a new lock, since the holder is not there."""
    locks = [threading.RLock()]
    os.register_at_fork(after_in_child=lambda: locks.append(threading.RLock()))
    return lambda: locks[-1]
