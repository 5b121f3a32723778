"""Ops that change a tensor's shape or pick a part of it. They are views wherever they can be."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pyneedle import _core
from pyneedle._core import Array
from pyneedle.autograd import aliases
from pyneedle.autograd.node import Node
from pyneedle.autograd.op import Gradients, Op
from pyneedle.ops.arguments import Ints, any_spelling, as_axes, as_axis, as_ints
from pyneedle.runtime import indexing
from pyneedle.runtime.arrays import Shape

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

__all__ = [
    "BroadcastTo",
    "Dilate",
    "Flip",
    "Reshape",
    "Transpose",
    "UnDilate",
    "broadcast_to",
    "diagonal",
    "dilate",
    "expand",
    "flatten",
    "flip",
    "movedim",
    "narrow",
    "permute",
    "reshape",
    "squeeze",
    "transpose",
    "undilate",
    "unflatten",
    "unsqueeze",
]


class ViewOp(Op):
    """An op of one tensor whose result may lie in that tensor's memory."""

    def __call__(self, *inputs: Tensor) -> Tensor:
        view = super().__call__(*inputs)
        aliases.link(inputs[0], view)
        return view


class Reshape(ViewOp):
    def __init__(self, shape: Ints) -> None:
        self.shape = as_ints(shape)

    def compute(self, a: Array) -> Array:
        return a.reshape(self.shape)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (grad.reshape(node.input_shape(0)),)


class Transpose(ViewOp):
    """Swaps two axes: by default, the last two."""

    _reorders_axes = True

    def __init__(self, axes: Ints | None = None) -> None:
        self.axes = (-2, -1) if axes is None else as_ints(axes)
        if len(self.axes) != 2:
            raise ValueError(f"transpose swaps two axes, not {self.axes}; permute takes them all")

    def compute(self, a: Array) -> Array:
        return a.swap_axes(*self.axes)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (self(grad),)


class Permute(ViewOp):
    _reorders_axes = True

    def __init__(self, axes: Ints) -> None:
        self.axes = as_ints(axes)

    def compute(self, a: Array) -> Array:
        return a.permute(self.axes)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        rank = len(self.axes)
        return (permute(grad, sorted(range(rank), key=lambda at: self.axes[at] % rank)),)


class BroadcastTo(ViewOp):
    def __init__(self, shape: Ints) -> None:
        self.shape = as_ints(shape)

    def compute(self, a: Array) -> Array:
        return a.broadcast_to(self.shape)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (grad,)


class Slice(ViewOp):
    def __init__(self, index: indexing.Index) -> None:
        self.index = index

    def compute(self, a: Array) -> Array:
        return indexing.view(a, self.index)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (Unslice(self.index, node.input_shape(0))(grad),)


def empty_in_order(like: Array, shape: Sequence[int]) -> Array:
    """An array of `shape` with the dtype and the memory order of `like`, which has as many axes."""
    order = like.order
    whole = _core.empty(like.device, [shape[axis] for axis in order], like.dtype)
    return whole.permute([order.index(axis) for axis in range(len(order))])


class Unslice(Op):
    """Zeros of a shape, with the input at an index."""

    def __init__(self, index: indexing.Index, shape: Shape) -> None:
        self.index, self.shape = index, shape

    def compute(self, part: Array) -> Array:
        if part.ndim == len(self.shape):
            whole = empty_in_order(part, self.shape)
        else:
            whole = _core.empty(part.device, self.shape, part.dtype)
        whole.assign(0)
        indexing.view(whole, self.index).assign(part)
        return whole

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (Slice(self.index)(grad),)


def _diagonal_of(a: Array, axes: tuple[int, int], offset: int) -> Array:
    rows, columns = axes
    first_row, first_column = max(-offset, 0), max(offset, 0)
    length = max(min(a.shape[rows] - first_row, a.shape[columns] - first_column), 0)
    others = [axis for axis in range(a.ndim) if axis not in axes]
    start = first_row * a.strides[rows] + first_column * a.strides[columns] if length else 0
    return a.as_strided(
        [*(a.shape[axis] for axis in others), length],
        [*(a.strides[axis] for axis in others), a.strides[rows] + a.strides[columns]],
        a.offset + start,
    )


class Diagonal(ViewOp):
    def __init__(self, axes: tuple[int, int], offset: int) -> None:
        self.axes, self.offset = axes, offset

    def compute(self, a: Array) -> Array:
        return _diagonal_of(a, self.axes, self.offset)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (Undiagonal(self, node.input_shape(0))(grad),)


class Undiagonal(Op):
    """Zeros of a shape, with the input on a diagonal."""

    def __init__(self, diagonal: Diagonal, shape: Shape) -> None:
        self.diagonal, self.shape = diagonal, shape

    def compute(self, part: Array) -> Array:
        whole = _core.full(part.device, self.shape, part.dtype, 0)
        self.diagonal.compute(whole).assign(part)
        return whole

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (self.diagonal(grad),)


def _stepped(a: Array, axes: Ints | None, step: int) -> Array:
    stepped = as_axes(axes, a.ndim)
    steps = (step if axis in stepped else 1 for axis in range(a.ndim))
    return indexing.view(a, tuple(slice(None, None, step) for step in steps))


class Flip(Op):
    """A copy, as in PyTorch. `x[::-1]` is the view."""

    def __init__(self, axes: Ints | None = None) -> None:
        self.axes = None if axes is None else as_ints(axes)

    def compute(self, a: Array) -> Array:
        return _stepped(a, self.axes, -1).copy(a.dtype)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (self(grad),)


class _Dilation(ViewOp):
    def __init__(self, axes: Ints, dilation: int) -> None:
        self.axes, self.dilation = as_ints(axes), operator.index(dilation)
        if dilation < 0:
            raise ValueError(f"dilation counts zeros, so it cannot be {dilation}")


class Dilate(_Dilation):
    """Puts `dilation` zeros after every element along `axes`, the last one included."""

    def __init__(self, axes: Ints, dilation: int, shape: Shape | None = None) -> None:
        super().__init__(axes, dilation)
        # For undoing an UnDilate of extents that are no multiple of the step.
        self.shape = shape

    def compute(self, a: Array) -> Array:
        axes, step = as_axes(self.axes, a.ndim), self.dilation + 1
        shape = self.shape or [n * step if axis in axes else n for axis, n in enumerate(a.shape)]
        whole = _core.full(a.device, shape, a.dtype, 0)
        _stepped(whole, axes, step).assign(a)
        return whole

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (undilate(grad, self.axes, self.dilation),)


class UnDilate(_Dilation):
    """Keeps the first of every `dilation + 1` elements along `axes`."""

    def compute(self, a: Array) -> Array:
        return _stepped(a, self.axes, self.dilation + 1)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (Dilate(self.axes, self.dilation, node.input_shape(0))(grad),)


def reshape(a: Tensor, shape: Ints) -> Tensor:
    return Reshape(shape)(a)


def strict_view(a: Tensor, shape: Ints) -> Tensor:
    """`reshape`, but while a result that had to be copied lives, it and `a` refuse writes.

    Refusing to copy would not do: many ops keep their input's memory order, or give channels-last
    memory, where PyTorch's give row-major memory that can be viewed in any shape.
    """
    result = reshape(a, shape)
    if a.size > 0 and result._array.buffer_id != a._array.buffer_id:
        aliases.note_view_copy(a, result)
    return result


def transpose(a: Tensor, axes: Ints | None = None) -> Tensor:
    return Transpose(axes)(a)


def permute(a: Tensor, axes: Ints) -> Tensor:
    return Permute(axes)(a)


def broadcast_to(a: Tensor, shape: Ints) -> Tensor:
    return BroadcastTo(shape)(a)


def expand(a: Tensor, shape: Ints) -> Tensor:
    """`broadcast_to`, where -1 keeps the length of an axis that `a` has."""
    sizes = as_ints(shape)
    added = len(sizes) - a.ndim
    kept = [
        a.shape[at - added] if n == -1 and at >= added >= 0 else n for at, n in enumerate(sizes)
    ]
    return broadcast_to(a, kept)


def diagonal(a: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A view without the two axes, and with their diagonal as its last."""
    rows, columns = as_axes((dim1, dim2), a.ndim)
    return Diagonal((rows, columns), operator.index(offset))(a)


@any_spelling
def flip(a: Tensor, axes: Ints | None = None) -> Tensor:
    return Flip(axes)(a)


def dilate(a: Tensor, axes: Ints, dilation: int) -> Tensor:
    return Dilate(axes, dilation)(a)


def undilate(a: Tensor, axes: Ints, dilation: int) -> Tensor:
    return UnDilate(axes, dilation)(a)


def flatten(a: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge the axes from `start_dim` to `end_dim`, both included."""
    shape = a.shape or (1,)
    start, end = as_axis(start_dim, len(shape)), as_axis(end_dim, len(shape)) + 1
    if start >= end:
        raise ValueError(f"start_dim {start_dim} comes after end_dim {end_dim} in shape {a.shape}")
    return reshape(a, (*shape[:start], math.prod(shape[start:end]), *shape[end:]))


@any_spelling
def unflatten(a: Tensor, axis: int, sizes: Ints) -> Tensor:
    """Split one axis into several."""
    at = as_axis(axis, a.ndim)
    return reshape(a, (*a.shape[:at], *as_ints(sizes), *a.shape[at + 1 :]))


@any_spelling
def narrow(a: Tensor, axis: int, start: int, length: int) -> Tensor:
    """A view of `length` entries along `axis`. Unlike a slice, they must all exist."""
    at = as_axis(axis, a.ndim)
    first = start + a.shape[at] if start < 0 else start
    if not 0 <= first <= first + length <= a.shape[at]:
        raise IndexError(f"axis {at} of shape {a.shape} has no {length} entries from {start} on")
    return Slice((*[slice(None)] * at, slice(first, first + length)))(a)


def movedim(a: Tensor, source: Ints, destination: Ints) -> Tensor:
    """Put the axes `source` at the places `destination`. The others keep their order."""
    moved, places = as_axes(source, a.ndim), as_axes(destination, a.ndim)
    if len(moved) != len(places):
        raise ValueError(f"movedim needs a place for each axis, but got {places} for {moved}")
    order = [axis for axis in range(a.ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return permute(a, order)


@any_spelling
def squeeze(a: Tensor, axes: Ints | None = None) -> Tensor:
    """Drop those of `axes` that have length one."""
    chosen = as_axes(axes, a.ndim)
    return reshape(a, [n for axis, n in enumerate(a.shape) if n != 1 or axis not in chosen])


@any_spelling
def unsqueeze(a: Tensor, axis: int) -> Tensor:
    at = as_axis(axis, a.ndim + 1)
    return reshape(a, (*a.shape[:at], 1, *a.shape[at:]))
