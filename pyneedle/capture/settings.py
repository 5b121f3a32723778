"""The plain values that a step's own code reads: `scale`, `args.smoothing`, `config["clip"]`.

A recording bakes them in, so a plan must not outlive them.
"""

from __future__ import annotations

import dis
import inspect
import numbers
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from pyneedle.capture.guards import MISSING, Reading, unwrapped
from pyneedle.nn.module import Module
from pyneedle.optim.optimizer import Optimizer

_ROOTS = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_FAST")
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")


class _Path(NamedTuple):
    """Keys of dicts and names of attributes. Following them runs none of the user's code."""

    root: object
    keys: tuple[object, ...]

    @property
    def value(self) -> Any:
        value = self.root
        if isinstance(value, types.CellType):
            value = value.cell_contents
        for key in self.keys:
            if isinstance(value, Module | Optimizer):
                return MISSING  # the journal sees these reads
            names = value if isinstance(value, dict) else getattr(value, "__dict__", {})
            value = names.get(key, MISSING) if isinstance(names, Mapping) else MISSING
        return value


def _is_plain(value: object) -> bool:
    if type(value) is tuple:
        return all(map(_is_plain, value))
    return value is None or isinstance(value, numbers.Real | str | np.bool_)


def _chains(code: types.CodeType) -> Iterator[tuple[str, str, list[object]]]:
    """How each variable is loaded, its name, and the attributes and constant keys that follow."""
    found: list[tuple[str, str, list[object]]] = []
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
        elif name == "LOAD_ATTR" and (previous is None or previous.opname not in _CONSTANTS):
            keys.append(argument)
        elif name not in _CONSTANTS:
            keys = []
        previous = instruction
    yield from found
    # Not other inner functions: one may be a host step, which reads its variables at each replay.
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType) and constant.co_name.endswith(("comp>", "expr>")):
            yield from _chains(constant)


def read_by(fn: Any, arguments: Iterable[object]) -> list[Reading]:
    """Through `fn`'s globals and closure, its arguments and the object that it is bound to."""
    fn, objects = unwrapped(fn, arguments)
    if not inspect.isfunction(fn):
        fn, objects = inspect.getattr_static(type(fn), "__call__", None), [*objects, fn]
    if not inspect.isfunction(fn):
        return []
    cells = dict(zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True))
    paths = []
    for load, name, keys in _chains(fn.__code__):
        if load == "LOAD_GLOBAL":
            paths.append(_Path(fn.__globals__, (name, *keys)))
        elif name in cells:
            paths.append(_Path(cells[name], tuple(keys)))
        elif keys:
            paths += [_Path(owner, tuple(keys)) for owner in objects]
    distinct = {(id(path.root), repr(path.keys)): path for path in paths}.values()
    readings = [Reading(path, "value", Reading(path, "value", None).current()) for path in distinct]
    return [reading for reading in readings if _is_plain(reading.value)]
