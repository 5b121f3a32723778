"""Adding an embedding's rows to its table's `.grad` in place, where nothing can tell."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, cast

from pyneedle import _core
from pyneedle.autograd.node import Node
from pyneedle.autograd.rows import Rows, add_all_or_none
from pyneedle.autograd.sweep import Sweep, are_alike, earlier_gradient
from pyneedle.runtime.dtypes import is_narrow

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor


def _is_unseen(leaf: Tensor) -> bool:
    """Whether nothing but the leaf holds its `.grad`, or any view of that."""
    if leaf._grad is None or leaf._grad._requires_grad:
        return False
    # One reference is the attribute, and the other is the argument.
    counts = sys.getrefcount(leaf._grad), sys.getrefcount(leaf._grad._array)
    array = leaf._grad._array
    return counts == (2, 2) and array.is_only_view and not _core.interop.is_shared(array)


class AccumulatingSweep(Sweep):
    """Holds back the rows that are all that a table's `.grad` gains, so that no second table is
    made. They are added in place once the sweep has succeeded."""

    def __init__(self, keep_graph: bool, accumulate: bool | None) -> None:
        super().__init__(keep_graph, accumulate)
        self.held_back: dict[Node, list[Rows]] = {}
        self.room: dict[Node, int] = {}
        """How many more values a table may hold back, before a copy of it would be smaller."""

    def extensible_leaf(self, node: Node) -> Tensor | None:
        leaf = node.owner() if node.op is None and node.owner and node not in self.pending else None
        if leaf is None or not leaf._requires_grad or not _is_unseen(leaf):
            return None
        grad = earlier_gradient(leaf, self.accumulate)
        if grad is None or not are_alike(leaf, grad) or is_narrow(grad.dtype):
            return None
        is_plain = grad.is_contiguous() and (node.shape, node.dtype) == (grad.shape, grad.dtype)
        return leaf if is_plain else None

    def add_rows(self, node: Node, rows: Rows) -> None:
        leaf = self.extensible_leaf(node)
        if leaf is not None and leaf.device is rows.values.device:
            # The rows that are put back after a failure take as much again.
            self.room[node] = self.room.get(node, leaf.size) - 2 * rows.values.size
            if self.room[node] >= 0:
                self.held_back.setdefault(node, []).append(rows)
                return
        self.stop_holding(node)
        super().add_rows(node, rows)

    def stop_holding(self, node: Node) -> None:
        for rows in self.held_back.pop(node, ()):
            super().add_rows(node, rows)

    def take(self, node: Node) -> Tensor | None:
        if node in self.held_back:  # so that the terms are added in the same order either way
            self.stop_holding(node)
        return super().take(node)

    def finish(self) -> None:
        for node in [node for node in self.held_back if self.extensible_leaf(node) is None]:
            self.stop_holding(node)

    def add_held_back(self) -> None:
        leaves = {
            node: leaf
            for node in self.held_back
            if node.owner and (leaf := node.owner()) is not None
        }
        tables = {node: cast("Tensor", leaf._grad)._array for node, leaf in leaves.items()}
        for table in tables.values():
            _core.await_checks(table.device)
        add_all_or_none([(tables[node], rows) for node in tables for rows in self.held_back[node]])
        for leaf in leaves.values():
            leaf.grad = leaf._grad  # which is now of the leaf's present values
