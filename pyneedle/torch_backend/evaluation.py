"""Runs nodes as our ops, inside a recording."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from pyneedle import _core
from pyneedle._core import Array
from pyneedle.autograd import Node, Op, autocast, modes
from pyneedle.autograd.op import Gradients
from pyneedle.capture.checkpointing import checkpoint
from pyneedle.ops.selection import where
from pyneedle.tensor import Tensor
from pyneedle.torch_backend import lowering, nodes
from pyneedle.torch_backend.aliasing import Aliasing
from pyneedle.torch_backend.narrowing import Row, operands_by_row
from pyneedle.torch_backend.nodes import Modes, context_of
from pyneedle.torch_backend.tensors import OUR_DTYPES, memory_order

REFUSALS = (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError)
"""What an op raises for arguments that it does not serve."""

Order = Sequence[int]

_OVERWRITES = frozenset(
    f"aten.{name}_" for name in ("zero", "fill", "copy", "uniform", "normal", "bernoulli")
)


class CopyInOrder(Op):
    def __init__(self, order: Order) -> None:
        self.order = order

    def compute(self, a: Array) -> Array:
        dense = _core.empty(a.device, [a.shape[axis] for axis in self.order], a.dtype)
        result = dense.permute([self.order.index(axis) for axis in range(a.ndim)])
        result.assign(a)
        return result

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (grad,)


def is_in_order(tensor: Tensor, order: Order) -> bool:
    return tensor._array.permute(order).is_contiguous


@contextlib.contextmanager
def in_modes(theirs: Modes) -> Iterator[None]:
    dtype = dict(theirs.autocast).get("cpu", torch.float32)
    with modes.set_grad_enabled(theirs.grad_enabled), autocast("cpu", OUR_DTYPES[dtype]):
        yield


def lowered(node: fx.Node, args: Any, kwargs: Any) -> Any:
    """The node's value, from operands that are our tensors. It writes to none of them, but for the
    running statistics of a batch norm."""
    op, results = nodes.op_of(node), nodes.tensors_of(node)
    row = lowering.find(op) if op else None
    if row is None:
        return node.target(*args, **kwargs)  # type: ignore[operator]  # arithmetic on sizes
    dtype = OUR_DTYPES[results[0].dtype] if results else None
    value = row(args, kwargs, dtype)
    return value.astype(dtype) if op and op._schema.is_mutable else value


class Evaluation:
    def __init__(
        self, aliasing: Aliasing, narrowed: Mapping[fx.Node, Row], inputs: dict[fx.Node, Any]
    ) -> None:
        self.values = inputs
        self._aliasing, self._narrowed = aliasing, narrowed
        # Memory that may be written: by a later node, or by the caller before backward.
        self._changing = {x._array.buffer_id for x in inputs.values() if isinstance(x, Tensor)}

    def run(self, steps: Sequence[fx.Node]) -> None:
        for region, part in itertools.groupby(steps, lambda node: context_of(node).checkpoint):
            run = functools.partial(self._run_in_their_modes, list(part))
            with modes.set_grad_enabled(True):
                run() if region is None else checkpoint(run)

    def _run_in_their_modes(self, steps: Sequence[fx.Node]) -> list[Any]:
        for theirs, part in itertools.groupby(steps, lambda node: context_of(node).modes):
            with in_modes(theirs):
                for node in part:
                    visit = functools.partial(self._visit, node)
                    self.values[node] = context_of(node).place.run(visit)
        return [self.values[node] for node in steps]

    def _operand(self, user: fx.Node, node: fx.Node) -> Any:
        value, row = self.values[node], self._narrowed.get(user)
        if row is None or node in self._narrowed or node not in operands_by_row(user, row.axis):
            return value
        return value.narrow(row.axis, row.at, 1)

    def _visit(self, node: fx.Node) -> Any:
        operand = functools.partial(self._operand, node)
        args: Any = fx.map_arg(node.args, operand)
        kwargs = fx.map_arg(node.kwargs, operand)
        if node.target is torch.ops.aten.select.int and node.args[0] in self._narrowed:
            args = *args[:2], 0
        is_view = node in self._aliasing.source
        if is_view and node in self._aliasing.writes:
            # A gradient may need the values that are about to be overwritten.
            former = args[0].clone() if nodes.requires_grad(node) else args[0]
            operands = [former if each is args[0] else each for each in args]
            return args[0].copy_(lowered(node, operands, kwargs))
        value = lowered(node, args, kwargs)
        if not isinstance(value, Tensor):
            return value
        if nodes.name_of(node) in _OVERWRITES and args[0].requires_grad:
            # What was overwritten gets a gradient of zeros, which to an optimiser is not None.
            value = where(value.new_ones((), dtype="bool"), value, args[0])
        if value.requires_grad and not nodes.requires_grad(node):
            value = value.detach()
        return value if is_view else self._as_new_memory(node, value)

    def _as_new_memory(self, node: fx.Node, value: Tensor) -> Tensor:
        """Where PyTorch makes a new tensor, ours may be a view, unless someone could tell."""
        order = memory_order(nodes.value_of(node))
        if node in self._aliasing.pinned:
            value = CopyInOrder(order)(value)
            self._changing.add(value._array.buffer_id)
            return value
        if node.target is torch.ops.aten.contiguous.default and not is_in_order(value, order):
            return CopyInOrder(order)(value)  # or each kernel that reads it might make its own copy
        return value.clone() if value._array.buffer_id in self._changing else value
