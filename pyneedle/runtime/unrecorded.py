"""Work that must happen once, even if a step is being recorded when it falls due."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from pyneedle import _core

_Result = TypeVar("_Result")


def unrecorded(work: Callable[[], _Result]) -> _Result:
    """Run `work` at once. A captured step treats what it makes as state that existed before."""
    results: list[_Result] = []
    _core.capture.unrecorded(lambda: results.append(work()))
    return results[0]
