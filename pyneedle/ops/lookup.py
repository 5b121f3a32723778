"""Ops that pick whole rows by index arrays, as an embedding does, and write them back."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from pyneedle import _core
from pyneedle._core import Array, Opcode, Step
from pyneedle.autograd.node import Node
from pyneedle.autograd.op import Gradients, Op, PickingOp
from pyneedle.autograd.rows import Rows
from pyneedle.autograd.value import require_tensors, wrap
from pyneedle.ops.creation import arange
from pyneedle.ops.operands import Operand, as_tensor
from pyneedle.ops.selection import where
from pyneedle.runtime.arrays import Shape
from pyneedle.runtime.dtypes import DType

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

__all__ = ["embedding"]


class Gather(PickingOp):
    """The rows at the positions. The table's first `row_axes` axes number its rows."""

    reads = ((1,),)

    def __init__(self, row_axes: int) -> None:
        self.row_axes = row_axes

    def compute(self, table: Array, positions: Array) -> Array:
        return _core.gather(table, self.row_axes, positions)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (ScatterAdd(node.input_shape(0), self.row_axes)(grad, node.input(1)),)

    def gradient_rows(self, grad: Tensor, node: Node) -> Rows:
        return Rows(grad._array, node.array(1), self.row_axes)


class ScatterAdd(Op):
    """A table of zeros, with rows added at the positions."""

    reads = ((1,),)

    def __init__(self, shape: Shape, row_axes: int, dtype: DType | None = None) -> None:
        self.shape, self.row_axes, self.dtype = shape, row_axes, dtype

    def compute(self, rows: Array, positions: Array) -> Array:
        table = _core.full(rows.device, self.shape, self.dtype or rows.dtype, 0)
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
        turns = arange(positions.size, device=positions.device)._array.reshape(positions.shape)
        last = _core.full(positions.device, shape[: self.row_axes], turns.dtype, -1)
        _core.scatter(last, self.row_axes, positions, turns, False)
        won = _core.elementwise(Opcode.equal, (_core.gather(last, self.row_axes, positions), turns))
        return won.reshape((*won.shape, *[1] * (len(shape) - self.row_axes)))


# Of (positions, padding, -1): the positions, but for the padding's.
_WITHOUT_PADDING = (Step(Opcode.equal, 0, 1), Step(Opcode.where, 3, 2, 0))


class Embedding(PickingOp):
    def __init__(self, padding_idx: int | None = None) -> None:
        self.padding_idx = padding_idx

    def compute(self, weight: Array, ids: Array) -> tuple[Array, Array]:
        if weight.ndim != 2:
            raise ValueError(f"an embedding's weight needs two axes, but has shape {weight.shape}")
        positions = _core.row_positions(whole_numbers(ids), weight.shape[0], False)
        self.is_transposed = weight.strides[0] < weight.strides[1]
        return _core.gather(weight, 1, positions), positions

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        if not node.needs(0):
            return ()
        positions = self.gradient_rows(grad, node).positions
        return (ScatterAdd(node.input_shape(0), 1)(grad, wrap(positions)),)

    def gradient_rows(self, grad: Tensor, node: Node) -> Rows:
        assert node.extra is not None
        positions = node.extra
        if self.padding_idx is not None:
            positions = _core.evaluate(_WITHOUT_PADDING, (positions, self.padding_idx, -1))
        return Rows(grad._array, positions, 1, self.is_transposed)


def whole_numbers(indices: Array) -> Array:
    if indices.dtype.kind == "b":
        raise TypeError("indices must be whole numbers, but have dtype bool")
    return indices


def row_positions(lists: Sequence[tuple[Array, int]], wraps: bool) -> Array:
    """The row numbers for index arrays, each with its bound, along neighbouring axes."""
    shapes = [indices.shape for indices, _ in lists]
    try:
        shape = shapes[0] if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    except ValueError:
        raise IndexError(f"index arrays of shapes {shapes} do not broadcast together") from None
    positions = None
    for indices, bound in lists:
        positions = _core.row_positions(indices.broadcast_to(shape), bound, wraps, positions)
    assert positions is not None
    return positions


def padding_row(padding_idx: int | None, rows: int) -> int | None:
    """`padding_idx` counted from the front."""
    if padding_idx is None:
        return None
    if not -rows <= operator.index(padding_idx) < rows:
        raise ValueError(f"padding_idx {padding_idx} is out of range for {rows} embeddings")
    return operator.index(padding_idx) % rows


def embedding(weight: Tensor, ids: Operand, padding_idx: int | None = None) -> Tensor:
    """The rows of `weight` at `ids`, which may be floats that hold whole numbers.

    The row `padding_idx` gets no gradient. An id outside the table raises IndexError at the next
    read, backward() or synchronize().
    """
    require_tensors("embedding", weight)
    padding = None if padding_idx is None else padding_row(padding_idx, len(weight))
    return Embedding(padding)(weight, as_tensor(ids, weight).detach())
