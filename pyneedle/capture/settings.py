"""The values that a step's code reaches by name, also through its helpers and its layers.

A recording bakes these in, so a plan must not outlive them.
"""

from __future__ import annotations

import collections
import inspect
import weakref
from collections.abc import Callable, Iterable
from types import FunctionType
from typing import Any

from pyneedle.capture.guards import MISSING, Guards, Reading, unwrapped
from pyneedle.capture.paths import Path, paths_in, users_function
from pyneedle.nn.module import Module

_Key = tuple[int, str]


class Settings:
    """Each is read before the code that uses it runs."""

    def __init__(self) -> None:
        self._readings: dict[_Key, Reading] = {}
        self._named_by: dict[FunctionType, dict[_Key, None]] = collections.defaultdict(dict)
        self._followed: set[tuple[FunctionType, int]] = set()
        self._starts: list[FunctionType] = []
        self._host_steps: set[FunctionType] = set()
        self._mentions = collections.Counter[FunctionType]()
        self._defaults: dict[_Key, tuple[weakref.ref[Any], object]] = {}

    def _follow(
        self, start: FunctionType, objects: list[Path], wanted: Callable[[Path], bool]
    ) -> None:
        self._starts.append(start)
        waiting = [(start, objects)]
        for fn, known in waiting:  # grows as it goes
            for path in filter(None, map(Path.shortened, paths_in(fn, known))):
                key, value = (id(path.root), repr(path.keys)), path.value
                if value is path.root or not wanted(path):
                    continue
                self._readings.setdefault(key, Reading(path, "value", value))
                self._named_by[fn][key] = None
                if helper := users_function(value):
                    self._mentions[helper] += 1
                    owner = path.owner()
                    if self._is_new(helper, owner and owner.value):
                        waiting.append((helper, known if owner is None else [*known, owner]))

    def _is_new(self, fn: FunctionType, owner: object) -> bool:
        is_new = (fn, id(owner)) not in self._followed
        self._followed.add((fn, id(owner)))
        return is_new

    def note_step(self, fn: Any, arguments: Iterable[object]) -> None:
        fn, objects = unwrapped(fn, arguments)
        if not inspect.isfunction(fn):
            fn, objects = inspect.getattr_static(type(fn), "__call__", None), [*objects, fn]
        if inspect.isfunction(fn):
            self._follow(fn, [Path(owner, ()) for owner in objects], lambda _: True)

    def note_method(
        self, layer: Module, method: FunctionType, is_old: Callable[[str], bool]
    ) -> None:
        def wanted(path: Path) -> bool:  # the journal has the layer's own attributes
            return path.root is not vars(layer) or (len(path.keys) > 1 and is_old(path.keys[0]))

        if self._is_new(method, layer):
            self._follow(method, [Path(vars(layer), ())], wanted)

    def note_default(self, owner: object, name: str, value: object) -> None:
        """A class's constant, or MISSING. The step may have made `owner`, so it is held weakly."""
        noted = self._defaults.get((id(owner), name))
        if noted is None or noted[0]() is not owner:
            self._defaults[id(owner), name] = weakref.ref(owner), value

    def note_host_step(self, fn: object) -> None:
        """It reads its variables anew at each replay, so they may change."""
        if inspect.isfunction(fn := unwrapped(fn, ())[0]):
            self._host_steps.add(fn)

    def _baked_in(self) -> list[Reading]:
        readings: dict[_Key, Reading] = {}
        waiting = list(self._starts)
        # A host step that is named in a second place may be called there.
        seen = {fn for fn in self._host_steps if self._mentions[fn] < 2}
        for fn in waiting:  # grows as it goes
            if fn not in seen:
                seen.add(fn)
                named = {key: self._readings[key] for key in self._named_by[fn]}
                readings |= named
                waiting += filter(None, (users_function(each.value) for each in named.values()))
        return list(readings.values())

    def take_unchanged(self) -> list[Reading]:
        """One that the step itself changes, such as a count of calls, would never hold."""
        readings = self._baked_in()
        for (_, name), (reference, value) in self._defaults.items():
            if (owner := reference()) is not None:
                absence = Reading(Path(owner, (name,)), "value", MISSING)
                readings.append(absence if value is MISSING else Reading(owner, name, value))
        self._readings.clear()
        return [reading for reading in readings if Guards([reading]).hold()]
