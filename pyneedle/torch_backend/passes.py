"""One call of a segment: its forward pass, and its backward pass when PyTorch asks for that."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

from pyneedle._core import capture as native, interop
from pyneedle.memory.trace import arenas as traced_arenas
from pyneedle.runtime.locks import fork_safe_lock
from pyneedle.torch_backend import tensors
from pyneedle.torch_backend.planning import Plans
from pyneedle.torch_backend.segment import Positions, Recorded
from pyneedle.torch_backend.tensors import Layout

Gradients = Sequence[torch.Tensor | None]

_Result = TypeVar("_Result")

_lock = fork_safe_lock()
_NO_STATE = torch.zeros(2, dtype=torch.int64, device="cpu")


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


class _Kept:
    """A tensor that backward may read. It has no history, so it makes no reference cycle."""

    __slots__ = ("tensor", "version")

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor.detach()
        self.version = None if tensor.is_inference() else tensor._version

    @property
    def is_changed(self) -> bool:
        return self.version is not None and self.tensor._version != self.version


def _require_unchanged(kept: Sequence[_Kept]) -> None:
    for each in kept:
        if each.is_changed:
            raise RuntimeError(
                "one of the variables needed for gradient computation has been modified by an "
                "inplace operation: a compiled graph's argument or result of shape "
                f"{tuple(each.tensor.shape)}. Call backward() before that write, or write to a "
                "clone()."
            )


class Passes:
    def __init__(
        self, plans: Plans, inputs: Sequence[torch.Tensor], numbers: Sequence[Any]
    ) -> None:
        native.refuse_if_forked()  # a thread that this process lacks may hold the lock
        self._plans, self._numbers = plans, numbers
        self._layouts = list(map(Layout.of, inputs))
        self._wanted = [at for at, layout in enumerate(self._layouts) if layout.requires_grad]
        self._awaited = set(plans.segment.differentiable if self._wanted else ())
        """The results through which backward may still come."""
        self.replay: native.PausedReplay | None = None
        with _lock():
            self._recorded = self._record(plans.expected if self._awaited else ())

    def _record(self, seeded: Positions) -> Recorded:
        return self._plans.recorded(self._layouts, self._numbers, seeded)

    def forward(self, inputs: Sequence[torch.Tensor]) -> list[Any]:
        recorded = self._recorded
        arguments = [*inputs, _random_state() if recorded.draws_numbers else _NO_STATE]
        written = [*recorded.written, len(inputs)]
        if self._awaited:
            self._before_writes = {at: arguments[at].detach().clone() for at in written}
        try:
            results = self._start(arguments)
        finally:
            torch.autograd.graph.increment_version([inputs[at] for at in recorded.written])
        if self._awaited:
            self._arguments = list(map(_Kept, arguments))
            with torch.enable_grad():
                wanted = [inputs[at] for at in self._wanted]
                results = _Node.apply(self, results, *wanted)  # type: ignore[no-untyped-call]
        else:
            traced_arenas.note_step()
        return [*results, *recorded.numbers_out]

    def _start(self, arguments: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        plans, recorded = self._plans, self._recorded
        arrays = list(map(tensors.borrowed, arguments, recorded.stand_ins))
        with _lock(), plans.explaining_memory(recorded):
            self.replay, arena = None, plans.arena.claim(self)
            self.replay = replay = native.PausedReplay(recorded.call, plans.planner, arena)
            outputs = _on_device(lambda: replay.start(arrays, len(plans.segment.tensors_out)))
            if outputs is None:
                raise SharedMemory
            if traced_arenas.listeners and arena is not None:
                traced_arenas.note_contents({tensors.device(): arena.id}.get, replay.at_peak())
        results = list(map(tensors.lent, outputs))
        self._results = [_Kept(results[at]) for at in replay.needed_outputs()]
        return results

    def _start_again(self, seeded: Positions) -> None:
        """Repeats the forward pass, with the same random numbers, and changes no state twice."""
        arguments = [
            self._before_writes[at].clone() if at in self._before_writes else each.tensor
            for at, each in enumerate(self._arguments)
        ]
        with _lock():
            self._recorded = self._record(seeded)
        self._start(arguments)
        for at in self._before_writes:
            self._arguments[at] = _Kept(arguments[at])

    def _make_ready_for(self, seeded: Positions) -> None:
        can_resume = self.replay is not None and self.replay.can_resume
        if can_resume and seeded == self._recorded.seeded:
            return
        self._plans.expected = seeded
        read = [each for at, each in enumerate(self._arguments) if at not in self._before_writes]
        is_fewer = can_resume and set(seeded) < set(self._recorded.seeded)
        if is_fewer and any(each.is_changed for each in read):
            return  # zeros can stand for the gradients that did not come
        _require_unchanged(read)
        self._start_again(seeded)

    def backward(self, gradients: Gradients) -> Gradients:
        if torch.is_grad_enabled():
            raise NotImplementedError(
                "a function that pyneedle's back end compiled has no second derivative: call it "
                "uncompiled where backward has create_graph=True"
            )
        seeds = {at: each for at, each in enumerate(gradients) if each is not None}
        if not self._awaited.issuperset(seeds):
            raise RuntimeError(
                "Trying to backward through the graph a second time: a compiled graph has freed "
                "what it saved. Pass retain_graph=True the first time."
            )
        found: dict[int, torch.Tensor] = {}
        if seeds:
            with _lock():
                self._make_ready_for(tuple(seeds))
                found = self._resume(seeds)
            traced_arenas.note_step()
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            self._awaited -= seeds.keys()
        if not self._awaited:
            self._arguments, self._before_writes, self.replay = [], {}, None
        return [found.get(at) for at in self._wanted]

    def _resume(self, seeds: dict[int, torch.Tensor]) -> dict[int, torch.Tensor]:
        replay, recorded, first_seed = self.replay, self._recorded, len(self._arguments)
        assert replay is not None
        needed = replay.needed_arguments()
        kept = [self._arguments[at] for at in needed if at < first_seed]
        _require_unchanged([*kept, *self._results])
        arguments = [each.tensor for each in kept]
        for at in needed[len(kept) :]:
            seed = seeds.get(recorded.seeded[at - first_seed])
            arguments.append(tensors.laid_out_as(seed, recorded.stand_ins[at]))
        arrays = list(map(tensors.borrowed, arguments, [recorded.stand_ins[at] for at in needed]))
        with self._plans.explaining_memory(recorded):
            outputs = _on_device(lambda: replay.resume(arrays))
        self._results = []
        return dict(zip(recorded.reached, map(tensors.lent, outputs), strict=True))

    def non_differentiable(self, results: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        return [each for at, each in enumerate(results) if at not in self._awaited]


class _Node(torch.autograd.Function):
    """Puts results that have been computed into PyTorch's graph."""

    @staticmethod
    def forward(
        ctx: Any, passes: Passes, results: list[torch.Tensor], *_inputs: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        ctx.passes = passes
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(*passes.non_differentiable(results))
        return tuple(results)

    @staticmethod
    # A compiled function may call backward(), and Dynamo would then trace ours.
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        return None, None, *ctx.passes.backward(gradients)
