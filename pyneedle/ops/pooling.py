"""Pooling over the last two axes of (N, C, H, W)."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pyneedle import _core
from pyneedle._core import Array, PoolOptions
from pyneedle.autograd.node import Node
from pyneedle.autograd.op import Gradients, Op
from pyneedle.autograd.value import require_tensors, wrap
from pyneedle.ops.along_axis import gather
from pyneedle.ops.arguments import Ints, as_pair
from pyneedle.ops.creation import arange
from pyneedle.ops.reductions import Mean
from pyneedle.runtime.arrays import Shape
from pyneedle.runtime.dtypes import is_floating

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

__all__ = ["adaptive_avg_pool2d", "avg_pool2d", "max_pool2d"]


class _Pool(Op):
    def __init__(self, options: PoolOptions) -> None:
        self.options = options

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        winners = () if node.extra is None else (wrap(node.extra),)
        return (PoolGradient(self.options, node.input_shape(0), bool(winners))(grad, *winners),)


class PoolGradient(Op):
    """Takes the output's gradient, and max pooling's winners. It is linear in the first."""

    def __init__(self, options: PoolOptions, input_shape: Shape, is_max: bool) -> None:
        self.options, self.input_shape, self.is_max = options, input_shape, is_max
        self.reads = ((1,),) if is_max else ()

    def compute(self, grad: Array, winners: Array | None = None) -> Array:
        return _core.pool_backward(grad, winners, self.input_shape, self.options)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        if not self.is_max:
            return (AvgPool(self.options)(grad),)
        winners = node.input(1)
        images, channels, height, width = grad.shape
        pixels = self._pixels(winners, width).flatten(2)
        picked = gather(grad.reshape((images, channels, height * width)), 2, pixels)
        return (picked.reshape(winners.shape),)

    def _pixels(self, winners: Tensor, width: int) -> Tensor:
        """From each maximum's place in its window to its place in the image, both row-major."""
        steps = zip(winners.shape[2:], self.options.stride, self.options.padding, strict=True)
        tops, lefts = (
            arange(count, device=winners.device) * stride - padding
            for count, stride, padding in steps
        )
        places, window_width = winners.astype("int64"), self.options.size[1]
        return (tops[:, None] + places // window_width) * width + lefts + places % window_width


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
    require_tensors("adaptive_avg_pool2d", x)
    cells = as_pair("size", size)
    if cells == (1, 1) and x.ndim == 4 and x.size and is_floating(x.dtype):
        # A mean takes any layout as it is, and its gradient is a view.
        return Mean((2, 3), keepdims=True)(x)
    return AvgPool(PoolOptions(cells, (1, 1), (0, 0), True))(x)
