"""Parts a traced graph into our segments, and the nodes that stay with PyTorch."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import torch
from torch import fx

from pyneedle.torch_backend import nodes, trial
from pyneedle.torch_backend.aliasing import Aliasing
from pyneedle.torch_backend.aten_graph import Untraceable
from pyneedle.torch_backend.segment import Segment


@dataclasses.dataclass(frozen=True)
class SegmentPart:
    segment: Segment
    views: Sequence[fx.Node]
    """Its steps that later nodes need, and that are no new memory. PyTorch takes these again."""


Part = SegmentPart | fx.Node


def _is_arithmetic(node: fx.Node) -> bool:
    """On sizes, or a check of them. Either side can run it."""
    has_tensor = any(nodes.tensors_of(each) for each in (node, *node.all_input_nodes))
    return not has_tensor and "is_opaque" not in node.meta


class Partition:
    def __init__(self, graph: fx.Graph) -> None:
        self._aliasing = Aliasing(graph)
        for node in self._aliasing.writes_with_own_history:
            why = "it writes a value that needs a gradient to a detached tensor"
            raise Untraceable(why, nodes.context_of(node).place)
        self.parts: list[Part] = []
        self.lacking: dict[fx.Node, str] = {}
        """The nodes that we cannot run, each with the reason, if there is more to say."""
        self.rewrites_history: list[fx.Node] = []
        """Writes to tensors from outside a segment that gradients pass through."""
        self._pending: dict[fx.Node, None] = {}
        for node in graph.nodes:
            if node.op == "get_attr" or self._reads_a_number(node):
                self.parts.append(node)  # before the run under way, which so stays whole
            elif node.op == "call_function" and self._is_ours(node):
                self._pending[node] = None
            elif node.op != "placeholder":
                self._end_run()
                self.parts += [] if node.op == "output" else [node]

    def _reads_a_number(self, node: fx.Node) -> bool:
        """Dynamo passes a float that may change as a tensor, and reads it with `item`."""
        if node.target is not torch.ops.aten.item.default:
            return False
        source = node.all_input_nodes[0]
        return source.op == "placeholder" and source not in self._aliasing.pinned

    def _is_ours(self, node: fx.Node) -> bool:
        if nodes.is_item_of_result(node):
            return node.args[0] in self._pending
        if _is_arithmetic(node):
            return True
        if (reason := trial.why_not_ours(node)) is not None:
            self.lacking[node] = reason
            return False
        op = nodes.op_of(node)
        if (
            op
            and op._schema.is_mutable
            and not nodes.storages_of(node) & nodes.storages_of(node.all_input_nodes[0])
        ):
            self.lacking[node] = "tracing has lost the tensor that it writes to"
            return False
        # Only PyTorch can give one of its tensors a new history.
        targets = self._aliasing.writes.get(node, []) if node in self._aliasing.source else []
        is_recorded = nodes.context_of(node).modes.grad_enabled and nodes.requires_grad(node)
        if is_recorded and any(self._aliasing.root(each) not in self._pending for each in targets):
            self.rewrites_history.append(node)
            return False
        return True

    def _end_run(self) -> None:
        run, self._pending = self._pending, {}
        source, writes = self._aliasing.source, self._aliasing.writes
        if not any(
            node in writes or (nodes.tensors_of(node) and node not in source) for node in run
        ):
            self.parts += run
            return
        needed = {node for node in run if any(user not in run for user in node.users)}
        for node in reversed(run):
            if node in needed and node in source:
                needed.update([source[node]] if node in writes else node.all_input_nodes)
        exposed = [node for node in run if node in needed]
        outputs = [node for node in exposed if node not in source]
        inputs = {each: None for node in run for each in node.all_input_nodes if each not in run}
        segment = Segment(
            list(run),
            self._aliasing,
            *_tensors_and_numbers(list(inputs)),
            *_tensors_and_numbers(outputs),
        )
        self.parts.append(SegmentPart(segment, [node for node in exposed if node in source]))


def _tensors_and_numbers(values: Sequence[fx.Node]) -> tuple[list[fx.Node], list[fx.Node]]:
    return [*filter(nodes.is_tensor, values)], [x for x in values if not nodes.is_tensor(x)]
