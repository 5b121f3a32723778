"""The numbers that the runtime records, and the names and user code that they stand for."""

from __future__ import annotations

import functools
import linecache
import os
import sysconfig
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeVar

from pyneedle._core import tracing
from pyneedle.runtime.locks import fork_safe_lock

PARAMETER = "parameter"
OPTIMISER_STATE = "optimiser state"
INPUT = "input"
ACTIVATION = "activation"
GRADIENT = "gradient"
SCRATCH = "scratch"
ROLES = (PARAMETER, OPTIMISER_STATE, INPUT, ACTIVATION, GRADIENT, SCRATCH)

MODULE_STATE = "module state"
"""A module's plain tensor. It counts as a parameter, unless an op made it."""

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_LIBRARY = tuple(
    os.path.join(os.path.dirname(_PACKAGE), name, "")
    for name in ("pyneedle", "needle", "pytest_pyneedle")
)
# `pyneedle train` is a user of the library like any other.
_PROGRAMS = tuple(os.path.join(_PACKAGE, "cli", name) for name in ("train.py", "models.py"))
_LAUNCHERS = tuple(f"{os.sep}{name}{os.sep}" for name in ("_pytest", "pluggy", "IPython"))

Entry = TypeVar("Entry")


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

_names = [""]
_numbers = {"": 0}
_naming = fork_safe_lock()


def number_of(name: str) -> int:
    number = _numbers.get(name)
    if number is None:
        with _naming():
            number = _numbers.setdefault(name, len(_names))
            _names.append(name)
    return number


def name_of(number: int) -> str:
    return _names[number]


def is_library(file: str) -> bool:
    return file.startswith(_LIBRARY) and file not in _PROGRAMS


@functools.lru_cache(maxsize=1 << 14)
def user_stack(number: int) -> Stack:
    """A recorded stack, without pyneedle's frames or those of whatever started the program."""
    frames = []
    for frame in map(Frame._make, tracing.frames_of(number)):
        if frame.function == "_run_script" and is_library(frame.file):
            break
        if any(launcher in frame.file for launcher in _LAUNCHERS):
            break
        is_plumbing = frame.file.startswith("<frozen") or frame.file.endswith("/contextlib.py")
        if not is_plumbing and not is_library(frame.file):
            frames.append(frame)
    return tuple(frames)


def innermost(stack: Stack) -> Frame:
    return stack[0] if stack else NOWHERE


def nearest(modules: Mapping[str, Entry], path: str) -> Entry:
    """The entry of the innermost module that holds `path`. The root's path is ""."""
    while path not in modules:
        path = path.rpartition(".")[0]
    return modules[path]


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
