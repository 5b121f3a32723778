"""`grad`: the gradients of chosen tensors, as values."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from pyneedle import _core
from pyneedle.autograd import engine, history, labels, modes, scopes
from pyneedle.autograd.aliases import Place
from pyneedle.autograd.node import Node, node_of
from pyneedle.autograd.sweep import Sweep
from pyneedle.autograd.value import Value, describe
from pyneedle.runtime.habits import habits

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor


def _nodes_above(targets: set[Node], roots: Iterable[Node]) -> set[Node]:
    """The nodes through which a gradient can pass on its way from the roots to a target."""
    oldest = min(target.serial for target in targets)
    waiting: list[Node | None] = list(roots)
    reached = set()
    while waiting:
        node = waiting.pop()
        if node is not None and node.serial > oldest and node not in reached:
            reached.add(node)
            waiting += node.parents
    above, wanted = set(), set(targets)
    for node in sorted(reached, key=lambda node: node.serial):
        # A freed node has forgotten its parents. It may hide a target, so its visit must raise.
        is_opaque = node.op is not None and not node.parents
        if is_opaque or not wanted.isdisjoint(node.parents):
            above.add(node)
            wanted.add(node)
    return above


class _PartialSweep(Sweep):
    """Works out only what leads to the targets, and sets no `.grad`."""

    def __init__(
        self, targets: dict[Node, Place | None], roots: Iterable[Node], keep_graph: bool
    ) -> None:
        """A target with a place is a write, of whose buffer that part is wanted."""
        super().__init__(keep_graph, accumulate=False)
        self.targets, self.above = targets, _nodes_above(set(targets), roots)
        self.wanted = self.above.union(targets)
        self.found: dict[Node, Tensor] = {}

    def leaf_behind(self, node: Node) -> Node | None:
        return None if node in self.targets else super().leaf_behind(node)

    def arrive(self, node: Node, grad: Tensor) -> bool:
        if node in self.targets:
            place = self.targets[node]
            self.found[node] = grad if place is None else history.gradient_at(place, grad)
        return node in self.above

    def release(self, node: Node) -> None:
        """The parents stay, so that a later call can tell whether it needs this node."""
        node.saved = node.extra = None


def _target(tensor: Tensor) -> tuple[Node, Place | None]:
    write = history.last_write_to_base(tensor)
    return (node_of(tensor), None) if write is None else (write, Place.of(tensor._array))


def gradients_of(
    seeded: Iterable[tuple[Tensor, Tensor]], inputs: Sequence[Tensor], keep_graph: bool
) -> list[Tensor | None]:
    """For outputs with their gradients, those of `inputs`; None for one that is not reached.

    They are differentiable if gradients are enabled, and may share memory.
    """
    targets = list(map(_target, inputs))
    roots = [(node_of(output), seed) for output, seed in seeded if output._requires_grad]
    sweep = _PartialSweep(dict(targets), (root for root, _ in roots), keep_graph)
    found = {**sweep.run(roots), **sweep.found}
    return [found.get(target) for target, _ in targets]


def _listed(name: str, values: object) -> list[Tensor]:
    items = values if isinstance(values, Iterable) and not isinstance(values, Value) else [values]
    tensors = []
    for position, item in enumerate(items):
        if not isinstance(item, Value.tensor_type):
            raise TypeError(f"{name} must be a Tensor or several, not {describe(item)}")
        if not item.requires_grad:
            raise RuntimeError(
                f"{name}[{position}] does not require a gradient: it is a constant, or was made "
                "from constants or inside no_grad()"
            )
        tensors.append(item)
    if not tensors:
        raise ValueError(f"grad() needs at least one tensor in {name}")
    return tensors


def _seeds(outputs: list[Tensor], given: object) -> list[Tensor | None]:
    if given is None:
        return [None] * len(outputs)
    seeds: list[Any] = list(given) if isinstance(given, Sequence) else [given]
    if len(seeds) != len(outputs):
        raise ValueError(f"{len(outputs)} outputs need as many grad_outputs, not {len(seeds)}")
    for position, (output, seed) in enumerate(zip(outputs, seeds, strict=True)):
        if not isinstance(seed, Value.tensor_type | None):
            raise TypeError(f"grad_outputs must be Tensors or None, not {describe(seed)}")
        if seed is not None and seed.shape != output.shape:
            raise ValueError(
                f"grad_outputs[{position}] has shape {seed.shape}, but its output {output.shape}"
            )
    return seeds


def _grad(
    outputs: list[Tensor], seeds: list[Tensor | None], inputs: list[Tensor], keep_graph: bool
) -> list[Tensor | None]:
    filled = list(map(engine.seed_for, outputs, seeds))
    results = gradients_of(zip(outputs, filled, strict=True), inputs, keep_graph)
    reached = {x: result for x, result in zip(inputs, results, strict=True) if result is not None}
    if not modes.thread.grad_enabled:
        reached = dict(engine.unshare(list(reached.items()), filled))
    for device in {tensor.device for tensor in (*outputs, *reached.values())}:
        _core.await_checks(device)
    return [reached.get(x) for x in inputs]


def grad(
    outputs: Tensor | Iterable[Tensor],
    inputs: Tensor | Iterable[Tensor],
    grad_outputs: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    allow_unused: bool = False,
) -> tuple[Tensor | None, ...]:
    """For each of `inputs`, the gradient of the sum of `outputs`. No `.grad` changes.

    An input may be any tensor in the graph. `grad_outputs` weigh the outputs, and default to ones.
    `create_graph` makes the results differentiable, and `retain_graph` defaults to it. With
    `allow_unused`, an input that the outputs do not depend on gets None.
    """
    if isinstance(grad_outputs, bool):
        raise TypeError(
            f"grad()'s third argument is grad_outputs: pass create_graph={grad_outputs} by name"
        )
    roots, targets = _listed("outputs", outputs), _listed("inputs", inputs)
    seeds = _seeds(roots, grad_outputs)
    keep_graph = habits.kept_graphs or bool(create_graph if retain_graph is None else retain_graph)
    with modes.set_grad_enabled(bool(create_graph) or habits.kept_graphs):
        results = scopes.in_role(labels.GRADIENT, _grad, roots, seeds, targets, keep_graph)
    if scopes.active and not create_graph:  # or else the step's backward pass is still to come
        scopes.after_backward()
    for position, result in enumerate(results):
        if result is None and not allow_unused:
            raise RuntimeError(
                f"the outputs do not depend on inputs[{position}]: pass allow_unused=True to get "
                "None for it"
            )
    return tuple(results)
