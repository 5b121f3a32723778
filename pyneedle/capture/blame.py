"""Finds the user's line behind a fault, and puts it in the error."""

from __future__ import annotations

import traceback

from pyneedle._core import tracing
from pyneedle.errors import CaptureError
from pyneedle.memory.trace import origins
from pyneedle.memory.trace.origins import Frame, users_frame


def here() -> int:
    """This thread's stack, as a number. It is cheap, and holds no frame."""
    return tracing.here().stack


def _point(error: CaptureError, frame: Frame) -> CaptureError:
    error.file, error.line = frame.file, frame.line
    source = f"\n    {frame.source}" if frame.source else ""
    error.args = (f"{frame}: {error}{source}",)
    return error


def error_at(stack: int, message: str) -> CaptureError:
    return _point(CaptureError(message), users_frame(origins.user_stack(stack)))


def add_line(error: CaptureError) -> None:
    """For an error that was raised at the fault, and is now being handled."""
    if error.file:
        return
    inner = [
        Frame(frame.f_code.co_filename, line, frame.f_code.co_qualname)
        for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    _point(error, users_frame([*reversed(inner), *origins.user_stack(here())]))
