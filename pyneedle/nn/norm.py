"""Normalisation layers."""

from __future__ import annotations

from numpy.typing import DTypeLike

from pyneedle import init, ops
from pyneedle.backend import DeviceLike
from pyneedle.nn.module import Module, Parameter
from pyneedle.tensor import Tensor


class BatchNorm1d(Module):
    """Normalises (N, C) or (N, C, L). As in needle, the running variance is the biased one."""

    fuses_relu = True
    _ranks: tuple[int, ...] = (2, 3)
    _layout = "(N, C) or (N, C, L)"

    def __init__(
        self,
        dim: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        device: DeviceLike = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__()
        self.dim, self.eps, self.momentum = dim, eps, momentum
        self.weight = Parameter(init.ones(dim, device=device, dtype=dtype))
        self.bias = Parameter(init.zeros(dim, device=device, dtype=dtype))
        self.running_mean = init.zeros(dim, device=device, dtype=dtype)
        self.running_var = init.ones(dim, device=device, dtype=dtype)

    def forward(self, x: Tensor, relu: bool = False) -> Tensor:
        if x.ndim not in self._ranks:
            raise ValueError(f"{type(self).__name__} needs {self._layout}, but got {x.shape}")
        state = self.weight, self.bias, self.running_mean, self.running_var
        return ops.batch_norm(x, *state, self.training, self.momentum, self.eps, relu)


class BatchNorm2d(BatchNorm1d):
    """Normalises (N, C, H, W)."""

    fuses_relu = True
    _ranks = (4,)
    _layout = "(N, C, H, W)"
