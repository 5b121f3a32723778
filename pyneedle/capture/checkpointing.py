"""`checkpoint`: trades time for memory in eager mode.

The function's graph stays, so gradients reach whatever it used. Its nodes give up the arrays that
they saved, and take those of a second run when backward comes to them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np

from pyneedle._core import Array
from pyneedle.autograd import modes, repeats
from pyneedle.autograd.node import Node, next_serial
from pyneedle.autograd.value import wrap
from pyneedle.capture import trees
from pyneedle.runtime.habits import habits
from pyneedle.tensor import Tensor

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def _graph_since(serial: int, result: object) -> tuple[list[Node], list[Tensor]]:
    """The younger nodes that lead to `result`, oldest first, and the leaves that they use."""
    waiting = [tensor._node for tensor in trees.flatten(result)[1]]
    nodes, leaves = set[Node](), []
    while waiting:
        node = waiting.pop()
        if node is None or node in nodes:
            continue
        if node.op is not None and node.serial > serial:
            nodes.add(node)
            waiting += node.parents
        elif node.op is None and node.owner and (leaf := node.owner()) is not None:
            leaves.append(leaf)
    return sorted(nodes, key=lambda node: node.serial), leaves


def _outline(nodes: list[Node]) -> list[object]:
    return [(type(node.op), node.shape, node.dtype, node.extra is None) for node in nodes]


class _Region:
    """One call of a function. It holds none of that call's nodes, which hold it."""

    def __init__(self, fn: Callable[..., Any], form: trees.Form, inputs: list[Tensor]) -> None:
        self._fn, self._form = fn, form
        self._inputs = [(tensor._array, tensor.requires_grad) for tensor in inputs]
        self._versions = [(array, array.version) for array, _ in self._inputs]
        self._leaves: list[tuple[Tensor, Array]] = []
        self._numpy_state = np.random.get_state()
        self._outline: list[object] = []
        self._dropped: list[int] = []
        self._remade: dict[int, tuple[Any, ...]] | None = None
        self.keys: list[Array] = []

    def strip(self, nodes: list[Node], leaves: list[Tensor]) -> None:
        self._outline = _outline(nodes)
        self._leaves = [(leaf, leaf._array) for leaf in leaves]
        self._versions += [(array, array.version) for _, array in self._leaves]
        for position, node in enumerate(nodes):
            if node.saved or node.extra is not None or hasattr(node, "refill"):
                node.saved = node.extra = None
                node.refill = functools.partial(self._refill, position)
                self._dropped.append(position)

    def _run_again(self) -> list[Node]:
        if any(array.version != version for array, version in self._versions) or any(
            leaf._array is not array for leaf, array in self._leaves
        ):
            raise RuntimeError(
                "an input or a parameter of a checkpointed function has changed since it was "
                "called, so it cannot run again. Call backward() before the optimiser's step or "
                "any other write, and do not write to the function's inputs in place."
            )
        inputs = [wrap(array) for array, _ in self._inputs]
        for tensor, (_, requires_grad) in zip(inputs, self._inputs, strict=True):
            tensor.requires_grad = requires_grad
        args, kwargs = trees.rebuild(self._form, inputs)
        serial, numpy_state = next_serial(), np.random.get_state()
        try:
            np.random.set_state(self._numpy_state)
            with modes.recording(True), repeats.repeating(self.keys):
                nodes, _ = _graph_since(serial, self._fn(*args, **kwargs))
        finally:
            np.random.set_state(numpy_state)
        if _outline(nodes) != self._outline:
            raise RuntimeError(
                "a checkpointed function ran other ops, or on other shapes, when backward() called "
                "it again: it must do the same both times"
            )
        return nodes

    def _refill(self, position: int, node: Node) -> None:
        if self._remade is None:
            twins = self._run_again()
            self._remade = {
                i: (twins[i].saved, twins[i].extra, getattr(twins[i], "refill", None))
                for i in self._dropped
            }
            self._inputs, self._versions, self._leaves, self.keys = [], [], [], []
        node.saved, node.extra, inner = self._remade.pop(position)
        del node.refill
        if inner is not None:  # a checkpoint inside this one has it
            node.refill = inner
            inner(node)


def checkpoint(
    fn: Callable[_Parameters, _Result], /, *args: _Parameters.args, **kwargs: _Parameters.kwargs
) -> _Result:
    """`fn(*args, **kwargs)`, keeping only the arguments for backward, which calls `fn` again.

    Gradients are those of a plain call, for the parameters that `fn` uses too. The second call
    draws the same dropout and NumPy numbers, and leaves batch norm's running statistics alone.
    """
    if habits.kept_graphs or not modes.thread.recording:
        return fn(*args, **kwargs)
    region, serial = _Region(fn, *trees.flatten((args, kwargs))), next_serial()
    with repeats.noting_keys(region.keys):
        result = fn(*args, **kwargs)
    region.strip(*_graph_since(serial, result))
    return result
