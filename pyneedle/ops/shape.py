"""Ops that change a tensor's shape or pick a part of it. They are views wherever they can be."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pyneedle import _core, indexing
from pyneedle._core import Array
from pyneedle.arrays import Shape
from pyneedle.autograd.node import Node
from pyneedle.autograd.op import Gradients, Op
from pyneedle.ops.arguments import Ints, as_ints

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

__all__ = [
    "BroadcastTo",
    "Permute",
    "Reshape",
    "Transpose",
    "broadcast_to",
    "permute",
    "reshape",
    "transpose",
]


class Reshape(Op):
    def __init__(self, shape: Ints) -> None:
        self.shape = as_ints(shape)

    def compute(self, a: Array) -> Array:
        return a.reshape(self.shape)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (grad.reshape(node.input_shape(0)),)


class Transpose(Op):
    """Swaps two axes: by default, the last two."""

    def __init__(self, axes: Ints | None = None) -> None:
        self.axes = (-2, -1) if axes is None else as_ints(axes)
        if len(self.axes) != 2:
            raise ValueError(f"transpose swaps two axes, not {self.axes}; permute takes them all")

    def compute(self, a: Array) -> Array:
        return a.swap_axes(*self.axes)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (self(grad),)


class Permute(Op):
    def __init__(self, axes: Ints) -> None:
        self.axes = as_ints(axes)

    def compute(self, a: Array) -> Array:
        return a.permute(self.axes)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        rank = len(self.axes)
        return (permute(grad, sorted(range(rank), key=lambda at: self.axes[at] % rank)),)


class BroadcastTo(Op):
    def __init__(self, shape: Ints) -> None:
        self.shape = as_ints(shape)

    def compute(self, a: Array) -> Array:
        return a.broadcast_to(self.shape)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (grad,)


class Slice(Op):
    def __init__(self, index: indexing.Index) -> None:
        self.index = index

    def compute(self, a: Array) -> Array:
        return indexing.view(a, self.index)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (Unslice(self.index, node.input_shape(0))(grad),)


class Unslice(Op):
    """Zeros of a shape, with the input at an index."""

    def __init__(self, index: indexing.Index, shape: Shape) -> None:
        self.index, self.shape = index, shape

    def compute(self, part: Array) -> Array:
        whole = _core.full(part.device, self.shape, part.dtype, 0)
        indexing.view(whole, self.index).assign(part)
        return whole

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (Slice(self.index)(grad),)


def reshape(a: Tensor, shape: Ints) -> Tensor:
    return Reshape(shape)(a)


def transpose(a: Tensor, axes: Ints | None = None) -> Tensor:
    return Transpose(axes)(a)


def permute(a: Tensor, axes: Ints) -> Tensor:
    return Permute(axes)(a)


def broadcast_to(a: Tensor, shape: Ints) -> Tensor:
    return BroadcastTo(shape)(a)
