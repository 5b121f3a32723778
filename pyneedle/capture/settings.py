"""What a step's code reaches by name: `scale`, `args.smoothing`, `nets["critic"]`, a helper.

A recording bakes these in, so a plan must not outlive them.
"""

from __future__ import annotations

import dis
import functools
import inspect
import numbers
import sysconfig
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from pyneedle.capture.guards import MISSING, Guards, Reading, unwrapped
from pyneedle.memory import origins
from pyneedle.nn.module import Module
from pyneedle.optim.optimizer import Optimizer
from pyneedle.tensor import Tensor

_ROOTS = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_FAST")
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
# The journal sees what is read of the first three.
_ENDS = (Tensor, Module, Optimizer, types.FunctionType)

_Chain = tuple[str, str, list[object]]
"""How a variable is loaded, its name, and the attributes and constant keys that follow."""


class _Path(NamedTuple):
    """Keys, indices and names of attributes. Following them runs none of the user's code."""

    root: Any
    keys: tuple[Any, ...]

    @property
    def value(self) -> Any:
        value = self.root
        try:
            if type(value) is types.CellType:
                value = value.cell_contents
            for key in self.keys:
                if isinstance(value, dict):
                    value = dict.get(value, key, MISSING)
                else:
                    value = value[key] if type(value) in (list, tuple) else vars(value)[key]
        except (LookupError, TypeError, ValueError):
            return MISSING
        return value

    def shortened(self) -> _Path | None:
        """As far as the first value that can be compared, if there is one."""
        for length in range(len(self.keys) + 1):
            path = _Path(self.root, self.keys[:length])
            if isinstance(path.value, _ENDS) or _is_plain(path.value):
                return path
            if inspect.ismodule(path.value) and not _is_users(vars(path.value).get("__file__")):
                break
        return None


def _is_plain(value: object) -> bool:
    if type(value) is tuple:
        return all(map(_is_plain, value))
    return value is None or isinstance(value, numbers.Real | str | np.bool_)


@functools.lru_cache(maxsize=1024)
def _is_users(file: str | None) -> bool:
    installed = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib"))
    return file is not None and not file.startswith(installed) and not origins.is_library(file)


def _users_function(value: object) -> types.FunctionType | None:
    fn = inspect.unwrap(value) if inspect.isfunction(value) else None
    return fn if inspect.isfunction(fn) and _is_users(fn.__code__.co_filename) else None


@functools.lru_cache(maxsize=1024)
def _chains(code: types.CodeType) -> list[_Chain]:
    found: list[_Chain] = []
    keys: list[object] = []
    previous = None
    for instruction in dis.get_instructions(code):
        name, argument = instruction.opname, instruction.argval
        is_subscript = name == "BINARY_SUBSCR" or (name, instruction.argrepr) == ("BINARY_OP", "[]")
        if name == "EXTENDED_ARG":
            continue
        if name.startswith(_ROOTS):
            keys = []
            found.append((name, argument[-1] if isinstance(argument, tuple) else argument, keys))
        elif is_subscript and previous is not None and previous.opname in _CONSTANTS:
            keys.append(previous.argval)
        elif name in _ATTRIBUTES and (previous is None or previous.opname not in _CONSTANTS):
            keys.append(argument)
        elif name not in _CONSTANTS:
            keys = []
        previous = instruction
    # Not other inner functions: one may be a host step, which reads its variables at each replay.
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType) and constant.co_name.endswith(("comp>", "expr>")):
            found += _chains(constant)
    return found


def _paths(fn: types.FunctionType, objects: list[object]) -> Iterator[_Path]:
    cells = dict(zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True))
    for load, name, keys in _chains(fn.__code__):
        if load == "LOAD_GLOBAL":
            yield _Path(fn.__globals__, (name, *keys))
        elif name in cells:
            yield _Path(cells[name], tuple(keys))
        elif keys:  # a local variable may be any of the objects
            yield from (_Path(owner, tuple(keys)) for owner in objects)


class Settings:
    """Each is read before the code that uses it runs."""

    def __init__(self) -> None:
        self.readings: dict[tuple[int, str], Reading] = {}
        self._layers: set[int] = set()

    def _follow(self, fn: Any, objects: list[object], wanted: Callable[[_Path], bool]) -> None:
        for path in filter(None, map(_Path.shortened, _paths(fn, objects))):
            key, value = (id(path.root), repr(path.keys)), path.value
            if key not in self.readings and value is not path.root and wanted(path):
                self.readings[key] = Reading(path, "value", value)
                if helper := _users_function(value):
                    self._follow(helper, objects, wanted)

    def note_step(self, fn: Any, arguments: Iterable[object]) -> None:
        fn, objects = unwrapped(fn, arguments)
        if not inspect.isfunction(fn):
            fn, objects = inspect.getattr_static(type(fn), "__call__", None), [*objects, fn]
        if inspect.isfunction(fn):
            self._follow(fn, objects, lambda _: True)

    def note_layer(self, layer: Module, is_old: Callable[[str], bool]) -> None:
        def wanted(path: _Path) -> bool:  # the journal has the layer's own attributes
            return path.root is not vars(layer) or (len(path.keys) > 1 and is_old(path.keys[0]))

        if id(layer) not in self._layers and (forward := _users_function(type(layer).forward)):
            self._layers.add(id(layer))
            self._follow(forward, [vars(layer)], wanted)

    def unchanged(self) -> list[Reading]:
        """One that the step itself changes, such as a count of calls, would never hold."""
        readings, self.readings = self.readings.values(), {}
        return [reading for reading in readings if Guards([reading]).hold()]
