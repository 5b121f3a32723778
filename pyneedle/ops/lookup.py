"""Ops that pick elements by index arrays: gather, scatter and embedding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from pyneedle import _core
from pyneedle._core import Array, Device, Opcode
from pyneedle.autograd.node import Node
from pyneedle.autograd.op import Gradients, Op
from pyneedle.autograd.value import wrap
from pyneedle.ops.arguments import any_spelling, as_axis
from pyneedle.ops.operands import Operand, as_tensor
from pyneedle.ops.selection import where
from pyneedle.runtime.arrays import Shape
from pyneedle.runtime.dtypes import as_dtype

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

__all__ = ["embedding", "gather"]


class Gather(Op):
    """The rows at the positions. The table's first `row_axes` axes number its rows."""

    reads = ((1,),)

    def __init__(self, row_axes: int) -> None:
        self.row_axes = row_axes

    def compute(self, table: Array, positions: Array) -> Array:
        return _core.gather(table, self.row_axes, positions)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (ScatterAdd(node.input_shape(0), self.row_axes)(grad, node.input(1)),)


class ScatterAdd(Op):
    """A table of zeros, with rows added at the positions."""

    reads = ((1,),)

    def __init__(self, shape: Shape, row_axes: int) -> None:
        self.shape, self.row_axes = shape, row_axes

    def compute(self, rows: Array, positions: Array) -> Array:
        table = _core.full(rows.device, self.shape, rows.dtype, 0)
        _core.scatter(table, self.row_axes, positions, rows, True)
        return table

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (Gather(self.row_axes)(grad, node.input(1)),)


class Scatter(Op):
    """A copy of the table, with rows written at the positions. Of repeated ones the last wins."""

    reads = ((2,), (2,))

    def __init__(self, row_axes: int) -> None:
        self.row_axes = row_axes

    def compute(self, table: Array, rows: Array, positions: Array) -> Array:
        result = table.copy(table.dtype)
        _core.scatter(result, self.row_axes, positions, rows, False)
        return result

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        positions = node.input(2)
        zero = wrap(_core.full(grad.device, (), grad.dtype, 0))
        for_table = self(grad, zero, positions) if node.needs(0) else None
        if not node.needs(1):
            return (for_table,)
        rows = Gather(self.row_axes)(grad, positions)
        return for_table, where(wrap(self.winners(positions._array, grad.shape)), rows, 0)

    def winners(self, positions: Array, shape: Shape) -> Array:
        """Whether each row was the last to be written at its position."""
        turns = _counting(positions.size, positions.device).reshape(positions.shape)
        last = _core.full(positions.device, shape[: self.row_axes], turns.dtype, -1)
        _core.scatter(last, self.row_axes, positions, turns, False)
        won = _core.elementwise(Opcode.equal, (_core.gather(last, self.row_axes, positions), turns))
        return won.reshape((*won.shape, *[1] * (len(shape) - self.row_axes)))


class Embedding(Op):
    def compute(self, weight: Array, ids: Array) -> tuple[Array, Array]:
        if weight.ndim != 2:
            raise ValueError(f"an embedding's weight needs two axes, but has shape {weight.shape}")
        positions = _core.row_positions(_whole_numbers(ids), weight.shape[0], False)
        return _core.gather(weight, 1, positions), positions

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        if not node.needs(0):
            return ()
        assert node.extra is not None
        return (ScatterAdd(node.input_shape(0), 1)(grad, wrap(node.extra)),)


def _whole_numbers(indices: Array) -> Array:
    if indices.dtype.kind == "b":
        raise TypeError("indices must be whole numbers, but have dtype bool")
    return indices


def _counting(count: int, device: Device) -> Array:
    return _core.true_positions(_core.full(device, (count,), as_dtype(bool), 1), count)


def row_positions(lists: Sequence[tuple[Array, int]], wraps: bool) -> Array:
    """The row numbers for index arrays, each with its bound, along neighbouring axes."""
    shapes = [indices.shape for indices, _ in lists]
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        raise IndexError(f"index arrays of shapes {shapes} do not broadcast together") from None
    positions = None
    for indices, bound in lists:
        positions = _core.row_positions(indices.broadcast_to(shape), bound, wraps, positions)
    assert positions is not None
    return positions


def embedding(weight: Tensor, ids: Operand) -> Tensor:
    """The rows of `weight` at `ids`, which may be floats that hold whole numbers.

    An id outside the table raises IndexError at the next read, backward() or synchronize().
    """
    return Embedding()(weight, as_tensor(ids, weight).detach())


@any_spelling
def gather(a: Tensor, axis: int, index: Operand) -> Tensor:
    """As PyTorch's: along axis 1, `result[i, j] = a[i, index[i, j]]`."""
    axis = as_axis(axis, a.ndim)
    indices = _whole_numbers(as_tensor(index, a)._array)
    if indices.ndim != a.ndim or any(
        indices.shape[at] > a.shape[at] for at in range(a.ndim) if at != axis
    ):
        raise ValueError(
            f"an index of shape {indices.shape} does not fit shape {a.shape} beside axis {axis}"
        )

    def along(at: int) -> Array:
        if at == axis:
            return indices
        count = indices.shape[at]
        return _counting(count, a.device).reshape((count, *[1] * (a.ndim - at - 1)))

    positions = row_positions([(along(at), bound) for at, bound in enumerate(a.shape)], False)
    return Gather(a.ndim)(a, wrap(positions))
