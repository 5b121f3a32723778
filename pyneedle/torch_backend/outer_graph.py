"""Builds the graphs that PyTorch runs: its own nodes, and a call for each of our segments."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import fx

from pyneedle.torch_backend import nodes
from pyneedle.torch_backend.aten_graph import AtenGraph
from pyneedle.torch_backend.nodes import Modes


def _in_modes(target: Callable[..., Any], modes: Modes, outer: Modes) -> Callable[..., Any]:
    dtypes = dict(modes.autocast)

    def call(*args: Any, **kwargs: Any) -> Any:
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.set_grad_enabled(modes.grad_enabled))
            for kind in dtypes.keys() | dict(outer.autocast).keys():
                stack.enter_context(torch.autocast(kind, dtypes.get(kind), kind in dtypes))
            return target(*args, **kwargs)

    return call


class OuterGraph:
    def __init__(self, traced: AtenGraph, inputs: Iterable[fx.Node]) -> None:
        self._traced, self._graph = traced, fx.Graph()
        self._values = {node: self._graph.placeholder(node.name) for node in inputs}

    def add(self, node: fx.Node) -> None:
        self._values[node] = copy = self._graph.node_copy(node, self._values.__getitem__)
        if callable(node.target) and (modes := nodes.context_of(node).modes) != self._traced.modes:
            copy.target = _in_modes(node.target, modes, self._traced.modes)

    def add_alias(self, node: fx.Node, same: fx.Node) -> None:
        self._values[node] = self._values[same]

    def add_call(
        self, function: Callable[..., Any], inputs: Sequence[fx.Node], outputs: Sequence[fx.Node]
    ) -> None:
        call = self._graph.call_function(function, tuple(self._values[node] for node in inputs))
        for at, node in enumerate(outputs):
            self._values[node] = self._graph.call_function(operator.getitem, (call, at))

    def finish(self, outputs: Any) -> Callable[..., Any]:
        self._graph.output(fx.map_arg(outputs, self._values.__getitem__))
        forward: Callable[..., Any] = fx.GraphModule(self._traced.module, self._graph).forward
        return forward
