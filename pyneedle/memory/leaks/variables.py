"""The program's variables, from which the search for holders starts."""

from __future__ import annotations

import inspect
import itertools
import sys
import traceback
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

from pyneedle.memory.trace.origins import Frame, is_plumbing, starts_script

_Running = tuple[FrameType, int]
"""A frame, and its line."""


def variables_of(frame: FrameType) -> dict[str, Any]:
    snapshot = frame.f_locals
    variables = dict(snapshot)
    # Before 3.13 the frame keeps this copy, which would keep its tensors alive after a `del`.
    is_ours = type(snapshot) is dict and sys.getrefcount(snapshot) <= 3
    if is_ours and frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        code = frame.f_code
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            snapshot.pop(name, None)
    return variables


def _place(frame: FrameType, line: int) -> Frame:
    return Frame(frame.f_code.co_filename, line, frame.f_code.co_name)


def _in_program(innermost_first: Iterable[_Running]) -> list[_Running]:
    return list(itertools.takewhile(lambda at: not starts_script(_place(*at)), innermost_first))


def _failed_stacks(error: BaseException | None) -> Iterator[list[_Running]]:
    """Those of the error and of the errors that led to it, each with its innermost frame first."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield _in_program(reversed(list(traceback.walk_tb(error.__traceback__))))
        error = error.__cause__ or error.__context__


def namespaces(error: BaseException | None) -> list[dict[str, Any]]:
    """The variables of the user's failed and running functions, the innermost first."""
    tops = [sys._getframe(), *sys._current_frames().values()]
    stacks = [*_failed_stacks(error), *(_in_program(traceback.walk_stack(top)) for top in tops)]
    frames = [f for stack in stacks for f, _ in stack if not is_plumbing(f.f_code.co_filename)]
    # This very frame is in these lists, and must not be left in a cycle with them.
    del tops, stacks
    script = getattr(sys.modules.get("__main__"), "__dict__", {})
    return [*(space for f in frames for space in (variables_of(f), f.f_globals)), script]


def unfinished_calls(error: BaseException | None) -> list[tuple[str, list[object]]]:
    """The values in the library's frames that an error passed through. The names of its variables
    would mean nothing to the user, so they go by the user's line that called it."""
    calls = []
    for stack in _failed_stacks(error):
        values: list[object] = []
        for frame, line in stack:
            if is_plumbing(frame.f_code.co_filename):
                values += variables_of(frame).values()
            elif values:
                calls.append((f"the unfinished call at {_place(frame, line)}", values))
                values = []
    return calls
