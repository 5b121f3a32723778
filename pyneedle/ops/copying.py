"""Ops that copy a tensor to another dtype, memory order or device."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pyneedle._core import Array, Device, UsmKind
from pyneedle.autograd.node import Node
from pyneedle.autograd.op import Gradients, Op
from pyneedle.runtime.dtypes import DType

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor


class Cast(Op):
    """A copy in a dtype, which may be the same one."""

    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype

    def compute(self, a: Array) -> Array:
        return a.copy(self.dtype)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (grad,)


class Compact(Op):
    def compute(self, a: Array) -> Array:
        return a.contiguous()

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (grad,)


class Transfer(Op):
    def __init__(self, source: Device, target: Device, usm: UsmKind) -> None:
        self.source, self.target, self.usm = source, target, usm

    def compute(self, a: Array) -> Array:
        return a.transfer(self.target, self.usm)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (grad.to(self.source),)
