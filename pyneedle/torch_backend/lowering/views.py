"""Sizes, views, copies and joins. Only `evaluation.py` copies for the sake of a layout."""

from __future__ import annotations

from collections.abc import Sequence

from pyneedle import ops
from pyneedle.runtime.dtypes import DType
from pyneedle.tensor import Tensor
from pyneedle.torch_backend.lowering.table import add_rows, lowers


def at_axis(x: Tensor, axis: int, index: int | slice) -> tuple[int | slice, ...]:
    return (*[slice(None)] * (axis % x.ndim), index)


@lowers("slice.Tensor")
def slice_of(x: Tensor, axis: int, start: int | None, end: int | None, step: int) -> Tensor:
    part = slice(start, end, step)
    length = x.shape[axis]
    return x if len(range(length)[part]) == length else x[at_axis(x, axis, part)]


@lowers("to.dtype to.device to.dtype_layout")
def convert(x: Tensor, *, dtype: DType) -> Tensor:
    return x.astype(dtype)


@lowers("copy")
def copy(x: Tensor, source: Tensor) -> Tensor:
    return source.astype(x.dtype).broadcast_to(x.shape)


@lowers("cat")
def cat(parts: Sequence[Tensor], axis: int, *, dtype: DType) -> Tensor:
    # A cache of keys starts as an empty vector, which PyTorch joins to any shape.
    kept = [part for part in parts if part.shape != (0,) or part.requires_grad] or parts[:1]
    converted = [part.astype(dtype) for part in kept]
    return converted[0] if len(converted) == 1 else ops.cat(converted, axis)


@lowers("stack")
def stack(parts: Sequence[Tensor], axis: int, *, dtype: DType) -> Tensor:
    return ops.stack([part.astype(dtype) for part in parts], axis)


@lowers("pad")
def pad(x: Tensor, amounts: Sequence[int], mode: str, value: float | None) -> Tensor:
    return ops.pad(x, amounts, mode, value) if any(amounts) or mode != "constant" else x


@lowers("squeeze squeeze.dim squeeze.dims")
def squeeze(x: Tensor, axes: int | Sequence[int] | None = None) -> Tensor:
    return ops.squeeze(x, axes) if x.ndim else x


add_rows(
    {
        "sym_size.int": lambda x, axis: x.shape[axis],
        "sym_numel": lambda x: x.size,
        "alias clone contiguous lift_fresh_copy": lambda x: x,
        "detach": Tensor.detach,
        "view reshape _unsafe_view": ops.reshape,
        "expand": ops.expand,
        "unsqueeze": ops.unsqueeze,
        "permute": ops.permute,
        "t": Tensor.t,
        "transpose.int": lambda x, a, b: x.transpose(a, b) if x.ndim else x,
        "diagonal": ops.diagonal,
        "select.int": lambda x, axis, index: x[at_axis(x, axis, index)],
        "split.Tensor split_with_sizes unsafe_split.Tensor": ops.split_by_size,
        "unbind.int": ops.unbind,
        "constant_pad_nd": lambda x, amounts, value: pad(x, amounts, "constant", value),
        "flip": lambda x, axes: ops.flip(x, axes) if x.ndim else x,
        "roll": lambda x, shifts, axes: ops.roll(x, shifts, axes or None),
        "repeat": ops.repeat,
        "tril": ops.tril,
        "triu": ops.triu,
    }
)
