"""Reductions, and the ops that scan, sort, pick or write along an axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from pyneedle import ops
from pyneedle.ops import advanced_indexing, lookup
from pyneedle.ops.along_axis import with_an_axis
from pyneedle.runtime.dtypes import DType, is_narrow
from pyneedle.tensor import Tensor
from pyneedle.torch_backend.lowering.table import Row, add_rows, lowers, refuse

Axes = int | Sequence[int] | None


def _reduced(
    function: Callable[..., Tensor], x: Tensor, axes: Axes, keep: bool, **more: Any
) -> Tensor:
    """To PyTorch, an empty list of axes means all, and a tensor with no axes has an axis 0."""
    is_all = x.ndim == 0 or (not isinstance(axes, int) and not axes)
    return function(x, axes=None if is_all else axes, keepdims=keep, **more)


def _reduction(function: Callable[..., Tensor]) -> Row:
    def reduce(x: Tensor, axes: Axes = None, keep: bool = False, *, dtype: DType) -> Tensor:
        return _reduced(function, x.astype(dtype), axes, keep).astype(dtype)

    return reduce


def _spread(function: Callable[..., Tensor]) -> Row:
    def reduce(x: Tensor, axes: Axes, *, correction: float | None, keepdim: bool) -> Tensor:
        return _reduced(
            function, x, axes, keepdim, correction=1 if correction is None else correction
        )

    return reduce


def _with_mean(spread: Row) -> Row:
    return lambda x, axes, *, correction, keepdim: (
        spread(x, axes, correction=correction, keepdim=keepdim),
        _reduced(ops.mean, x, axes, keepdim),
    )


def _truth(function: Callable[..., Tensor]) -> Row:
    def reduce(x: Tensor, axes: Axes = None, keep: bool = False, *, dtype: DType) -> Tensor:
        if axes is not None and not isinstance(axes, int) and not axes:
            return x.bool().astype(dtype)
        return _reduced(function, x, axes, keep).astype(dtype)

    return reduce


def _position(function: Callable[..., Tensor]) -> Row:
    return lambda x, axis, keep: function(x, axis if x.ndim else None, keep)


def _along(function: Callable[..., Tensor]) -> Row:
    def apply(x: Tensor, axis: int, *, dtype: DType) -> Tensor:
        # The kernel widens 16-bit floats as it reads them.
        x = x if is_narrow(x.dtype) and dtype == "float32" else x.astype(dtype)
        return function(with_an_axis(x), axis, dtype=dtype).reshape(x.shape)

    return apply


@lowers("linalg_vector_norm")
def vector_norm(x: Tensor, order: float, axes: Axes, keep: bool, *, dtype: DType) -> Tensor:
    return _reduced(ops.norm, x.astype(dtype), axes, keep, p=order)


def _as_index(indices: Sequence[Tensor | None]) -> tuple[Tensor | slice, ...]:
    arrays = [each for each in indices if each is not None]
    refuse(any(each.dtype.kind != "i" for each in arrays), "a mask as an index")
    # Ours takes an index with no axes for an integer, which puts the picked axes elsewhere.
    rank = max(each.ndim for each in arrays)
    return tuple(
        slice(None) if each is None else each if each.ndim or not rank else each.reshape(1)
        for each in indices
    )


@lowers("index_put")
def index_put(x: Tensor, indices: Sequence[Tensor | None], values: Tensor, adds: bool) -> Tensor:
    mask = indices[0]
    if len(indices) == 1 and mask is not None and mask.dtype.kind == "b" and values.size == 1:
        mask, value = mask.reshape((*mask.shape, *[1] * (x.ndim - mask.ndim))), values.reshape(())
        return ops.where(mask, x + value if adds else value, x).astype(x.dtype)
    result = x.new_zeros(x.shape) if adds else x.clone()
    if not adds:
        result[_as_index(indices)] = values
        return result
    selection = advanced_indexing.select(result, _as_index(indices))
    table, row_axes, positions, order = selection
    refuse(table.strides != result.strides, "sums at an index that skips the first axes")
    rows = values.broadcast_to(selection.shape).permute([*map(order.index, range(len(order)))])
    return x + lookup.ScatterAdd(x.shape, row_axes)(rows, positions)


@lowers("index_copy")
def index_copy(x: Tensor, axis: int, index: Tensor, source: Tensor) -> Tensor:
    return ops.scatter(x, axis, _along_axis(index, axis, source), source)


@lowers("index_fill.int_Scalar index_fill.int_Tensor")
def index_fill(x: Tensor, axis: int, index: Tensor, value: Tensor | float) -> Tensor:
    is_filled = x.new_zeros(with_an_axis(x).shape[axis], dtype="bool")
    is_filled[with_an_axis(index)] = True
    return ops.masked_fill(x, _along_axis(is_filled, axis, x), value)


def _along_axis(line: Tensor, axis: int, like: Tensor) -> Tensor:
    shape = [line.size if at == axis % like.ndim else 1 for at in range(like.ndim)]
    return line.reshape(shape).broadcast_to(like.shape)


@lowers("embedding")
def embedding(
    weight: Tensor, ids: Tensor, padding: int, by_frequency: bool, sparse: bool
) -> Tensor:
    refuse(by_frequency or sparse, "scale_grad_by_freq, or sparse gradients")
    return ops.embedding(weight, ids, None if padding < 0 else padding)


@lowers("gather")
def gather(x: Tensor, axis: int, index: Tensor, *, sparse_grad: bool) -> Tensor:
    refuse(sparse_grad, "sparse gradients")
    return ops.gather(x, axis, index)


@lowers("one_hot")
def one_hot(labels: Tensor, classes: int) -> Tensor:
    refuse(classes < 0, "a number of classes that depends on the labels")
    return ops.scatter(labels.new_zeros((*labels.shape, classes)), -1, labels.unsqueeze(-1), 1)


add_rows(
    {
        "sum sum.dim_IntList": _reduction(ops.summation),
        "mean mean.dim": _reduction(ops.mean),
        "max amax": _reduction(ops.amax),
        "min amin": _reduction(ops.amin),
        "logsumexp": _reduction(ops.logsumexp),
        "var.correction": _spread(ops.var),
        "std.correction": _spread(ops.std),
        "var_mean.correction": _with_mean(_spread(ops.var)),
        "std_mean.correction": _with_mean(_spread(ops.std)),
        "any any.dim any.dims": _truth(Tensor.any),
        "all all.dim all.dims": _truth(Tensor.all),
        "argmax": _position(ops.argmax),
        "argmin": _position(ops.argmin),
        "max.dim": lambda x, axis, keep: x.max(dim=axis, keepdim=keep),
        "min.dim": lambda x, axis, keep: x.min(dim=axis, keepdim=keep),
        "softmax.int": _along(ops.softmax),
        "log_softmax.int": _along(ops.log_softmax),
        "cumsum": _along(ops.cumsum),
        "sort": ops.sort,
        "sort.stable": lambda x, *, stable, dim, descending: ops.sort(x, dim, descending),
        "topk": ops.topk,
        "index.Tensor _unsafe_index.Tensor": lambda x, indices: x[_as_index(indices)],
        "index_select": ops.index_select,
        "index_add": ops.index_add,
        "scatter.src scatter.value": ops.scatter,
        "scatter_add": ops.scatter_add,
    }
)
