"""The backward sweep."""

from __future__ import annotations

import heapq
from collections.abc import Callable
from typing import TYPE_CHECKING

from pyneedle.autograd import modes
from pyneedle.autograd.node import Node, node_of
from pyneedle.autograd.op import AccumulatingOp, Gradients
from pyneedle.autograd.value import wrap

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

gradient_hooks: tuple[Callable[[dict[Tensor, Tensor], bool, bool], None], ...] = ()
"""Each is given the new gradients by leaf, `accumulate` and `create_graph`, before any `.grad` is
set. It may change the dict and, without `create_graph`, write to the gradients."""


class Sweep:
    """Visits nodes from the youngest to the oldest, without recursion."""

    def __init__(self, keep_graph: bool, accumulate: bool) -> None:
        self.keep_graph = keep_graph
        self.accumulate = accumulate
        self.pending: dict[Node, Tensor | None] = {}
        self.waiting: list[tuple[int, Node]] = []

    def take(self, node: Node) -> Tensor | None:
        """Remove and return what has been gathered for `node`."""
        if node in self.pending:
            so_far = self.pending[node]
        elif node.op is not None:
            heapq.heappush(self.waiting, (-node.serial, node))
            so_far = None
        else:
            leaf = node.owner() if self.accumulate and node.owner else None
            so_far = None if leaf is None else leaf.grad
        self.pending[node] = None
        return so_far

    def add(self, node: Node, grad: Tensor) -> None:
        grad = node.fit(grad)
        so_far = self.take(node)
        self.pending[node] = grad if so_far is None else so_far + grad

    def gradients(self, node: Node, grad: Tensor) -> Gradients:
        op = node.op
        assert op is not None
        if node.saved is None and hasattr(node, "refill"):
            node.refill(node)
        if node.saved is None:
            raise RuntimeError(
                f"backward() has already passed through this {type(op).__name__} and freed what "
                "it saved. Pass retain_graph=True the first time, or detach() values that are "
                "carried over from an earlier step."
            )
        if isinstance(op, AccumulatingOp):
            so_far = [None if parent is None else self.take(parent) for parent in node.parents]
            return op.gradient_onto(grad, node, so_far)
        return op.gradient(grad, node)

    def visit(self, node: Node) -> None:
        grad = self.pending.pop(node)
        if grad is None:
            return
        if node.owner is not None and (tensor := node.owner()) is not None:
            tensor.grad = grad
        parents, gradients = node.parents, self.gradients(node, grad)
        del grad
        # A node that holds no memory may serve again: a reshape made once, outside the loop.
        if not self.keep_graph and (node.saved or node.extra is not None):
            node.release()
        for parent, gradient in zip(parents, gradients, strict=False):
            if parent is not None and gradient is not None:
                self.add(parent, gradient)

    def run(self, root: Node, seed: Tensor) -> list[tuple[Tensor, Tensor]]:
        """The leaves that are still alive, with their gradients."""
        self.add(root, seed)
        while self.waiting:
            self.visit(heapq.heappop(self.waiting)[1])
        return [
            (leaf, grad)
            for node, grad in self.pending.items()
            if grad is not None and node.owner and (leaf := node.owner()) is not None
        ]


def _unshare(results: list[tuple[Tensor, Tensor]], seed: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Give each gradient a whole buffer of its own, in its leaf's memory order.

    So writing to one changes no other, and an optimiser's step needs no copy.
    """
    taken = {seed._array.buffer_id}
    unshared = []
    for leaf, grad in results:
        array = grad._array
        is_whole = array.size * array.dtype.itemsize == array.buffer_bytes
        # A leaf may have been given another shape or device since the forward pass.
        like = leaf._array if (leaf.shape, leaf.device) == (array.shape, array.device) else array
        if array.buffer_id in taken or not is_whole or array.order != like.order:
            grad = wrap(like.empty_like(array.dtype))
            grad._array.assign(array)
        taken.add(array.buffer_id)
        unshared.append((leaf, grad))
    return unshared


def backward(
    root: Tensor, seed: Tensor, *, create_graph: bool, retain_graph: bool, accumulate: bool
) -> None:
    """Set `.grad` on the leaves below `root`: on all of them, or on none if something fails."""
    create_graph = create_graph or modes.course
    with modes.recording(create_graph):
        results = Sweep(create_graph or retain_graph, accumulate).run(node_of(root), seed)
        if not create_graph:
            results = _unshare(results, seed)
        for hook in gradient_hooks:
            gradients = dict(results)
            hook(gradients, accumulate, create_graph)
            results = list(gradients.items())
    for leaf, grad in results:
        leaf.grad = grad
