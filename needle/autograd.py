"""needle's view of the graph: its classes, its walks and its counter."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Iterable
from types import ModuleType

from needle.backend_selection import *  # noqa: F403
from pyneedle import (
    Tensor as Tensor,
    TensorOp as TensorOp,
    TensorTuple as TensorTuple,
    TensorTupleOp as TensorTupleOp,
)
from pyneedle.autograd import *  # noqa: F403
from pyneedle.autograd import Op as Op, Value as Value
from pyneedle.autograd.value import live_tensors

LAZY_MODE = False
"""Setting it changes nothing: an op is queued when it is called, and awaited when it is read."""

TENSOR_COUNTER: int
"""The number of live tensors in the process."""


class _Module(ModuleType):
    """A module's variable cannot follow a count, but a property of its class can."""

    _counter_origin = 0

    @property
    def TENSOR_COUNTER(self) -> int:
        return live_tensors() - self._counter_origin

    @TENSOR_COUNTER.setter
    def TENSOR_COUNTER(self, value: int) -> None:
        self._counter_origin = live_tensors() - value


sys.modules[__name__].__class__ = _Module


def topo_sort_dfs(node: Tensor, visited: set[Tensor], topo_order: list[Tensor]) -> None:
    """Append what lies below `node` and is not in `visited`: inputs first, from left to right."""
    if node in visited:
        return
    visited.add(node)
    # A stack of our own, since a long RNN's graph is deeper than Python's.
    path = [(node, iter(node.inputs))]
    while path:
        value, inputs = path[-1]
        following = next((one for one in inputs if one not in visited), None)
        if following is None:
            topo_order.append(value)
            path.pop()
        else:
            visited.add(following)
            path.append((following, iter(following.inputs)))


def find_topo_sort(node_list: Iterable[Tensor]) -> list[Tensor]:
    """Every value that these depend on, each after its inputs."""
    visited: set[Tensor] = set()
    order: list[Tensor] = []
    for node in node_list:
        topo_sort_dfs(node, visited, order)
    return order


def compute_gradient_of_variables(output_tensor: Tensor, out_grad: Tensor) -> None:
    output_tensor.backward(out_grad)


def sum_node_list(node_list: Iterable[Tensor]) -> Tensor:
    total: Tensor = functools.reduce(operator.add, node_list)
    return total
