"""The switches that change what the tape records."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator


class _ThreadState(threading.local):
    recording = True


thread = _ThreadState()
course = False


def is_grad_enabled() -> bool:
    return thread.recording


@contextlib.contextmanager
def recording(enabled: bool) -> Iterator[None]:
    before, thread.recording = thread.recording, enabled
    try:
        yield
    finally:
        thread.recording = before


def no_grad() -> contextlib._GeneratorContextManager[None]:
    """A block, or a decorator, in which this thread's ops record no graph."""
    return recording(False)


def course_mode() -> bool:
    return course


def set_course_mode(enabled: bool) -> None:
    """Turn on, for the whole process, the habits of needle that cost memory and speed.

    `backward` keeps the graph and gives every tensor in it a differentiable gradient, dropout
    draws from NumPy's global generator, and optimisers rebind storage rather than write into it.
    """
    global course
    course = bool(enabled)
