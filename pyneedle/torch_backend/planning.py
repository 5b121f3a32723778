"""A segment's recordings and plans, of which it keeps a bounded number."""

from __future__ import annotations

import contextlib
import os
import weakref
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, Literal

from pyneedle._core import capture as native
from pyneedle.capture.step import REWRITES, SPARE_WORK
from pyneedle.capture.summary import Footprints, PlanSummary
from pyneedle.errors import OutOfMemoryError
from pyneedle.memory import out_of_memory
from pyneedle.memory.trace import replays
from pyneedle.runtime import host_heap
from pyneedle.torch_backend import arenas, nodes
from pyneedle.torch_backend.options import Options
from pyneedle.torch_backend.segment import Positions, Recorded, Segment
from pyneedle.torch_backend.tensors import Layout

_alive = weakref.WeakKeyDictionary["Plans", None]()  # a set, in order


def plans() -> list[PlanSummary]:
    """Those of all compiled graphs, the oldest graph first. Of each, the last used comes first."""
    return [plan for each in list(_alive) for plan in each.footprints.summaries()]


def drop_all() -> None:
    """Dynamo forgets its graphs, but their functions' modules may go on holding them."""
    for each in list(_alive):
        each.drop()


def _planner(budget: int | None, max_plans: int) -> native.Planner:
    # Chains take seconds and tens of megabytes to compile, and made no published model faster.
    rewrites = [name for name in REWRITES if name != "chains"]
    return native.Planner(rewrites, True, budget, SPARE_WORK, max_plans, may_share_results=True)


class Plans:
    def __init__(self, segment: Segment, options: Options, is_whole: bool) -> None:
        self.segment, self.options = segment, options
        self.footprints = Footprints(_planner(options.memory_budget, options.max_plans))
        self.arena = arenas.shared(options.memory_budget)
        self._recorded: dict[Hashable, Recorded] = {}
        self._passes_run: set[str] = set()
        results = segment.tensors_out
        losses = [at for at in segment.differentiable if nodes.value_of(results[at]).ndim == 0]
        self.expected_seeds: Positions = (
            tuple(losses) if losses and is_whole else segment.differentiable
        )
        """The results that will get a gradient: a guess, and then those that last did."""
        _alive[self] = None

    @property
    def planner(self) -> native.Planner:
        return self.footprints.planner

    def note_replay(self, recorded: Recorded, arena: native.Arena | None) -> None:
        """For the traces, once a forward pass has run."""
        frame = self.segment.place.frame
        name = f"the compiled graph at {os.path.basename(frame.file)}:{frame.line}"
        arena_id, results_id = (arena.id, arena.results_id) if arena else (0, 0)
        call = recorded.call.call
        replays.note(replays.Replay(name, self.planner, call, lambda _: arena_id, results_id))

    def note_pass(self, name: Literal["forward", "backward"]) -> None:
        """The first compiles kernels, which leaves tens of megabytes free in the heap."""
        if name not in self._passes_run:
            self._passes_run.add(name)
            host_heap.release_free_pages()

    def drop(self) -> None:
        self.footprints = Footprints(_planner(self.options.memory_budget, self.options.max_plans))
        self.arena.native, self._recorded = native.Arena(), {}

    def recorded(
        self, layouts: Sequence[Layout], numbers: Sequence[Any], seeded: Positions
    ) -> Recorded:
        key = *layouts, *map(repr, numbers), seeded  # 0.0 and -0.0 are equal, and not the same
        found = self._recorded.pop(key, None) or Recorded(self.segment, layouts, numbers, seeded)
        self._recorded[key] = found
        if len(self._recorded) > self.options.max_plans:
            del self._recorded[next(iter(self._recorded))]
        return found

    @contextlib.contextmanager
    def explaining_memory(self, recorded: Recorded) -> Iterator[None]:
        try:
            yield
        except OutOfMemoryError as error:
            call = recorded.call.call
            out_of_memory.add_step(error, call, self.planner, lambda budget: _planner(budget, 1))
            raise
