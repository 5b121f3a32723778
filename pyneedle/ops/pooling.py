"""Pooling over the last two axes of (N, C, H, W)."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pyneedle import _core
from pyneedle._core import Array, PoolOptions
from pyneedle.autograd.node import Node
from pyneedle.autograd.op import Gradients, Op, first_order
from pyneedle.ops.arguments import Ints, as_pair

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

__all__ = ["adaptive_avg_pool2d", "avg_pool2d", "max_pool2d"]


class _Pool(Op):
    def __init__(self, options: PoolOptions) -> None:
        self.options = options

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        result = _core.pool_backward(grad._array, node.extra, node.input_shape(0), self.options)
        return (first_order(result, grad, node),)


class MaxPool(_Pool):
    def compute(self, x: Array) -> tuple[Array, Array]:
        return _core.max_pool(x, self.options)


class AvgPool(_Pool):
    def compute(self, x: Array) -> Array:
        return _core.average_pool(x, self.options)


def _sliding(kernel_size: Ints, stride: Ints | None, padding: Ints) -> PoolOptions:
    size = as_pair("kernel_size", kernel_size)
    step = size if stride is None else as_pair("stride", stride)
    return PoolOptions(size, step, as_pair("padding", padding), False)


def max_pool2d(
    x: Tensor, kernel_size: Ints, stride: Ints | None = None, padding: Ints = 0
) -> Tensor:
    return MaxPool(_sliding(kernel_size, stride, padding))(x)


def avg_pool2d(
    x: Tensor, kernel_size: Ints, stride: Ints | None = None, padding: Ints = 0
) -> Tensor:
    """Padding counts as zeros in the average."""
    return AvgPool(_sliding(kernel_size, stride, padding))(x)


def adaptive_avg_pool2d(x: Tensor, size: Ints) -> Tensor:
    return AvgPool(PoolOptions(as_pair("size", size), (1, 1), (0, 0), True))(x)
