"""What a user is told of a plan."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from pyneedle import _core
from pyneedle.capture.footprint import Footprint


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {count}" for name, count in counts.items())


@dataclass(frozen=True, repr=False)
class PlanSummary:
    """What each replay of a plan does."""

    recorded_launches: int
    kernels: tuple[str, ...]
    """The launches that are left, in order."""
    rewrites: Mapping[str, int]
    """The changes that each rewrite made."""
    arena_bytes: int
    """0 if the plan takes its temporaries from the pool."""
    lower_bound_bytes: int
    """The most bytes of temporaries and scratch that are live at once."""
    step_bytes: int
    """What a memory budget bounds: the arena and the results."""
    recomputed: tuple[str, ...]
    """The kernels that run again, to save memory."""
    splits: tuple[int, ...]
    """For each run of kernels that takes a slice of its rows at a time, the slices."""
    extra_work: float
    """An estimate of the time that saving memory adds: 0.1 is a tenth."""
    footprint: Footprint = field(compare=False)
    """All the memory of a call: this plan's, and that of the tensors which it runs on."""

    @classmethod
    def of(cls, plan: _core.capture.Plan, footprint: Footprint) -> PlanSummary:
        facts = plan.facts
        work = facts.recorded_launches, tuple(facts.kernels), dict(facts.rewrites)
        memory = facts.arena_bytes, facts.lower_bound_bytes, facts.step_bytes
        savings = tuple(facts.recomputed), tuple(facts.splits), facts.extra_work
        return cls(*work, *memory, *savings, footprint)

    @property
    def launches(self) -> int:
        return len(self.kernels)

    def __repr__(self) -> str:
        size = _core.format_bytes
        arena = size(self.arena_bytes) if self.arena_bytes else "none"
        if 0 < self.arena_bytes < self.lower_bound_bytes:
            arena += " and the gradients' block"
        lines = [
            f"{self.launches} launches, of {self.recorded_launches} recorded",
            f"Rewrites: {_listed(self.rewrites) or 'off'}",
            f"Step memory: {size(self.step_bytes)}",
            f"Arena: {arena}, for at most {size(self.lower_bound_bytes)} live at once",
        ]
        if self.splits:
            lines.append(f"Split by rows: into {', '.join(map(str, self.splits))} slices")
        if self.recomputed:
            again = _listed(Counter(self.recomputed))
            lines.append(f"Recomputed: {again}; about {self.extra_work:.1%} more work")
        return "\n".join([*lines, str(self.footprint)])


Measure = Callable[[_core.capture.Plan], Footprint]


class Footprints:
    """A planner, and the footprint of each of its plans.

    One is measured when its plan is made, and again at the call after the plan's first, which finds
    the gradients and state that the first has left. Other calls measure nothing.
    """

    def __init__(self, planner: _core.capture.Planner) -> None:
        self.planner = planner
        self._known: dict[_core.capture.Plan, Footprint] = {}
        self._plans_seen = planner.plans_made
        self._calls_due = 0

    def note(self, measure: Measure) -> None:
        """For the plan that was used last."""
        self._measure(measure)
        self._calls_due = 2

    def note_if_new(self, measure: Measure) -> None:
        if self.planner.plans_made != self._plans_seen:
            self.note(measure)

    def note_replay(self, measure: Measure) -> None:
        if self.planner.plans_made != self._plans_seen:
            self.note(measure)
        elif self._calls_due:
            self._measure(measure)
        self._calls_due = max(self._calls_due - 1, 0)

    def _measure(self, measure: Measure) -> None:
        plans, self._plans_seen = self.planner.plans(), self.planner.plans_made
        known = {plan: self._known[plan] for plan in plans if plan in self._known}
        self._known = {**known, plans[0]: measure(plans[0])}

    def summaries(self) -> Iterator[PlanSummary]:
        """The last used comes first."""
        known = self._known
        return (PlanSummary.of(plan, known[plan]) for plan in self.planner.plans() if plan in known)
