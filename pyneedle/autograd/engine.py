"""The backward sweep."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from pyneedle import _core
from pyneedle.autograd import labels, modes, recomputation, scopes
from pyneedle.autograd.node import Node, node_of
from pyneedle.autograd.op import AccumulatingOp, Gradients
from pyneedle.autograd.value import Value, wrap
from pyneedle.runtime import rollback
from pyneedle.runtime.dtypes import computed_in, is_narrow
from pyneedle.runtime.habits import habits

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

gradient_hooks: tuple[Callable[[dict[Tensor, Tensor], bool | None, bool], None], ...] = ()
"""Each is given the new gradients by leaf, `accumulate` and `create_graph`, before any `.grad` is
set. It may change the dict and, without `create_graph`, write to the gradients."""


# A tensor's gradients are summed in runs of this many, so that a very long loop's do not drift.
_RUN = 512
# So many 16-bit gradients, as of q, k and v, are added as their kernels store them. A longer sum
# goes on in float32.
_NARROW_RUN = 3


def earlier_gradient(leaf: Tensor, accumulate: bool | None) -> Tensor | None:
    """What a backward pass adds to. By default, a gradient that no update has used up."""
    return leaf.grad if (leaf._has_pending_grad if accumulate is None else accumulate) else None


class Sweep:
    """Visits nodes from the youngest to the oldest, without recursion."""

    wanted: set[Node] | None = None
    """The nodes that get gradients, if not all do."""

    def __init__(self, keep_graph: bool, accumulate: bool | None) -> None:
        self.keep_graph = keep_graph
        self.accumulate = accumulate
        self.rollback = rollback.thread.current
        self.pending: dict[Node, Tensor | None] = {}
        self.waiting: list[tuple[int, Node]] = []
        self.terms: dict[Node, int] = {}
        self.finished_runs: dict[Node, Tensor] = {}

    def take(self, node: Node) -> Tensor | None:
        """Remove and return what has been gathered for `node`."""
        if node in self.pending:
            so_far = self.pending[node]
            if isinstance(so_far, Value):  # and not the slots of an op with several results
                self.terms[node] = terms = self.terms.get(node, 0) + 1
                if terms % _RUN == 0 or (terms >= _NARROW_RUN and is_narrow(node.dtype)):
                    self.finish_run(node, so_far)
                    so_far = None
        elif node.op is not None:
            heapq.heappush(self.waiting, (-node.serial, node))
            so_far = None
        else:
            leaf = node.owner() if node.owner else None
            so_far = None if leaf is None else earlier_gradient(leaf, self.accumulate)
        self.pending[node] = None
        return so_far

    def finish_run(self, node: Node, run: Tensor) -> None:
        earlier = self.finished_runs.get(node)
        total = run.astype(computed_in(run.dtype)) if earlier is None else earlier + run
        self.finished_runs[node] = total

    def whole(self, node: Node, last_run: Tensor) -> Tensor:
        earlier = self.finished_runs.pop(node, None)
        return last_run if earlier is None else node.fit(earlier + last_run)

    def add(self, node: Node, grad: Tensor) -> None:
        if isinstance(grad, Value):
            grad = node.fit(grad)
        # An accumulating op has taken it already.
        so_far = None if self.pending.get(node, grad) is None else self.take(node)
        self.pending[node] = grad if so_far is None else so_far + grad

    def gradients(self, node: Node, grad: Tensor, parents: Iterable[Node | None]) -> Gradients:
        op = node.op
        assert op is not None
        if node.saved is None and hasattr(node, "dropped"):
            recomputation.refill(node)
        if node.saved is None:
            raise RuntimeError(
                f"backward() has already passed through this {type(op).__name__} and freed "
                "what it saved. Pass retain_graph=True the first time, or detach() values that are "
                "carried over from an earlier step."
            )
        if isinstance(op, AccumulatingOp):
            so_far = [None if parent is None else self.take(parent) for parent in parents]
            return op.gradient_onto(grad, node, so_far)
        return op.gradient(grad, node)

    def arrive(self, node: Node, grad: Tensor) -> bool:
        """Hears of the whole gradient of an op's result. Returns whether to pass it on."""
        if node.owner is not None and (tensor := node.owner()) is not None:
            tensor._grad = grad
        return True

    def release(self, node: Node) -> None:
        node.release()

    def visit(self, node: Node) -> None:
        grad = self.pending.pop(node)
        if grad is None:
            return
        if self.terms.pop(node, 0) >= _NARROW_RUN:
            grad = self.whole(node, grad)
        if not self.arrive(node, grad):
            return
        if self.rollback is not None and node.serial < self.rollback.first_serial:
            self.rollback.then.append(node.restorer())
        parents = node.parents
        if self.wanted is not None:
            parents = tuple([parent if parent in self.wanted else None for parent in parents])
        gradients = self.gradients(node, grad, parents)
        del grad
        # A node that holds no memory may serve again: a reshape made once, outside the loop.
        if not self.keep_graph and (node.saved or node.extra is not None):
            self.release(node)
        for parent, gradient in zip(parents, gradients, strict=False):
            if parent is not None and gradient is not None:
                self.add(parent, gradient)

    def run(self, seeds: Iterable[tuple[Node, Tensor]]) -> dict[Node, Tensor]:
        """The gradients of the leaves' nodes."""
        thread = modes.thread
        outer = thread.wanted, thread.autocast
        thread.casts.clear()
        try:
            # Each op knows the precision that its forward pass had.
            thread.wanted, thread.autocast = self.wanted, {}
            for root, seed in seeds:
                self.add(root, seed)
            while self.waiting:
                node = heapq.heappop(self.waiting)[1]
                if scopes.active:
                    scopes.visit(node)
                self.visit(node)
        finally:
            thread.wanted, thread.autocast = outer
        if scopes.active:
            scopes.visit(None)
        return {
            node: self.whole(node, grad) for node, grad in self.pending.items() if grad is not None
        }


def seed_for(root: Tensor, seed: Tensor | None) -> Tensor:
    """The gradient that a sweep starts from: by default, ones."""
    if seed is None:
        return wrap(_core.full(root.device, (), root.dtype, 1).broadcast_to(root.shape))
    return seed.to(root.device)


def _of_trainable_leaves(gradients: dict[Node, Tensor]) -> list[tuple[Tensor, Tensor]]:
    """Those of the leaves that are still alive, and have not been frozen."""
    return [
        (leaf, grad)
        for node, grad in gradients.items()
        if node.owner and (leaf := node.owner()) is not None and leaf._requires_grad
    ]


def unshare(
    results: list[tuple[Tensor, Tensor]], seeds: Iterable[Tensor]
) -> list[tuple[Tensor, Tensor]]:
    """Give each gradient a whole buffer of its own, in its leaf's memory order.

    So writing to one changes no other, and an optimiser's step needs no copy.
    """
    taken = {seed._array.buffer_id for seed in seeds}
    unshared = []
    for leaf, grad in results:
        array = grad._array
        if (buffer := array.buffer_id) in taken or not array.fills_buffer_like(leaf._array):
            # A leaf may have been given another shape or device since the forward pass.
            is_alike = (leaf.shape, leaf.device) == (array.shape, array.device)
            grad = wrap((leaf._array if is_alike else array).empty_like(array.dtype))
            grad._array.assign(array)
        taken.add(buffer)
        unshared.append((leaf, grad))
    return unshared


def backward(
    root: Tensor,
    seed: Tensor | None,
    *,
    create_graph: bool,
    retain_graph: bool,
    accumulate: bool | None,
) -> None:
    """Set `.grad` on the leaves below `root`: on all of them, or on none if something fails."""
    scopes.in_role(labels.GRADIENT, _backward, root, seed, create_graph, retain_graph, accumulate)
    if scopes.active:
        scopes.after_backward()


def _backward(
    root: Tensor,
    seed: Tensor | None,
    create_graph: bool,
    retain_graph: bool,
    accumulate: bool | None,
) -> None:
    seed = seed_for(root, seed)
    create_graph = create_graph or habits.kept_graphs
    if accumulate is None and habits.overwritten_gradients:
        accumulate = False
    with modes.set_grad_enabled(create_graph):
        seeds = [(node_of(root), seed)]
        results = _of_trainable_leaves(Sweep(create_graph or retain_graph, accumulate).run(seeds))
        if not create_graph:
            results = unshare(results, [seed])
        # A bad label must raise before any optimiser, a hand-written one too, sees its gradient.
        for device in {root.device, *(grad.device for _, grad in results)}:
            _core.await_checks(device)
        for hook in gradient_hooks:
            gradients = dict(results)
            hook(gradients, accumulate, create_graph)
            results = list(gradients.items())
    for leaf, grad in results:
        leaf.grad = grad
