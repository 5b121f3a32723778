"""Reads from a function's bytecode what it names: `scale`, `args.smoothing`, `nets["critic"]`."""

from __future__ import annotations

import collections
import contextlib
import dis
import functools
import inspect
import numbers
import sysconfig
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from pyneedle.capture.guards import MISSING
from pyneedle.memory.trace import origins
from pyneedle.nn.module import Module
from pyneedle.optim.optimizer import Optimizer
from pyneedle.tensor import Tensor

_ROOTS = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_FAST")
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
# The journal sees what is read of the first three.
_ENDS = (Tensor, Module, Optimizer, types.FunctionType)
# The descriptors of slots and of a named tuple's fields.
_FIELDS = (types.MemberDescriptorType, type(vars(collections.namedtuple("Pair", "a b"))["a"]))

_Chain = tuple[str, str, list[object]]
"""How a variable is loaded, its name, and the attributes and constant keys that follow."""


def inherited(owner: object, name: str) -> Any:
    """What `owner` has from its class: a constant, a field or a function of the user's."""
    for kind in owner.__mro__ if isinstance(owner, type) else type(owner).__mro__:
        if (found := vars(kind).get(name, MISSING)) is not MISSING:
            break
    if type(found) in _FIELDS:
        with contextlib.suppress(AttributeError, TypeError):
            return found.__get__(owner)
    if type(found) in (staticmethod, classmethod):
        found = found.__func__
    return found if users_function(found) or not hasattr(type(found), "__get__") else MISSING


def _attribute(owner: object, name: str) -> Any:
    try:
        return vars(owner)[name]
    except (KeyError, TypeError):
        return inherited(owner, name)


class Path(NamedTuple):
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
                    value = value[key] if type(value) in (list, tuple) else _attribute(value, key)
        except (LookupError, TypeError, ValueError):
            return MISSING
        return value

    def owner(self) -> Path | None:
        """The path of the object whose attribute this is, if it is one."""
        parent = Path(self.root, self.keys[:-1])
        is_table = isinstance(parent.value, dict | list | types.ModuleType)
        return parent if self.keys and not is_table else None

    def shortened(self) -> Path | None:
        """As far as the first value that can be compared, if there is one."""
        for length in range(len(self.keys) + 1):
            path = Path(self.root, self.keys[:length])
            if isinstance(path.value, _ENDS) or is_plain(path.value):
                return path
            if inspect.ismodule(path.value) and not _is_users(vars(path.value).get("__file__")):
                break
        return None


def is_plain(value: object) -> bool:
    if type(value) is tuple:
        return all(map(is_plain, value))
    return value is None or isinstance(value, numbers.Real | str | np.bool_)


@functools.lru_cache(maxsize=1024)
def _is_users(file: str | None) -> bool:
    installed = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib"))
    return file is not None and not file.startswith(installed) and not origins.is_library(file)


def users_function(value: object) -> types.FunctionType | None:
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


def paths_in(fn: types.FunctionType, objects: list[Path]) -> Iterator[Path]:
    cells = dict(zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True))
    positional = fn.__code__.co_varnames[: fn.__code__.co_argcount]
    defaults = dict(zip(reversed(positional), reversed(fn.__defaults__ or ()), strict=False))
    defaults |= fn.__kwdefaults__ or {}
    for load, name, keys in _chains(fn.__code__):
        if load == "LOAD_GLOBAL":
            yield Path(fn.__globals__, (name, *keys))
        elif name in cells:
            yield Path(cells[name], tuple(keys))
        elif keys:  # a local variable may be its default, or any of the objects
            if name in defaults:
                yield Path(defaults[name], tuple(keys))
            yield from (Path(owner.root, (*owner.keys, *keys)) for owner in objects)
