"""One call of a segment: its forward pass, and its backward pass when PyTorch asks for that."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import torch

from pyneedle._core import capture as native, interop
from pyneedle.memory.trace import replays
from pyneedle.runtime.locks import fork_safe_lock
from pyneedle.torch_backend import footprint, tensors
from pyneedle.torch_backend.kept import Kept, KeptArguments
from pyneedle.torch_backend.planning import Plans
from pyneedle.torch_backend.segment import Positions, Recorded
from pyneedle.torch_backend.tensors import Layout

Gradients = Sequence[torch.Tensor | None]

_Result = TypeVar("_Result")

_lock = fork_safe_lock()
_NO_STATE = torch.zeros(2, dtype=torch.int64, device="cpu")
_NO_ARGUMENTS = KeptArguments((), ())


class SharedMemory(Exception):
    """A segment writes to an argument that lies in the same memory as another."""


def _on_device(queue: Callable[[], _Result]) -> _Result:
    """Kernels use PyTorch's memory without owning it, so this waits for them, whatever happens."""
    results = []

    def run() -> None:
        try:
            results.append(queue())
        finally:
            tensors.device().synchronize()

    interop.with_openmp_asleep(torch.get_num_threads(), run)
    return results.pop()


def _random_state() -> torch.Tensor:
    """Its seed comes from PyTorch's generator, so `torch.manual_seed` decides every draw."""
    state = _NO_STATE.clone()
    state[0].random_()
    return state


def _are_finite(gradients: Iterable[torch.Tensor]) -> bool:
    return all(each.sum(dtype=torch.float64).isfinite() for each in gradients)


class Passes:
    def __init__(
        self, plans: Plans, inputs: Sequence[torch.Tensor], numbers: Sequence[Any]
    ) -> None:
        self._plans, self._numbers = plans, numbers
        self._layouts = list(map(Layout.of, inputs))
        self._wanted = [at for at, layout in enumerate(self._layouts) if layout.requires_grad]
        self.awaited = set(plans.segment.differentiable if self._wanted else ())
        """The results through which backward may still come."""
        self.replay: native.PausedReplay | None = None
        self._arguments = _NO_ARGUMENTS
        self._results: list[Kept] = []
        """Those that backward reads."""
        self._handed_out: list[weakref.ref[torch.Tensor]] = []
        with _lock():
            self._recorded = self._record(plans.expected_seeds if self.awaited else ())

    def _record(self, seeded: Positions) -> Recorded:
        return self._plans.recorded(self._layouts, self._numbers, seeded)

    def forward(self, inputs: Sequence[torch.Tensor]) -> list[Any]:
        recorded = self._recorded
        arguments = [*inputs, _random_state() if recorded.draws_numbers else _NO_STATE]
        if self.awaited:
            self._arguments = KeptArguments(arguments, [*recorded.written, len(inputs)])
        replay, results = self._start(arguments)
        torch.autograd.graph.increment_version([inputs[at] for at in recorded.written])
        if not self.awaited:
            replays.note_step()
            return [*results, *recorded.numbers_out]
        # Under a budget, backward may read any argument to make an activation again.
        has_budget = self._plans.options.memory_budget is not None
        self._arguments.keep(arguments, () if has_budget else set(replay.needed_arguments()))
        with torch.enable_grad():
            wanted = [inputs[at] for at in self._wanted]
            results = _Node.apply(self, results, *wanted)  # type: ignore[no-untyped-call]
        self._handed_out = list(map(weakref.ref, results))
        return [*results, *recorded.numbers_out]

    def _start(
        self, arguments: Sequence[torch.Tensor]
    ) -> tuple[native.PausedReplay, list[torch.Tensor]]:
        plans, recorded = self._plans, self._recorded
        arrays = list(map(tensors.borrowed, arguments, recorded.stand_ins))
        with _lock(), plans.explaining_memory(recorded):
            self.replay, self._results, arena = None, [], plans.arena.claim(self)
            self.replay = replay = native.PausedReplay(recorded.call, plans.planner, arena)
            plans.footprints.note_if_new(
                lambda plan: footprint.of_segment(recorded, arguments[:-1], plan)
            )
            outputs = _on_device(lambda: replay.start(arrays, len(plans.segment.tensors_out)))
            if outputs is None:
                raise SharedMemory
            plans.note_pass("forward")
            if replays.listeners:
                plans.note_replay(recorded, arena)
        results = list(map(tensors.lent, outputs))
        self._results = [Kept(results[at]) for at in replay.needed_outputs()]
        return replay, results

    def backward(self, gradients: Gradients) -> Gradients:
        if torch.is_grad_enabled():
            raise NotImplementedError(
                "a function that pyneedle's back end compiled has no second derivative: call it "
                "uncompiled where backward has create_graph=True"
            )
        seeds = {at: each for at, each in enumerate(gradients) if each is not None}
        if not seeds:
            return [None] * len(self._wanted)
        if not self.awaited.issuperset(seeds):
            raise RuntimeError(
                "Trying to backward through the graph a second time: a compiled graph has freed "
                "what it saved. Pass retain_graph=True the first time."
            )
        self._refuse_to_show_a_part(tuple(seeds))
        with _lock():
            found = self._gradients(seeds)
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            self.awaited &= self._plans.segment.independent_of(tuple(seeds))
        if not self.awaited:
            self._arguments, self.replay = _NO_ARGUMENTS, None
        replays.note_step()
        return [found.get(at) for at in self._wanted]

    def _refuse_to_show_a_part(self, seeded: Positions) -> None:
        """Autograd sees only the part of a result's gradient that comes from outside the graph."""
        for at in self._plans.segment.feeding(seeded):
            result = self._handed_out[at]()
            if result is not None and (result.retains_grad or result._backward_hooks):
                raise NotImplementedError(
                    f"a compiled graph both returns and uses a tensor of shape "
                    f"{tuple(result.shape)}, so retain_grad() or a hook on it would miss a part of "
                    "its gradient. Compile the code before it and the code after it apart."
                )

    def _gradients(self, seeds: dict[int, torch.Tensor]) -> dict[int, torch.Tensor]:
        """From the paused replay if that will do. Else the forward pass runs again, with the same
        random numbers, and changes no state twice."""
        self._plans.expected_seeds = seeded = tuple(seeds)
        if (replay := self._resumable()) is not None and seeded == self._recorded.seeded:
            return self._resume(replay, seeds)
        exact = self._record(seeded)
        if replay is not None and set(seeded) < set(self._recorded.seeded):
            # Zeros can stand for the gradients that did not come, unless they meet an infinity.
            found = self._resume(replay, seeds)
            found = {at: found[at] for at in exact.reached}
            if _are_finite(found.values()):
                return found
            del found
        self._recorded = exact
        return self._resume(self._start(self._arguments.as_at_first())[0], seeds)

    def _resumable(self) -> native.PausedReplay | None:
        replay, count = self.replay, len(self._arguments)
        if replay is None or not replay.can_resume or any(x.is_changed for x in self._results):
            return None
        is_stale = any(
            self._arguments.is_changed(at) for at in replay.needed_arguments() if at < count
        )
        return None if is_stale else replay

    def _resume(
        self, replay: native.PausedReplay, seeds: dict[int, torch.Tensor]
    ) -> dict[int, torch.Tensor]:
        recorded, first_seed = self._recorded, len(self._arguments)
        needed = replay.needed_arguments()
        stand_ins = [recorded.stand_ins[at] for at in needed]
        arguments = [
            self._arguments[at]
            if at < first_seed
            else tensors.laid_out_as(seeds.get(recorded.seeded[at - first_seed]), stand_in)
            for at, stand_in in zip(needed, stand_ins, strict=True)
        ]
        arrays = list(map(tensors.borrowed, arguments, stand_ins))
        with self._plans.explaining_memory(recorded):
            outputs = _on_device(lambda: replay.resume(arrays))
        self._plans.note_pass("backward")
        self._results = []
        return dict(zip(recorded.reached, map(tensors.lent, outputs), strict=True))


class _Node(torch.autograd.Function):
    """Puts results that have been computed into PyTorch's graph."""

    @staticmethod
    def forward(
        ctx: Any, passes: Passes, results: list[torch.Tensor], *_inputs: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        ctx.passes = passes
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(
            *[x for at, x in enumerate(results) if at not in passes.awaited]
        )
        return tuple(results)

    @staticmethod
    # A compiled function may call backward(), and Dynamo would then trace ours.
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        return None, None, *ctx.passes.backward(gradients)
