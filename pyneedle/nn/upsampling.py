"""Resizing images."""

from __future__ import annotations

from pyneedle.nn.module import Module
from pyneedle.ops.arguments import Ints
from pyneedle.ops.resampling import Scales, check_options, interpolate
from pyneedle.tensor import Tensor

__all__ = ["Upsample"]


class Upsample(Module):
    def __init__(
        self,
        size: Ints | None = None,
        scale_factor: Scales | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
    ) -> None:
        super().__init__()
        check_options(size, scale_factor, mode, align_corners)
        self.size, self.scale_factor = size, scale_factor
        self.mode, self.align_corners = mode, align_corners

    def forward(self, x: Tensor) -> Tensor:
        return interpolate(x, self.size, self.scale_factor, self.mode, self.align_corners)
