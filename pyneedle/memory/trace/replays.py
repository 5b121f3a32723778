"""Tells running traces of each replay of a plan. A trace reads a plan once, and then counts."""

from __future__ import annotations

import collections
import dataclasses
import weakref
from collections.abc import Callable, Hashable
from typing import NamedTuple

from pyneedle._core import Device, capture
from pyneedle.memory.trace import arenas, plans
from pyneedle.memory.trace.file import Result
from pyneedle.runtime.locks import fork_safe_lock

MAX_PLANS = 32


class Replay(NamedTuple):
    name: str
    planner: capture.Planner
    """It has just used the plan."""
    call: capture.Call
    arena_id: Callable[[Device], int]
    results_id: int = 0
    """Of the block that the gradients share with temporaries."""


listeners: list[Callable[[Replay], None]] = []
step_listeners: list[Callable[[], None]] = []
_lock = fork_safe_lock()


def note(replay: Replay) -> None:
    for listener in tuple(listeners):
        listener(replay)


def note_step() -> None:
    for listener in tuple(step_listeners):
        listener()


@dataclasses.dataclass(eq=False)
class _Seen:
    step: plans.PlannedStep
    arena: arenas.Layout
    gradients: arenas.Layout
    replays: int = 0


class Tally:
    """Keeps the largest plans that ran on one device, and the layouts of their blocks."""

    def __init__(self, device: Device, max_events: int) -> None:
        self._device = device
        self._by_plan = weakref.WeakKeyDictionary[capture.Plan, _Seen]()
        self._kept: dict[Hashable, _Seen] = {}
        self._replays = 0
        self._arenas: dict[int, arenas.Layout] = {}
        self._gradients = collections.deque[tuple[int, arenas.Layout]](maxlen=max_events)

    def add(self, replay: Replay) -> None:
        plan = replay.planner.plans()[0]
        if not plan.is_on(self._device):
            return
        with _lock():
            seen = self._by_plan.get(plan) or self._read(plan, replay)
            seen.replays += 1
            self._replays += 1
            if seen.arena.bytes and (block := replay.arena_id(self._device)):
                earlier = self._arenas.get(block, seen.arena)
                self._arenas[block] = max(earlier, seen.arena, key=lambda layout: layout.bytes)
            if replay.results_id:
                self._gradients.append((replay.results_id, seen.gradients))

    def _read(self, plan: capture.Plan, replay: Replay) -> _Seen:
        step = plans.read(plan, replay.call, replay.name, replay.planner.budget)
        # A plan that was dropped and made again is the same plan to the user.
        contents = tuple(step.sites), step.blocks.tobytes(), step.launches.tobytes()
        new = _Seen(step, arenas.arena_at_fullest(step), arenas.gradients_at_end(step))
        seen = self._kept.setdefault((step.name, step.budget_bytes, *contents), new)
        if len(self._kept) > MAX_PLANS:
            del self._kept[min(self._kept, key=lambda key: self._kept[key].step.step_bytes)]
        self._by_plan[plan] = seen
        return seen

    def added_to(self, result: Result) -> Result:
        with _lock():
            steps = [dataclasses.replace(s.step, replays=s.replays) for s in self._kept.values()]
            others = self._replays - sum(step.replays for step in steps)
            layouts = dict(self._arenas), dict(self._gradients)
        steps.sort(key=lambda step: -step.step_bytes)
        result = dataclasses.replace(result, plans=steps, other_replays=others)
        return arenas.opened(result, *layouts)
