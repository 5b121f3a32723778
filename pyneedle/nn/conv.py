"""Convolution layers. They take and give channels first, and keep them last in memory."""

from __future__ import annotations

import math

from numpy.typing import DTypeLike

from pyneedle import init, ops
from pyneedle.backend import DeviceLike
from pyneedle.nn.module import Module, Parameter
from pyneedle.ops.arguments import Ints, as_ints, as_pair
from pyneedle.ops.convolution import Padding, as_single, check_named_padding
from pyneedle.ops.creation import Options
from pyneedle.tensor import Tensor

__all__ = ["Conv", "Conv1d", "Conv2d", "ConvTranspose2d"]


class _Convolution(Module):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints,
        padding: Padding,
        dilation: Ints,
        groups: int,
    ) -> None:
        super().__init__()
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{groups} groups do not divide {in_channels} input and {out_channels} output "
                "channels"
            )
        if isinstance(padding, str):
            check_named_padding(padding, stride)
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride = kernel_size, stride
        self.padding, self.dilation = padding, dilation

    def _weight_shape(self, channels: tuple[int, int]) -> tuple[int, ...]:
        return (*as_pair("kernel_size", self.kernel_size), *channels)

    def _draw(
        self, channels: tuple[int, int], bias: bool, device: DeviceLike, dtype: DTypeLike
    ) -> None:
        where: Options = {"device": device, "dtype": dtype}
        shape = self._weight_shape(channels)
        if min(shape) < 1:
            raise ValueError(f"a conv's kernel size and channels must be positive, not {shape}")
        fan_in = math.prod(shape) // channels[1]
        self.weight = Parameter(init.kaiming_uniform(fan_in, channels[1], shape, **where))
        self.bias = None
        if bias:
            bound = 1 / math.sqrt(fan_in)
            self.bias = Parameter(init.rand(self.out_channels, low=-bound, high=bound, **where))


class _Correlation(_Convolution):
    """The constructor that Conv1d and Conv2d share."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Padding = 0,
        dilation: Ints = 1,
        groups: int = 1,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, padding, dilation, groups)
        self._draw((in_channels // groups, out_channels), bias, device, dtype)


class Conv1d(_Correlation):
    """PyTorch's arguments and weight: (out_channels, in_channels / groups, K)."""

    fuses_relu = True

    def _weight_shape(self, channels: tuple[int, int]) -> tuple[int, ...]:
        return (*channels[::-1], as_single("kernel_size", self.kernel_size))

    def forward(self, x: Tensor, relu: bool = False) -> Tensor:
        return ops.conv1d(
            x, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups, relu
        )


class Conv2d(_Correlation):
    """PyTorch's arguments, with needle's weight: (KH, KW, in_channels / groups, out_channels)."""

    fuses_relu = True

    def forward(self, x: Tensor, relu: bool = False) -> Tensor:
        return ops.conv2d(
            x, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups, relu
        )


class Conv(Conv2d):
    """needle's conv layer: a square kernel, padded by half its size."""

    fuses_relu = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        size, step = as_ints(kernel_size)[0], as_ints(stride)[0]
        super().__init__(
            in_channels, out_channels, size, step, size // 2, bias=bias, device=device, dtype=dtype
        )


class ConvTranspose2d(_Convolution):
    """PyTorch's arguments, with the weight (KH, KW, out_channels / groups, in_channels)."""

    padding: Ints

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Ints = 1,
        device: DeviceLike = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, padding, dilation, groups)
        self.output_padding = output_padding
        self._draw((out_channels // groups, in_channels), bias, device, dtype)

    def forward(self, x: Tensor) -> Tensor:
        settings = self.stride, self.padding, self.output_padding, self.groups, self.dilation
        return ops.conv_transpose2d(x, self.weight, self.bias, *settings)
