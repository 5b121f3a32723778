"""The fully connected layer, and the reshape that feeds it."""

from __future__ import annotations

import math

from numpy.typing import DTypeLike

from pyneedle import init, ops
from pyneedle.autograd.value import require_tensors
from pyneedle.backend import DeviceLike
from pyneedle.nn.module import Module, Parameter
from pyneedle.tensor import Tensor

__all__ = ["Flatten", "Linear"]


class Linear(Module):
    """x @ weight + bias, with a weight of shape (in, out) and a bias of shape (1, out)."""

    fuses_relu = True

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        where: init.Options = {"device": device, "dtype": dtype}
        self.weight = Parameter(init.kaiming_uniform(in_features, out_features, **where))
        self.bias = None
        if bias:
            self.bias = Parameter(init.kaiming_uniform(out_features, 1, (1, out_features), **where))

    def forward(self, x: Tensor, relu: bool = False) -> Tensor:
        return ops.linear(x, self.weight, self.bias, relu)


class Flatten(Module):
    """Joins every axis but the first."""

    def forward(self, x: Tensor) -> Tensor:
        require_tensors("Flatten", x)
        return x.reshape((*x.shape[:1], math.prod(x.shape[1:])))
