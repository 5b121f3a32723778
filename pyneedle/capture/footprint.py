"""All the memory that a step has while it runs, by what it is for."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Container, Iterable

from pyneedle._core import Array, capture as native, format_bytes
from pyneedle.autograd import Value
from pyneedle.capture import trees
from pyneedle.capture.static_recording import StaticRecording
from pyneedle.memory.leaks import owners
from pyneedle.nn.parts import Parameter
from pyneedle.optim.optimizer import Optimizer
from pyneedle.runtime.rollback import Rollback
from pyneedle.tensor import Tensor

_BLOCK_ALIGNMENT = 256


@dataclasses.dataclass(frozen=True)
class Footprint:
    """Each buffer counts once and whole, as `live_bytes` counts it."""

    weight_bytes: int
    """Trained and frozen weights, buffers, and any other tensor that the step finds by itself."""
    state_bytes: int | None
    """That of the optimisers which step inside it. None for PyTorch's, which it cannot see."""
    argument_bytes: int
    gradient_bytes: int
    """Those outside the arena: the gradients that the step finds, and those that it leaves."""
    arena_bytes: int
    """Temporaries and scratch. Without an arena, the most that they take from the pool."""
    result_bytes: int
    """What the step leaves, other than gradients and state."""
    gradient_bytes_in_arena: int
    """Those that the step makes, gives to an optimiser and drops. `arena_bytes` covers them."""

    def _parts(self) -> dict[str, int | None]:
        return {
            "weights and buffers": self.weight_bytes,
            "optimiser state": self.state_bytes,
            "arguments": self.argument_bytes,
            "gradients": self.gradient_bytes,
            "arena": self.arena_bytes,
            "other results": self.result_bytes,
        }

    @property
    def total_bytes(self) -> int:
        return sum(filter(None, self._parts().values()))

    def __str__(self) -> str:
        remarks = {"optimiser state": ", which PyTorch keeps"} if self.state_bytes is None else {}
        if self.gradient_bytes_in_arena:
            inside = format_bytes(self.gradient_bytes_in_arena)
            remarks["gradients"] = f", and {inside} that pass through the arena"
        elif self.gradient_bytes:
            remarks["gradients"] = ", outside the arena"
        sizes = {k: "unknown" if v is None else format_bytes(v) for k, v in self._parts().items()}
        rows = [f"{size:>12}  {name}{remarks.get(name, '')}" for name, size in sizes.items()]
        return "\n".join([f"Footprint: {format_bytes(self.total_bytes)}", *rows])


class Changes(Rollback):
    """Also learns which optimisers step."""

    optimisers: tuple[Optimizer, ...] = ()

    def before_step(self, optimizer: Optimizer) -> None:
        self.optimisers += (optimizer,)


def temporary_bytes(facts: native.PlanFacts, result_bytes: int) -> int:
    placed = facts.step_bytes - result_bytes
    return placed if facts.arena_bytes else min(placed, facts.lower_bound_bytes)


def _by_id(arrays: Iterable[Array | None]) -> dict[int, int]:
    return {
        array.buffer_id: array.buffer_bytes + -array.buffer_bytes % _BLOCK_ALIGNMENT
        for array in arrays
        if array is not None
    }


def _arrays(tensors: Iterable[Value | None]) -> list[Array]:
    return [tensor._array for tensor in tensors if tensor is not None]


def _measure(
    plan: native.Plan,
    call: native.Call,
    arguments: list[Tensor],
    optimisers: list[Optimizer],
    old_gradients: list[Array],
    new_gradients: Container[int],
    old_weights: Iterable[Array] = (),
    old_state: Iterable[Array | None] = (),
) -> Footprint:
    """The `old_` arrays are live throughout, though the call may have let go of them."""
    results = call.results()
    weights = owners.weights([*optimisers, *(x for x in arguments if isinstance(x, Parameter))])
    state = [array for each in optimisers for array in owners.arrays_in(each)]
    trained = _by_id([*_arrays(weights), *old_weights])
    claims = [  # a buffer belongs to the first that has it
        ("weights", {key: size for key, size in trained.items() if key not in results}),
        ("gradients", _by_id(old_gradients)),
        ("gradients", {key: size for key, size in results.items() if key in new_gradients}),
        ("results", {key: size for key, size in trained.items() if key in results}),
        ("state", _by_id([*state, *old_state])),
        ("results", results),
        ("arguments", _by_id(_arrays(arguments))),
        ("weights", call.inputs()),
    ]
    totals, counted = collections.Counter[str](), set[int]()
    for name, buffers in claims:
        totals[name] += sum(size for key, size in buffers.items() if key not in counted)
        counted.update(buffers)
    return Footprint(
        weight_bytes=totals["weights"],
        state_bytes=totals["state"],
        argument_bytes=totals["arguments"],
        gradient_bytes=totals["gradients"],
        arena_bytes=temporary_bytes(plan.facts, sum(results.values())),
        result_bytes=totals["results"],
        gradient_bytes_in_arena=call.temporary_gradient_bytes(),
    )


def of_call(call: native.Call, given: object, changes: Changes, plan: native.Plan) -> Footprint:
    """Before `changes` are undone. They hold what the call has replaced, until it has run."""
    arguments = [each for each in trees.tensors_in(given) if not each._array.is_pending]
    touched = [(t, was) for was in changes.tensors.values() if (t := was.tensor()) is not None]
    noted = [each for each in changes.objects() if isinstance(each.owner, Optimizer)]
    optimisers = [*changes.optimisers, *(o.owner for o in noted if isinstance(o.owner, Optimizer))]
    idle = [each for each in owners.weights(optimisers) if id(each) not in changes.tensors]
    return _measure(
        plan,
        call,
        arguments,
        optimisers,
        old_gradients=_arrays([*(was.grad for _, was in touched), *(t._grad for t in idle)]),
        new_gradients=_by_id(_arrays(tensor._grad for tensor, _ in touched)),
        old_weights=[was.array for tensor, was in touched if was.array is not tensor._array],
        old_state=[array for each in noted for array in owners.arrays_in(each.copies)],
    )


def of_static_call(
    recorded: StaticRecording, given: object, input_count: int, plan: native.Plan
) -> Footprint:
    """Before the recording has set the call's gradients."""
    arguments = trees.tensors_in(given)
    depended_on = {id(owner): owner for _, owner, _, _ in recorded.settings}.values()
    optimisers = [owner for owner in depended_on if isinstance(owner, Optimizer)]
    outputs = range(input_count, input_count + len(recorded.has_graph))
    left = [grad for _, grad, _ in recorded.grads if grad is not None and grad in outputs]
    holders = [*arguments, *recorded.leaves.copy(), *owners.weights(optimisers)]
    return _measure(
        plan,
        recorded.call.call,
        arguments,
        optimisers,
        old_gradients=_arrays(tensor._grad for tensor in holders),
        new_gradients={recorded.call.output_id(number - input_count) for number in left},
    )
