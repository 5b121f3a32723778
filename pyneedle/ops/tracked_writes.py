"""Brings a write into the graphs of all the live views of the memory that it changes."""

from __future__ import annotations

import functools
import weakref
from typing import TYPE_CHECKING

from pyneedle._core import Array
from pyneedle.autograd import aliases
from pyneedle.autograd.aliases import Place
from pyneedle.autograd.history import Effect, History, Reread
from pyneedle.autograd.node import Node, node_of
from pyneedle.ops.ties import VIEW_OPS
from pyneedle.runtime import rollback

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor


class TrackedWrite:
    """Finds the history of each view. Nothing changes until `record`, so the write may still fail.

    Usually all views share one history. A view needs another if its graph does not lead back
    through view ops alone: a constant among views that need gradients, or a user's op's result.
    """

    def __init__(self, target: Tensor) -> None:
        self._target, self._family = target, aliases.joined(target)
        buffer = target._array.buffer_id
        self._others = [each for ref in self._family.histories if (each := ref()) is not None]
        self._by_last = {each.last: each for each in self._others if each.buffer_id == buffer}
        self._by_view: dict[Node, History | None] = {}
        self._views = {view: self._history_of(view) for view in aliases.family_of(target)}

    def _ending_at(self, last: Node | None) -> History:
        if last not in self._by_last:
            self._by_last[last] = History(self._target._array, last)
        return self._by_last[last]

    def _starting_from(self, former: Node, place: Place) -> History:
        history = History.starting_from(self._target._array, former, place)
        self._by_last[history.last] = history
        return history

    def _history_of(self, view: Tensor) -> History:
        if not view._requires_grad:
            return self._ending_at(None)
        if isinstance(view._node, History):
            return view._node
        node = node_of(view)
        shared = self._shared_by_views_at(node)
        return self._starting_from(node, Place.of(view._array)) if shared is None else shared

    def _shared_by_views_at(self, node: Node) -> History | None:
        """Follows view ops back to the base, or to an earlier write."""
        family, passed = self._family, []
        while node not in self._by_view:
            passed.append(node)
            if (node.serial, self._target._array.buffer_id) == family.root:
                self._by_view[node] = self._starting_from(node, family.root_place)
            elif isinstance(node.op, Reread):
                self._by_view[node] = self._ending_at(node.parents[0])
            elif isinstance(node.op, VIEW_OPS) and node.parents and node.parents[0] is not None:
                node = node.parents[0]
            else:
                self._by_view[node] = None
        self._by_view.update(dict.fromkeys(passed, self._by_view[node]))
        return self._by_view[node]

    @property
    def has_one_history(self) -> bool:
        return len(self._by_last) == 1

    def former(self) -> Tensor:
        """The target before the write. Its gradient skips the view ops that led to the target,
        each of which would take time for the whole of its base."""
        return self._views[self._target].read(self._target._array)

    def record(self, region: Array, value: Node | None, effect: Effect) -> None:
        family, histories = self._family, list(self._by_last.values())
        for view in self._views:
            rollback.before_changing(view, "tie a tensor that outlives it to its graph")
        if rollback.thread.current is not None and not region.is_pending:
            ends = [(history, history.parents) for history in histories]
            views = list(map(weakref.ref, self._views))
            rollback.thread.current.then.append(functools.partial(_undo, family, ends, views))
        for history in histories:
            history.write(region, value, effect)
        for view, history in self._views.items():
            if history.last is not None:
                if not view._requires_grad:
                    view.requires_grad = True
                if view._node is not None:
                    view._node.owner = None  # in course mode a node hands its gradient to a tensor
                view._node = history
        family.drop_outdated()
        family.histories = [weakref.ref(each) for each in dict.fromkeys(self._others + histories)]


def _undo(
    family: aliases.Family,
    ends: list[tuple[History, tuple[Node | None, ...]]],
    views: list[weakref.ref[Tensor]],
) -> None:
    for history, parents in ends:
        history.parents = parents
    for reference in views:
        if (view := reference()) is not None:
            family.add(view)
