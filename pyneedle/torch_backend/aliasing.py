"""Which nodes share memory in PyTorch, and which of their writes must really happen.

Our ops choose their own layouts, so a reshape may copy here and be a view there, or the reverse.
That shows only when memory is written. Most writes, as in `x += y` or `relu_(x)`, are to a value
that nothing reads again, and become plain ops. The memory of any other write is *pinned*: it gets
PyTorch's layout, and so PyTorch's views.
"""

from __future__ import annotations

import collections
import math
from typing import Any

import torch
from torch import fx

from pyneedle.torch_backend import nodes
from pyneedle.torch_backend.tensors import example_of

# These update their running statistics, and their schemas do not say so.
_UNDECLARED_WRITES = {torch.ops.aten.batch_norm.default: slice(3, 5)}
# An RNN cell writes to these views one after another, and PyTorch gives each a version of its own.
_PARTS_ON_THEIR_OWN = (torch.ops.aten.unsafe_split.Tensor,)


def written_by(node: fx.Node) -> list[fx.Node]:
    if (op := nodes.op_of(node)) is None:
        return []
    targets: list[Any] = []
    if op in _UNDECLARED_WRITES and node.args[5]:
        targets.append(node.args[_UNDECLARED_WRITES[op]])
    for at, argument in enumerate(op._schema.arguments if op._schema.is_mutable else ()):
        if argument.alias_info is not None and argument.alias_info.is_write:
            targets.append(node.args[at] if at < len(node.args) else node.kwargs.get(argument.name))
    found: list[fx.Node] = []
    fx.map_arg(targets, found.append)
    return found


def _has_size_of(a: fx.Node, b: fx.Node) -> bool:
    try:
        first, second = (math.prod(map(example_of, nodes.value_of(x).shape)) for x in (a, b))
    except NotImplementedError:
        return False
    return bool(first == second)


class Aliasing:
    def __init__(self, graph: fx.Graph) -> None:
        self.source: dict[fx.Node, fx.Node] = {}
        """For a view or a real write, the operand whose memory its result lies in."""
        self.writes: dict[fx.Node, list[fx.Node]] = {}
        """The nodes that really write, and their targets."""
        self.pinned: set[fx.Node] = set()
        """The roots of those targets."""
        self.writes_with_own_history: list[fx.Node] = []
        """Those that give a detached view a history that the rest of its memory lacks."""
        self._position = {node: at for at, node in enumerate(graph.nodes)}
        self._family: dict[fx.Node, list[fx.Node]] = collections.defaultdict(list)
        for node in graph.nodes:
            if node.op == "call_function":
                self._visit(node)
            self._family[self.root(node)].append(node)

    def root(self, node: fx.Node) -> fx.Node:
        """The node that made the memory which `node` lies in."""
        while node in self.source:
            node = self.source[node]
        return node

    def _visit(self, node: fx.Node) -> None:
        if nodes.is_item_of_result(node):
            if (whole := node.all_input_nodes[0]) in self.source and nodes.is_tensor(node):
                self.source[node] = whole
            return
        targets, own = written_by(node), nodes.storages_of(node)
        source = next((x for x in node.all_input_nodes if own & nodes.storages_of(x)), None)
        if (
            node.target in _PARTS_ON_THEIR_OWN
            and source is not None
            and self._is_unseen(node, source)
        ):
            return
        if source is not None and targets == [source] and self._is_unseen(node, source):
            return
        if source is not None:
            self.source[node] = source
        if targets:
            self.writes[node] = targets
            self.pinned.update(map(self.root, targets))
            if nodes.requires_grad(node) and self._is_through_detach(node):
                self.writes_with_own_history.append(node)

    def _is_through_detach(self, node: fx.Node) -> bool:
        while node in self.source and node.target is not torch.ops.aten.detach.default:
            node = self.source[node]
        return node in self.source

    def _is_unseen(self, write: fx.Node, target: fx.Node) -> bool:
        """Whether only the node's own result shows what becomes of its target's memory."""
        root, now = self.root(target), self._position[write]
        keeps_history = (
            nodes.requires_grad(write) and not nodes.context_of(write).modes.grad_enabled
        )
        readers = (user for alias in self._family[root] for user in alias.users)
        return (
            root.op == "call_function"
            and not keeps_history
            and _has_size_of(root, target)
            and all(self._position[reader] <= now for reader in readers)
        )
