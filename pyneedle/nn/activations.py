"""Activations, and dropout."""

from __future__ import annotations

from pyneedle import ops
from pyneedle.nn.module import Module
from pyneedle.ops.activations import check_approximation, gelu, silu
from pyneedle.ops.arguments import as_number
from pyneedle.ops.dropout import check_probability
from pyneedle.runtime.habits import habits
from pyneedle.tensor import Tensor

__all__ = [
    "GELU",
    "Dropout",
    "Identity",
    "LeakyReLU",
    "LogSoftmax",
    "ReLU",
    "ReLU6",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Tanh",
]


class Identity(Module):
    def forward(self, x: Tensor) -> Tensor:
        return x


class ReLU(Module):
    def forward(self, x: Tensor) -> Tensor:
        return ops.relu(x)


class ReLU6(Module):
    def forward(self, x: Tensor) -> Tensor:
        return ops.relu6(x)


class LeakyReLU(Module):
    def __init__(self, negative_slope: float = 0.01) -> None:
        super().__init__()
        self.negative_slope = as_number(negative_slope)

    def forward(self, x: Tensor) -> Tensor:
        return ops.leaky_relu(x, self.negative_slope)


class Tanh(Module):
    def forward(self, x: Tensor) -> Tensor:
        return ops.tanh(x)


class Sigmoid(Module):
    def forward(self, x: Tensor) -> Tensor:
        return ops.sigmoid(x)


class GELU(Module):
    def __init__(self, approximate: str = "none") -> None:
        super().__init__()
        self.approximate = check_approximation(approximate)

    def forward(self, x: Tensor) -> Tensor:
        return gelu(x, self.approximate)


class SiLU(Module):
    def forward(self, x: Tensor) -> Tensor:
        return silu(x)


class _AlongAxis(Module):
    def __init__(self, axis: int | None = None, *, dim: int | None = None) -> None:
        super().__init__()
        self.axis = axis if dim is None else dim

    def _axis_for(self, x: Tensor) -> int:
        if self.axis is None and getattr(x, "ndim", 0) > 2 and not habits.needle_arguments:
            raise ValueError(
                f"{type(self).__name__} needs dim= for shape {x.shape}, since PyTorch's default is "
                "not the last axis"
            )
        return -1 if self.axis is None else self.axis


class Softmax(_AlongAxis):
    def forward(self, x: Tensor) -> Tensor:
        return ops.softmax(x, self._axis_for(x))


class LogSoftmax(_AlongAxis):
    def forward(self, x: Tensor) -> Tensor:
        return ops.log_softmax(x, self._axis_for(x))


class Dropout(Module):
    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        self.p = check_probability(p)

    def forward(self, x: Tensor) -> Tensor:
        return ops.dropout(x, self.p, self.training)
