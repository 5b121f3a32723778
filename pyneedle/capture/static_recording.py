"""One recording of a static step: when it suits a call, and what the step does in Python."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pyneedle._core import Array, capture as native
from pyneedle.autograd import Node, Value
from pyneedle.autograd.value import wrap
from pyneedle.capture import trees
from pyneedle.capture.recording import CutGraph
from pyneedle.tensor import Tensor

NO_GRAPH = CutGraph("call backward() inside the step, detach() the result, or drop static=True")

Dependency = tuple[Callable[[Any, str, None], object], object, str, object]
"""`getattr` or `dict.get`, what to ask it for, and the value that a recording assumes."""


def state_of(tensor: Value) -> tuple[bool, bool]:
    """Whether backward would give it a gradient, and whether it would add to the one it has."""
    return tensor._requires_grad, tensor._has_pending_grad


def is_leaf(tensor: Value) -> bool:
    return tensor._node is None or tensor._node.op is None


def can_stand_in(tensor: Tensor) -> bool:
    """A subclass, or a tensor with a graph, is more than its values and its gradient."""
    node = tensor._node
    return type(tensor) is Tensor and (node is None or isinstance(node.op, CutGraph | None))


@dataclass(frozen=True, slots=True, eq=False)
class StaticRecording:
    """Tensors are numbered: the `inputs`, then the new ones, then the `fixed` ones."""

    key: object
    call: native.StaticCall
    buffers: frozenset[int]
    """The ids of those that it holds."""
    settings: list[Dependency]
    """The modes of modules and the settings of optimisers, as the step found them."""
    leaves: dict[Value, tuple[bool, bool]]
    """The states of tensors other than the arguments, as the step found them."""
    found: list[tuple[Value, bool]]
    """The tensors whose `.grad` the step read before it set it, and whether they had one."""
    has_graph: list[bool]
    """For each new tensor."""
    fixed: list[Any]
    modes: list[tuple[Any, bool]]
    flags: list[tuple[int, bool]]
    grads: list[tuple[int, int | None, bool]]
    """What the step sets: modes, `requires_grad`, and gradients, which backward may add to."""
    result_form: trees.Form
    result_tensors: list[int]

    def suits(self, key: object) -> bool:
        if key != self.key:
            return False
        for read, owner, name, value in self.settings:
            if (now := read(owner, name, None)) is not value and now != value:
                return False
        for leaf, state in self.leaves.copy().items():
            if state_of(leaf) != state:
                return False
        return all(had_grad == (leaf._grad is not None) for leaf, had_grad in self.found)

    def inputs(self, arguments: list[Tensor]) -> list[Tensor]:
        """The arguments, and the gradients that the step finds."""
        owners = [*arguments, *(leaf for leaf, _ in self.found)]
        return arguments + [owner._grad for owner in owners if owner._grad is not None]

    def finish(self, inputs: list[Tensor], outputs: list[Array]) -> Any:
        """After a replay, set what the step sets, and return its result."""
        tensors = inputs + [
            wrap(array, Node(array, NO_GRAPH) if has_graph else None)
            for array, has_graph in zip(outputs, self.has_graph, strict=True)
        ]
        tensors += self.fixed
        for module, training in self.modes:
            module.training = training
        for number, requires_grad in self.flags:
            tensors[number].requires_grad = requires_grad
        for number, grad, adds in self.grads:
            tensors[number]._set_grad(None if grad is None else tensors[grad], adds)
        return trees.rebuild(self.result_form, [tensors[i] for i in self.result_tensors])
