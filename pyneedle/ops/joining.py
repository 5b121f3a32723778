"""Ops that join tensors along an axis, and those that part one into views."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from pyneedle import _core
from pyneedle._core import Array
from pyneedle.autograd.node import Node
from pyneedle.autograd.op import Gradients, Op
from pyneedle.autograd.value import wrap
from pyneedle.ops.arguments import Ints, any_spelling, as_axis, as_ints, checking_position
from pyneedle.ops.tuples import TensorTuple, TupleOp, flattened
from pyneedle.runtime.habits import habits

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

__all__ = [
    "Split",
    "Stack",
    "cat",
    "chunk",
    "concatenate",
    "split",
    "split_by_size",
    "stack",
    "unbind",
]


def _without(values: tuple[int, ...], axis: int) -> tuple[int, ...]:
    return values[:axis] + values[axis + 1 :]


def _entries(whole: Array, axis: int) -> list[Array]:
    shape, strides = _without(whole.shape, axis), _without(whole.strides, axis)
    offset, step = whole.offset, whole.strides[axis]
    return [whole.as_strided(shape, strides, offset + at * step) for at in range(whole.shape[axis])]


def _runs(whole: Array, axis: int, sizes: Sequence[int]) -> list[Array]:
    starts = itertools.accumulate(sizes, initial=0)
    return [whole.slice(axis, start, size, 1) for start, size in zip(starts, sizes, strict=False)]


def _parted(op: TupleOp, grad: Tensor) -> Gradients:
    """`op(grad)`. A gradient outside any graph is spared the op's work for each of the parts."""
    if grad.requires_grad:
        return op(grad)
    return [wrap(part) for part in op.compute_parts(grad._array)]


class _Join(Op):
    def __init__(self, axis: int = 0) -> None:
        self.axis = operator.index(axis)

    def __call__(self, *inputs: Tensor | TensorTuple) -> Tensor:
        """Takes the tensors one by one or, as needle's does, in a TensorTuple."""
        tensors: Any = inputs
        if TensorTuple in set(map(type, inputs)):
            tensors = flattened(inputs)
        if not tensors:
            raise ValueError(f"{type(self).__name__} needs at least one tensor")
        return super().__call__(*tensors)


class Stack(_Join):
    def compute(self, *parts: Array) -> Array:
        return _core.stack(parts, as_axis(self.axis, parts[0].ndim + 1))

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return _parted(Split(self.axis), grad)


class Cat(_Join):
    """The result has the memory order of the largest input, so channels-last data stays so."""

    sizes: Sequence[int] | None = None

    def compute(self, *parts: Array) -> Array:
        whole, sizes = _core.concatenate(parts, as_axis(self.axis, parts[0].ndim))
        if self.sizes not in (None, sizes):
            raise ValueError(f"this Cat has joined sizes {self.sizes}: make another for {sizes}")
        self.sizes = sizes
        return whole

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        assert self.sizes is not None
        return _parted(Chunk(self.sizes, as_axis(self.axis, grad.ndim)), grad)


class Split(TupleOp):
    """needle's split, which is PyTorch's unbind: one view for each entry, without the axis."""

    def __init__(self, axis: int = 0) -> None:
        self.axis = operator.index(axis)

    def compute_parts(self, a: Array) -> Sequence[Array]:
        return _entries(a, as_axis(self.axis, a.ndim))

    def gradient_of_parts(self, grads: TensorTuple, node: Node) -> Gradients:
        return (Stack(self.axis)(grads),)


class Chunk(TupleOp):
    def __init__(self, sizes: Sequence[int], axis: int = 0) -> None:
        self.sizes, self.axis = sizes, axis

    def compute_parts(self, a: Array) -> Sequence[Array]:
        return _runs(a, self.axis, self.sizes)

    def gradient_of_parts(self, grads: TensorTuple, node: Node) -> Gradients:
        return (cat(grads, self.axis),)


@any_spelling
def stack(args: Iterable[Tensor], axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis."""
    return Stack(axis)(*args)


@any_spelling
def cat(tensors: Iterable[Tensor], axis: int = 0) -> Tensor:
    """Join tensors along an axis that they have."""
    return Cat(axis)(*tensors)


concatenate = cat


def _refuse_size(axis: int) -> None:
    if isinstance(axis, list | tuple):
        raise TypeError(f"split takes an axis, as in needle: write x.split({axis}) for those sizes")
    if not habits.needle_arguments and operator.index(axis) > 0:
        raise TypeError(
            f"split(x, {axis}) names an axis in needle and a size in PyTorch: write "
            f"split(x, axis={axis}) to take that axis apart, or x.split({axis}) for that size"
        )


@checking_position(_refuse_size)
@any_spelling
def split(a: Tensor, axis: int = 0) -> TensorTuple:
    """needle's split: one view for each entry along `axis`, without that axis."""
    return Split(axis)(a)


@any_spelling
def unbind(a: Tensor, axis: int = 0) -> tuple[Tensor, ...]:
    """The same in a plain tuple, as PyTorch's."""
    return tuple(Split(axis)(a))


@any_spelling
def chunk(a: Tensor, chunks: int, axis: int = 0) -> tuple[Tensor, ...]:
    """At most `chunks` views of one size along `axis`; the last may be shorter."""
    if operator.index(chunks) < 1:
        raise ValueError(f"chunks must be at least 1, but is {chunks}")
    extent = a.shape[as_axis(axis, a.ndim)]
    return split_by_size(a, -(-extent // chunks) if extent else [0] * chunks, axis)


@any_spelling
def split_by_size(a: Tensor, split_size: Ints, axis: int = 0) -> tuple[Tensor, ...]:
    """PyTorch's split: views of the listed sizes, or of one size but for a shorter last."""
    extent = a.shape[as_axis(axis, a.ndim)]
    sizes = as_ints(split_size)
    if not isinstance(split_size, Iterable):
        (size,) = sizes
        if size < 0 or size == 0 < extent:
            raise ValueError(f"cannot split {extent} entries into parts of size {size}")
        sizes = tuple(min(size, extent - at) for at in range(0, extent, size)) if extent else (0,)
    if sum(sizes) != extent or min(sizes, default=0) < 0:
        raise ValueError(f"cannot split {extent} entries into parts of sizes {list(sizes)}")
    return tuple(Chunk(sizes, axis)(a))
