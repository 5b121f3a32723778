"""The backward sweep: it visits a graph's nodes, and gathers the gradient of each."""

from __future__ import annotations

import heapq
from collections.abc import Iterable
from typing import TYPE_CHECKING, cast

from pyneedle import _core
from pyneedle._core import Opcode, elementwise
from pyneedle.autograd import modes, recomputation, scopes
from pyneedle.autograd.node import Node
from pyneedle.autograd.op import AccumulatingOp, Gradients, Op, PickingOp
from pyneedle.autograd.rows import Rows
from pyneedle.autograd.value import Value, wrap
from pyneedle.runtime import rollback
from pyneedle.runtime.dtypes import computed_in, is_narrow

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor


# A tensor's gradients are summed in runs of this many, so that a very long loop's do not drift.
_RUN = 512
# So many 16-bit gradients, as of q, k and v, are added as their kernels store them. A longer sum
# goes on in float32.
_NARROW_RUN = 3


def earlier_gradient(leaf: Tensor, accumulate: bool | None) -> Tensor | None:
    """What a backward pass adds to. By default, a gradient that no update has used up."""
    return leaf.grad if (leaf._has_pending_grad if accumulate is None else accumulate) else None


def are_alike(a: Tensor, b: Tensor) -> bool:
    return (a.shape, a.dtype, a.device) == (b.shape, b.dtype, b.device)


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
        self.builds_graph = modes.thread.grad_enabled
        self.own: set[Node] = set()
        """Nothing else can see the gradients gathered for these, so they may be written to."""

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

    def leaf_behind(self, node: Node) -> Node | None:
        """A leaf and its transposes gather one gradient between them, which is the leaf's."""
        return None if self.builds_graph else node.leaf_behind()

    def take_for_op(self, node: Node) -> Tensor | None:
        """`take`, for an op that adds to it and hands the sum to `add`."""
        if (leaf := self.leaf_behind(node)) is None:
            return self.take(node)
        assert node.op is not None
        so_far = self.take(leaf)
        return None if so_far is None else node.op(so_far.broadcast_to(leaf.shape))

    def add(self, node: Node, grad: Tensor, is_own: bool = False) -> None:
        if isinstance(grad, Value):
            grad = node.fit(grad)
        if (op := node.op) is not None and op._reorders_axes and (leaf := self.leaf_behind(node)):
            node, grad = leaf, cast("Tensor", op.gradient(grad, node)[0])
        # An accumulating op has taken it already.
        so_far = None if self.pending.get(node, grad) is None else self.take(node)
        if so_far is not None:
            grad = self.sum(node, so_far, grad, is_own) if node.op is None else so_far + grad
        self.pending[node] = grad
        if is_own or so_far is not None:
            self.own.add(node)
        else:
            self.own.discard(node)

    def sum(self, leaf: Node, so_far: Tensor, grad: Tensor, is_own: bool) -> Tensor:
        """In the memory of one of the two, if that is free. A plan does better by itself."""
        result = so_far if leaf in self.own else grad if is_own else None
        is_eager = not (self.builds_graph or _core.capture.is_recording())
        if result is None or not (is_eager and are_alike(so_far, grad)):
            return so_far + grad
        elementwise(Opcode.add, (so_far._array, grad._array), result._array)
        return result

    def add_rows(self, node: Node, rows: Rows) -> None:
        is_own, so_far = (self.leaf_behind(node) or node) in self.own, self.take_for_op(node)
        form = node.shape, node.dtype, rows.values.device
        if so_far is not None and (so_far.shape, so_far.dtype, so_far.device) == form:
            table, so_far = so_far._array if is_own else so_far._array.copy(node.dtype), None
        else:
            table = rows.zeros(node.shape, node.dtype)
        rows.add_to(table)
        self.add(node, wrap(table) if so_far is None else so_far + wrap(table), is_own=True)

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
            so_far = [None if parent is None else self.take_for_op(parent) for parent in parents]
            return op.gradient_onto(grad, node, so_far)
        if isinstance(op, PickingOp) and not self.builds_graph:
            if node.needs(0):
                self.add_rows(cast("Node", node.parents[0]), op.gradient_rows(grad, node))
            return ()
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
        self.own.discard(node)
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
        is_own = cast("Op", node.op)._makes_gradients
        for parent, gradient in zip(parents, gradients, strict=False):
            if parent is not None and gradient is not None:
                self.add(parent, gradient, is_own)

    def finish(self) -> None:
        """Called when every node has been visited."""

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
            self.finish()
        finally:
            thread.wanted, thread.autocast = outer
        if scopes.active:
            scopes.visit(None)
        return {
            node: self.whole(node, grad) for node, grad in self.pending.items() if grad is not None
        }
