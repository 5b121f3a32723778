"""Runs a step's Python, which launches nothing."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from pyneedle._core import capture as native
from pyneedle.autograd import Node, recomputation
from pyneedle.capture import blame, trees
from pyneedle.errors import CaptureError
from pyneedle.runtime import rollback
from pyneedle.tensor import Tensor

_Result = TypeVar("_Result")


def record(
    work: Callable[[], _Result], recording: native.Recording, changes: rollback.Rollback
) -> _Result:
    results: list[_Result] = []
    outer = rollback.thread.current
    try:
        rollback.thread.current = changes
        recording.record(lambda: results.append(work()))
    except CaptureError as error:
        blame.add_line(error)
        raise
    finally:
        rollback.thread.current = outer
    return results.pop()


def _is_spent(node: Node) -> bool:
    """Whether backward has passed through it, or would find that what it saved has changed."""
    if node.saved is None:
        return not hasattr(node, "dropped")
    return any(array.version != version for array, version in node.saved.values())


def detach_spent(result: object, first_serial: int) -> list[Tensor]:
    """Detach the results that backward could no longer start from, such as a training step's loss.

    Returns those that keep a graph.
    """
    tensors = [t for t in trees.tensors_in(result) if t._node is not None and t._array.is_pending]
    nodes, spent = recomputation.nodes_since(first_serial, [t._node for t in tensors]), set[Node]()
    for node in sorted(nodes, key=lambda node: node.serial):
        if _is_spent(node) or not spent.isdisjoint(node.parents):
            spent.add(node)
    for tensor in tensors:
        if tensor._node in spent:
            tensor._node, tensor.requires_grad = None, False
    return [tensor for tensor in tensors if tensor._node in nodes]


def trim_graphs(result: object, recording: native.Recording, first_serial: int) -> None:
    """Keep the results' graphs from holding the step's activations, as `checkpoint` does."""
    if tensors := detach_spent(result, first_serial):
        nodes = recomputation.nodes_since(first_serial, [tensor._node for tensor in tensors])
        recomputation.drop_saved(nodes, native.Transcript(recording))
