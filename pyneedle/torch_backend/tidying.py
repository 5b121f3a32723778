"""Turns nodes that only look like effects into plain ones, or drops them."""

from __future__ import annotations

import torch
from torch import fx
from torch._ops import OpOverload

from pyneedle.torch_backend import aliasing, lowering, nodes

aten = torch.ops.aten

_QUESTIONS = ("aten.result_type", "aten._assert_tensor_metadata")
"""Tracing has answered them."""


def _plain_view(node: fx.Node) -> OpOverload | None:
    op = nodes.op_of(node)
    is_ours = op and torch.Tag.inplace_view in op.tags and lowering.find(op)
    return lowering.functional_form(op) if op and is_ours else None


def apply(graph: fx.Graph) -> None:
    given = [node for node in graph.nodes if node.op in ("placeholder", "get_attr")]
    callers = set().union(*map(nodes.storages_of, given))
    targets = [target for node in graph.nodes for target in aliasing.written_by(node)]
    written = set().union(*map(nodes.storages_of, targets))
    for node in list(graph.nodes):
        name = nodes.name_of(node)
        if name in _QUESTIONS and not node.users:
            graph.erase_node(node)
        elif name == "_get_data_attr" and written.isdisjoint(nodes.storages_of(node)):
            # `x.data` differs from `x.detach()` only in that a write to it leaves x's version.
            node.target = aten.detach.default
            del node.meta["is_opaque"]
        elif (view := _plain_view(node)) and callers.isdisjoint(nodes.storages_of(node)):
            # Later uses of `x.t_()` name this node, so only a caller could tell it from `x.t()`.
            node.target = view
