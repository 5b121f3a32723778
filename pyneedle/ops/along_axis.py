"""Ops that pick or write along one axis, by an index tensor: gather, scatter and their kin.

An index out of range raises IndexError at the next read, backward() or synchronize().
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from pyneedle import _core
from pyneedle._core import Array
from pyneedle.autograd import autocasting
from pyneedle.autograd.node import Node
from pyneedle.autograd.op import Gradients, Op
from pyneedle.autograd.value import Value, require_tensors, wrap
from pyneedle.ops.arguments import any_spelling, as_axis
from pyneedle.ops.lookup import Gather, ScatterAdd, whole_numbers
from pyneedle.ops.operands import Operand, as_operand, as_tensor, stored
from pyneedle.ops.shape import permute
from pyneedle.runtime.arrays import Shape
from pyneedle.runtime.dtypes import computed_in

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

__all__ = ["gather", "index_add", "index_select", "scatter", "scatter_add"]


class GatherAlong(Op):
    reads = ((1,),)

    def __init__(self, axis: int) -> None:
        self.axis = axis

    def compute(self, a: Array, index: Array) -> Array:
        return _core.gather_along(a, self.axis, index)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (UngatherAlong(self.axis, node.input_shape(0))(grad, node.input(1)),)


class UngatherAlong(Op):
    """Zeros of a shape, with the values added at the index."""

    reads = ((1,),)

    def __init__(self, axis: int, shape: Shape) -> None:
        self.axis, self.shape = axis, shape

    def compute(self, values: Array, index: Array) -> Array:
        table = _core.full(values.device, self.shape, values.dtype, 0)
        _core.scatter_along(table, self.axis, index, values, True)
        return table

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (GatherAlong(self.axis)(grad, node.input(1)),)


class ScatterAlong(Op):
    """A copy of the table, with the values added or written at the index."""

    def __init__(self, axis: int, adds: bool) -> None:
        self.axis, self.adds = axis, adds
        self.reads = (() if adds else (2,), (2,))

    def compute(self, table: Array, values: Array, index: Array) -> Array:
        result = table.copy(table.dtype)
        _core.scatter_along(result, self.axis, index, values, self.adds)
        return result

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        for_table = grad if node.needs(0) else None
        if node.needs(0) and not self.adds:
            for_table = self(grad, stored(0, grad), node.input(2))
        return for_table, GatherAlong(self.axis)(grad, node.input(2)) if node.needs(1) else None


def with_an_axis(a: Tensor) -> Tensor:
    """As in PyTorch, an op along an axis takes a tensor with no axes for one of one element."""
    return a if a.ndim else a.reshape(1)


def moved(a: Tensor, axis: int, place: int) -> Tensor:
    """A view with `axis` at `place`. Both count from the front."""
    if axis == place:
        return a
    order = [other for other in range(a.ndim) if other != axis]
    order.insert(place, axis)
    return permute(a, order)


def _as_index(taker: str, index: Operand, a: Tensor) -> Tensor:
    require_tensors(taker, a)
    return wrap(whole_numbers(as_tensor(index, a)._array))


def _as_list(taker: str, index: Operand, a: Tensor, axis: int) -> Tensor:
    """The checked positions of an index with one axis."""
    indices = with_an_axis(_as_index(taker, index, a))
    if indices.ndim != 1:
        raise ValueError(f"{taker} needs an index with one axis, not shape {indices.shape}")
    return wrap(_core.row_positions(indices._array, a.shape[axis], False))


def _require_same_dtype(taker: str, a: Tensor, source: Tensor) -> None:
    if source.dtype != a.dtype:
        raise TypeError(f"{taker} needs a source of {a.dtype}, but got {source.dtype}")


def pick_rows(table: Tensor, row_axes: int, positions: Tensor) -> Tensor:
    """`Gather`. If neighbours in memory lie in different rows, as for `x[:, ids]`, it goes along
    the rows' axis, so that it reads the table in order."""
    if row_axes != 1 or positions.ndim != 1 or table.strides[0] != 1 or table.size == len(table):
        return Gather(row_axes)(table, positions)
    lines = moved(table, 0, table.ndim - 1)
    index = wrap(positions._array.broadcast_to((*lines.shape[:-1], len(positions))))
    return moved(GatherAlong(table.ndim - 1)(lines, index), table.ndim - 1, 0)


@any_spelling
def gather(a: Tensor, axis: int, index: Operand) -> Tensor:
    """As PyTorch's: along axis 1, `result[i, j] = a[i, index[i, j]]`."""
    indices, table = _as_index("gather", index, a), with_an_axis(a)
    result = GatherAlong(as_axis(axis, table.ndim))(table, with_an_axis(indices))
    return result if indices.ndim else result.reshape(())


def _scatter(taker: str, a: Tensor, axis: int, index: Operand, src: Operand, adds: bool) -> Tensor:
    indices, table = with_an_axis(_as_index(taker, index, a)), with_an_axis(a)
    values = as_operand(src, a)
    if isinstance(values, Value):
        _require_same_dtype(taker, a, values)
        values = with_an_axis(values)
        pairs = zip(indices.shape, values.shape, strict=False)
        if values.ndim != indices.ndim or any(wanted > extent for wanted, extent in pairs):
            raise ValueError(
                f"{taker} got an index of shape {indices.shape}, which does not fit its source "
                f"of shape {values.shape}"
            )
        if values.shape != indices.shape:
            values = values[tuple(map(slice, indices.shape))]
    else:
        values = stored(values, a)
    result = ScatterAlong(as_axis(axis, table.ndim), adds)(table, values, indices)
    return result if a.ndim else result.reshape(())


@any_spelling
def scatter(
    a: Tensor, axis: int, index: Operand, src: Operand | None = None, *, value: float | None = None
) -> Tensor:
    """A copy of `a` in which, along axis 1, `result[i, index[i, j]] = src[i, j]`.

    `src` may be a number, which is also spelled `value`. Of repeated indices the last wins, though
    as in PyTorch each gets the gradient.
    """
    source = value if src is None else src
    if source is None or (src is not None and value is not None):
        raise TypeError("scatter needs either src or value")
    return _scatter("scatter", a, axis, index, source, adds=False)


@any_spelling
def scatter_add(a: Tensor, axis: int, index: Operand, src: Operand) -> Tensor:
    """A copy of `a` in which, along axis 1, `result[i, index[i, j]] += src[i, j]`."""
    if isinstance(src, Value.tensor_type) and (
        dtype := autocasting.dtype_for("scatter_add", a, src)
    ):
        a, src = a.astype(dtype), src.astype(dtype)
    return _scatter("scatter_add", a, axis, index, src, adds=True)


@any_spelling
def index_select(a: Tensor, axis: int, index: Operand) -> Tensor:
    """The entries along `axis` that `index`, which has one axis, lists."""
    require_tensors("index_select", a)
    axis = as_axis(axis, a.ndim)
    positions = _as_list("index_select", index, a, axis)
    return moved(pick_rows(moved(a, axis, 0), 1, positions), 0, axis)


@any_spelling
def index_add(a: Tensor, axis: int, index: Operand, source: Tensor, *, alpha: float = 1) -> Tensor:
    """`a`, plus `alpha` times each entry of `source` along `axis` at the place that `index` has."""
    require_tensors("index_add", a, source)
    _require_same_dtype("index_add", a, source)
    axis = as_axis(axis, a.ndim)
    positions = _as_list("index_add", index, a, axis)
    shape = (*a.shape[:axis], len(positions), *a.shape[axis + 1 :])
    if source.shape != shape:
        raise ValueError(f"index_add needs a source of shape {shape}, but got {source.shape}")
    values = source if alpha == 1 else (source * alpha).astype(a.dtype)
    if axis == a.ndim - 1:
        return ScatterAlong(axis, True)(a, values, wrap(positions._array.broadcast_to(shape)))
    rows = moved(values, axis, 0)
    sums = ScatterAdd((a.shape[axis], *rows.shape[1:]), 1, computed_in(a.dtype))(rows, positions)
    return (a + moved(sums, 0, axis)).astype(a.dtype)
