"""What a user is told of a plan."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from pyneedle import _core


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

    @classmethod
    def of(cls, facts: _core.capture.PlanFacts) -> PlanSummary:
        work = facts.recorded_launches, tuple(facts.kernels), dict(facts.rewrites)
        memory = facts.arena_bytes, facts.lower_bound_bytes, facts.step_bytes
        return cls(*work, *memory, tuple(facts.recomputed), tuple(facts.splits), facts.extra_work)

    @property
    def launches(self) -> int:
        return len(self.kernels)

    def __repr__(self) -> str:
        size = _core.format_bytes
        arena = size(self.arena_bytes) if self.arena_bytes else "none"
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
        return "\n".join(lines)
