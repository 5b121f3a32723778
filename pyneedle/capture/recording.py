"""Runs a step's Python, which launches nothing."""

from __future__ import annotations

import gc
from collections.abc import Callable
from typing import NoReturn, TypeVar

from pyneedle._core import capture as native
from pyneedle.autograd import Node, Op, modes, recomputation
from pyneedle.autograd.node import node_of
from pyneedle.capture import blame, trees
from pyneedle.errors import CaptureError
from pyneedle.runtime import rollback
from pyneedle.runtime.habits import habits
from pyneedle.tensor import Tensor

_Result = TypeVar("_Result")


class CutGraph(Op):
    """Stands for the graph of a step's result, which backward cannot enter."""

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def gradient(self, grad: Tensor, node: Node) -> NoReturn:
        raise CaptureError(f"backward() cannot enter this result of a captured step: {self.reason}")


_SPENT = CutGraph("a value that it needs was changed in place, or freed by an earlier backward()")


def refuse_course_mode() -> None:
    if habits.rebound_storage or habits.numpy_dropout or habits.kept_graphs:
        raise CaptureError(
            "capture does not work in course mode, which rebinds parameters and draws dropout on "
            "the host. `import needle` turns it on; pyneedle.set_course_mode(False) turns it off."
        )


def record(
    work: Callable[[], _Result], recording: native.Recording, changes: rollback.Rollback
) -> _Result:
    results: list[_Result] = []
    outer, collects = rollback.thread.current, gc.isenabled()
    try:
        gc.disable()
        rollback.thread.current = changes
        # A replay must make its own casts, and none of them is a result.
        modes.thread.casts.clear()
        recording.record(lambda: results.append(work()))
        # A tensor that only a cycle holds would pass for a result. All such cycles are still young.
        gc.collect(0)
    except CaptureError as error:
        blame.add_line(error)
        raise
    finally:
        modes.thread.casts.clear()
        rollback.thread.current = outer
        if collects:
            gc.enable()
    return results.pop()


def cut_spent_graphs(result: object, first_serial: int) -> list[Tensor]:
    """Free the graphs of the results that backward could not start from. Returns the other results
    that have one.

    A result is detached if backward has passed through all of its graph, as through a step's loss.
    """
    tensors = [t for t in trees.tensors_in(result) if t._node is not None and t._array.is_pending]
    nodes = recomputation.nodes_since(first_serial, map(node_of, tensors))
    passed, broken = set[Node | None]([None]), set[Node | None]()
    for node in sorted(nodes, key=lambda node: node.serial):
        is_released = node.saved is None and not hasattr(node, "dropped")
        if is_released or (node.parents and passed.issuperset(node.parents)):
            passed.add(node)
        is_stale = any(array.version != version for array, version in (node.saved or {}).values())
        if is_stale or node in passed or not broken.isdisjoint(node.parents):
            broken.add(node)
    for tensor in tensors:
        if tensor._node in passed:
            tensor._node, tensor._requires_grad = None, False
        elif tensor._node in broken:
            tensor._node = Node(tensor._array, _SPENT)
    return [tensor for tensor in tensors if tensor._node in nodes]


def trim_graphs(result: object, recording: native.Recording, first_serial: int) -> None:
    """Keep the results' graphs from holding the step's activations, as `checkpoint` does."""
    if tensors := cut_spent_graphs(result, first_serial):
        nodes = recomputation.nodes_since(first_serial, [tensor._node for tensor in tensors])
        recomputation.drop_saved(nodes, native.Transcript(recording))
