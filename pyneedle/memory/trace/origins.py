"""Where a block came from: its role, and the user's frames of the stack that was recorded."""

from __future__ import annotations

import functools
import linecache
import os
import sys
import sysconfig
from collections.abc import Iterable
from typing import NamedTuple

from pyneedle._core import tracing
from pyneedle.autograd.labels import function_roles

PARAMETER = "parameter"
OPTIMISER_STATE = "optimiser state"
INPUT = "input"
ACTIVATION = "activation"
GRADIENT = "gradient"
SCRATCH = "scratch"
ROLES = (PARAMETER, OPTIMISER_STATE, INPUT, ACTIVATION, GRADIENT, SCRATCH)

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_LIBRARY = tuple(
    os.path.join(os.path.dirname(_PACKAGE), name, "")
    for name in ("pyneedle", "needle", "pytest_pyneedle")
)
# `pyneedle train` is a user of the library like any other.
_PROGRAMS = tuple(os.path.join(_PACKAGE, "cli", name) for name in ("train.py", "models.py"))
_LAUNCHERS = tuple(f"{os.sep}{name}{os.sep}" for name in ("_pytest", "pluggy", "IPython"))


class Frame(NamedTuple):
    file: str
    line: int
    function: str

    def __str__(self) -> str:
        return f"{short_path(self.file)}:{self.line}" if self.file else "(no line known)"

    @property
    def source(self) -> str:
        return linecache.getline(self.file, self.line).strip()


Stack = tuple[Frame, ...]
"""Innermost first."""

NOWHERE = Frame("", 0, "")


def is_library(file: str) -> bool:
    return file.startswith(_LIBRARY) and file not in _PROGRAMS


def is_plumbing(file: str) -> bool:
    """Ours, Python's, or PyTorch's, through which a compiled function calls us."""
    torch = getattr(sys.modules.get("torch"), "__path__", ())
    prefixes = ("<frozen", "<eval_with_key>", *(os.path.join(folder, "") for folder in torch))
    return is_library(file) or file.startswith(prefixes) or file.endswith("/contextlib.py")


def starts_script(frame: Frame) -> bool:
    """This frame, and those outside it, are the command `pyneedle trace` itself."""
    return frame.function == "_run_script" and is_library(frame.file)


@functools.lru_cache(maxsize=1 << 14)
def user_stack(number: int) -> Stack:
    """A recorded stack, without the plumbing's frames or those of whatever started the program."""
    frames = []
    for frame in map(Frame._make, tracing.frames_of(number)):
        if starts_script(frame) or any(launcher in frame.file for launcher in _LAUNCHERS):
            break
        if not is_plumbing(frame.file):
            frames.append(frame)
    return tuple(frames)


def role_by_function(number: int) -> int:
    """The role that a function on a recorded stack gives, as a hand-written `step` does; or 0."""
    roles = (function_roles.get((file, name)) for file, _, name in tracing.frames_of(number))
    return next(filter(None, roles), 0)


def innermost(stack: Stack) -> Frame:
    return stack[0] if stack else NOWHERE


def short_path(file: str) -> str:
    """Relative to the working directory, if it lies below it."""
    try:
        return file.removeprefix(os.path.join(os.getcwd(), ""))
    except OSError:
        return file


def users_frame(innermost_first: Iterable[Frame]) -> Frame:
    """Passes over installed packages too, such as NumPy, unless there is nothing else."""
    frames = [frame for frame in innermost_first if not is_library(frame.file)]
    installed = (*(sysconfig.get_path(name) for name in ("stdlib", "purelib")), "<frozen")
    own = [frame for frame in frames if not frame.file.startswith(installed)]
    return innermost(tuple(own or frames))
