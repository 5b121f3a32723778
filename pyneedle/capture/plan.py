"""One recording of a step: when it applies, and how a call of it becomes a replay."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pyneedle import _core
from pyneedle._core import Array
from pyneedle.autograd.value import wrap
from pyneedle.capture import trees, upstream
from pyneedle.capture.guards import Guards
from pyneedle.memory.trace import arenas
from pyneedle.nn.module import Module
from pyneedle.tensor import Tensor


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
    extra_work: float
    """An estimate of the time that saving memory adds: 0.1 is a tenth."""

    @classmethod
    def of(cls, native: _core.capture.Plan) -> PlanSummary:
        work = native.recorded_launches, tuple(native.kernels), dict(native.rewrites)
        memory = native.arena_bytes, native.lower_bound_bytes, native.step_bytes
        return cls(*work, *memory, tuple(native.recomputed), native.extra_work)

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
        if self.recomputed:
            again = _listed(Counter(self.recomputed))
            lines.append(f"Recomputed: {again}; about {self.extra_work:.1%} more work")
        return "\n".join(lines)


@dataclass
class Effects:
    """What a call does in Python. Numbers count the arguments, the state, and then the results."""

    returned: trees.Form
    returned_tensors: list[int]
    grads: list[tuple[int, int | None]]
    pending: set[int]
    """Those of `grads` whose tensor the step has not written since."""
    requires_grad: list[tuple[int, bool]]
    modes: list[tuple[Module, bool]]


@dataclass(eq=False)
class Plan:
    native: _core.capture.Plan
    summary: PlanSummary
    key: object
    argument_count: int
    pinned: dict[int, Tensor]
    """The arguments that were recorded as themselves, so that no other tensor will do."""
    state: list[Tensor]
    """The other tensors that the step uses. They may be rebound between calls."""
    guards: Guards
    with_grad: list[int]
    without_grad: list[int]
    """The tensors whose `.grad` the step reads, by whether they had one."""
    had_pending_grad: dict[int, bool]
    """For each leaf that backward reached, whether there was a gradient to add to."""
    effects: Effects
    layout: arenas.Layout

    @functools.cached_property
    def _state_numbers(self) -> dict[Tensor, int]:
        return {tensor: self.argument_count + i for i, tensor in enumerate(self.state)}

    def met_twice(self, arguments: list[Tensor]) -> set[int]:
        """The arguments that are also the step's state, where that matters: a gradient goes to one
        certain tensor, and not to its memory."""
        numbers = self._state_numbers
        twice = {i: numbers[tensor] for i, tensor in enumerate(arguments) if tensor in numbers}
        if not twice:
            return set()
        written = [number for number, _ in (*self.effects.grads, *self.effects.requires_grad)]
        touched = {*self.with_grad, *self.without_grad, *written}
        return {i for i in twice if arguments[i].requires_grad or touched & {i, twice[i]}}

    def inputs(self, key: object, arguments: list[Tensor]) -> list[Array] | None:
        """The arrays for a replay, unless something in Python rules this plan out."""
        if key != self.key or not self.guards.hold() or self.met_twice(arguments):
            return None
        if any(arguments[position] is not tensor for position, tensor in self.pinned.items()):
            return None
        tensors = arguments + self.state
        arrays = [tensor._array for tensor in tensors]
        for position, was_pending in self.had_pending_grad.items():
            if tensors[position]._has_pending_grad != was_pending:
                return None
        for position in self.with_grad:
            grad = tensors[position].grad
            if grad is None:
                return None
            arrays.append(grad._array)
        return None if any(tensors[i].grad is not None for i in self.without_grad) else arrays

    def replay(
        self, arguments: list[Tensor], inputs: list[Array], arena: _core.capture.Arena
    ) -> tuple[Any] | None:
        """The step's result, or None if the inputs' layouts rule this plan out."""
        effects, tensors = self.effects, arguments + self.state
        derived = [
            position
            for position, grad in effects.grads
            if position < len(arguments) and grad is not None and not tensors[position].is_leaf()
        ]
        if derived:
            upstream.refuse_shared_leaves([tensors[position] for position in derived], tensors)
        results = self.native.replay(inputs, arena)
        if results is None:
            return None
        for listener in arenas.listeners:
            listener(arena.block_id, self.layout)
        tensors += map(wrap, results)
        for module, training in effects.modes:
            module.training = training
        for position, requires_grad in effects.requires_grad:
            tensors[position].requires_grad = requires_grad
        for position, grad in effects.grads:
            gradient = None if grad is None else tensors[grad]
            tensors[position]._set_grad(gradient, position in effects.pending)
        if derived:
            is_default = derived[0] in self.had_pending_grad
            accumulate = None if is_default else derived[0] in self.without_grad
            upstream.pass_on([tensors[position] for position in derived], accumulate)
        return (trees.rebuild(effects.returned, [tensors[i] for i in effects.returned_tensors]),)
