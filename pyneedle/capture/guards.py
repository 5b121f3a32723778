"""The Python values that a plan was recorded with, and a quick test that they still hold."""

from __future__ import annotations

import contextlib
import dis
import functools
import inspect
import itertools
import numbers
import operator
import types
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

MISSING = object()


class Reading(NamedTuple):
    owner: object
    name: str
    value: Any

    def current(self) -> Any:
        try:
            return getattr(self.owner, self.name, MISSING)
        except ValueError:  # a deleted variable of a closure
            return MISSING


def _same(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if type(a) is tuple:
        return len(a) == len(b) and all(map(_same, a, b))
    if isinstance(a, float | np.floating):
        return repr(a) == repr(b)  # tells -0.0 from 0.0, and NaN equals itself
    return isinstance(a, numbers.Real | str) and bool(a == b)


def members(value: object) -> Collection[Any]:
    """A live view of what a list or a dict holds."""
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, list) else ()


def _containers(values: Iterable[object]) -> list[Collection[Any]]:
    """The members of each list and dict among `values`, however deep, and a dict's keys."""
    found, seen, waiting = [], set(), list(values)
    for value in waiting:  # grows as it goes
        if isinstance(value, list | dict | tuple) and id(value) not in seen:
            seen.add(id(value))
            if isinstance(value, tuple):
                waiting += value
            else:
                found.append(members(value))
                waiting += found[-1]
            if isinstance(value, dict):
                found.append(value.keys())
    return found


class Guards:
    """It runs before every replay, so its loops are all inside builtins."""

    def __init__(self, readings: Collection[Reading]) -> None:
        self._owners = [reading.owner for reading in readings]
        self._names = [reading.name for reading in readings]
        values = [reading.value for reading in readings]
        self._containers = _containers(values)
        self._lengths = list(map(len, self._containers))
        self._values = [*values, *itertools.chain(*self._containers)]

    def hold(self) -> bool:
        try:
            values = [*map(getattr, self._owners, self._names), *itertools.chain(*self._containers)]
        except (AttributeError, ValueError):
            return False
        if list(map(len, self._containers)) != self._lengths:
            return False
        return all(map(operator.is_, values, self._values)) or all(map(_same, values, self._values))


class _Globals:
    """A function's globals, as attributes."""

    def __init__(self, names: dict[str, Any]) -> None:
        self.__dict__ = names


def _global_names(code: types.CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "STORE_GLOBAL"):
            yield instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _global_names(constant)


def unwrapped(fn: Any, objects: Iterable[object]) -> tuple[Any, list[object]]:
    """The callable under `fn`'s wrappers, and `objects` with all that they bind to it."""
    objects = list(objects)
    while True:
        fn = inspect.unwrap(fn, stop=inspect.ismethod)
        if isinstance(fn, functools.partial):
            objects += [*fn.args, *fn.keywords.values()]
            fn = fn.func
        elif inspect.ismethod(fn):
            objects.append(fn.__self__)
            fn = fn.__func__
        else:
            return fn, objects


def variables(fn: Any, objects: Iterable[object]) -> list[Reading]:
    """The closure and the globals that `fn` itself names, and the attributes of `objects` and of
    the object that `fn` is bound to."""
    fn, objects = unwrapped(fn, objects)
    places: list[tuple[object, str]] = []
    if inspect.isfunction(fn):
        namespace = _Globals(fn.__globals__)
        places += [(namespace, name) for name in dict.fromkeys(_global_names(fn.__code__))]
        places += [(cell, "cell_contents") for cell in fn.__closure__ or ()]
    else:
        objects.append(fn)
    for owner in objects:
        with contextlib.suppress(TypeError):
            places += [(owner, name) for name in vars(owner) if not inspect.isclass(owner)]
    return [Reading(*place, Reading(*place, None).current()) for place in places]
