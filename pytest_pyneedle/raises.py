"""Undoes the reference cycle that `with pytest.raises(...) as info` makes.

The test's frame holds `info`, whose traceback holds the frame, so all the test's variables outlive
it. A collection would free them, but would also hide the cycles of the code under test.
"""

from __future__ import annotations

import gc
from types import FrameType
from typing import Any

import pytest


def _has_finished(frame: FrameType) -> bool:
    """Until its function ends, a frame's contents belong to a thread or to a generator."""
    return any(part is frame.f_code for part in gc.get_referents(frame))


def release_frames() -> None:
    """Drop the variables of the functions that caught an error for pytest, and have returned."""
    from pyneedle import _core

    infos: list[Any] = _core.instances([pytest.ExceptionInfo])
    for info in infos:
        try:
            frame: FrameType | None = info.tb.tb_frame
        except (AssertionError, AttributeError):  # it has caught nothing
            continue
        while frame is not None and _has_finished(frame):
            caller = frame.f_back
            frame.clear()
            frame = caller
