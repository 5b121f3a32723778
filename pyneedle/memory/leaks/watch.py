"""When to look for growth while a program runs, and for how long to believe what was seen."""

from __future__ import annotations

from collections.abc import Callable

from pyneedle.autograd import scopes
from pyneedle.memory.leaks.verdicts import Sighting
from pyneedle.memory.trace.findings import Finding

_FIRST_LOOK = 4
# A look scans the heap. After this many at loops, a loop must be twice as long to get one.
_LOOKS_PER_DOUBLING = 16
_STEPS = -1  # no stack's number


class Watch:
    """Looks after steps 4, 8, 16 and so on, and at those repetitions of a line within one step."""

    def __init__(self, look: Callable[[bool], list[Sighting]]) -> None:
        self._look = look
        self._steps = self._loop_looks = 0
        self._runs: dict[int, int] = {}
        # By stack: the steps and looks so far when its count of runs last doubled.
        self._doubled_at: dict[int, int] = {}
        # By the stack that prompted the look, or _STEPS. Each has the nodes that it awaits.
        self._seen: dict[int, list[tuple[Sighting, frozenset[int]]]] = {}

    def on_step(self) -> None:
        self._steps += 1
        # What a loop made before a step was set-up, unless it is a graph that holds memory.
        for stack in [*self._seen]:
            if stack != _STEPS:
                seen = self._seen.pop(stack, [])
                if graphs := [entry for entry in seen if entry[0].keeps_graph_bytes]:
                    self._seen[stack] = graphs
        if self._steps >= _FIRST_LOOK and self._steps.bit_count() == 1:
            self._remember(_STEPS, self._look(False))

    def on_run(self, stack: int) -> None:
        runs = self._runs[stack] = self._runs.get(stack, 0) + 1
        if runs & (runs - 1):
            return
        self._seen.pop(stack, None)
        # A step means that steps cover this line, and a look that another line of its loop does.
        is_covered = self._doubled_at.get(stack) != self._steps + self._loop_looks
        if not is_covered and runs >= _FIRST_LOOK << (self._loop_looks // _LOOKS_PER_DOUBLING):
            self._loop_looks += 1
            self._remember(stack, self._look(True))
        self._doubled_at[stack] = self._steps + self._loop_looks

    def _await_backward(self, serials: frozenset[int]) -> frozenset[int]:
        """Note these nodes as unvisited, unless they span a backward pass. Returns those noted."""
        if min(serials, default=-1) <= scopes.last_backward:
            return frozenset()
        scopes.unvisited.update(serials)
        return serials

    def _remember(self, prompt: int, sightings: list[Sighting]) -> None:
        self._seen.pop(prompt, None)
        self._seen[prompt] = [(seen, self._await_backward(seen.serials)) for seen in sightings]

    def restart(self) -> None:
        """The steps so far were wrong guesses."""
        self._seen.clear()
        self._steps = 0

    def findings(self) -> list[Finding]:
        """The latest for each line. A graph that backward went on to use was a forward pass."""
        latest = {
            (sighting.finding.file, sighting.finding.line, sighting.finding.holder): sighting
            for seen in [*self._seen.values()]
            for sighting, awaited in seen
            if awaited <= scopes.unvisited
        }
        return [sighting.finding for sighting in latest.values()]
