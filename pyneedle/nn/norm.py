"""Normalisation layers."""

from __future__ import annotations

from numpy.typing import DTypeLike

from pyneedle import init, ops
from pyneedle.autograd.value import require_tensors
from pyneedle.backend import DeviceLike
from pyneedle.nn.module import Module, Parameter
from pyneedle.nn.sizes import check_positive
from pyneedle.ops.arguments import Ints, as_ints
from pyneedle.tensor import Tensor

__all__ = ["BatchNorm1d", "BatchNorm2d", "GroupNorm", "LayerNorm", "LayerNorm1d", "RMSNorm"]


class BatchNorm1d(Module):
    """Normalises (N, C) or (N, C, L)."""

    fuses_relu = fuses_relu6 = True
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

    def forward(self, x: Tensor, relu: bool = False, relu6: bool = False) -> Tensor:
        require_tensors(type(self).__name__, x)
        if x.ndim not in self._ranks:
            raise ValueError(f"{type(self).__name__} needs {self._layout}, but got {x.shape}")
        state = self.weight, self.bias, self.running_mean, self.running_var
        return ops.batch_norm(x, *state, self.training, self.momentum, self.eps, relu, relu6=relu6)


class BatchNorm2d(BatchNorm1d):
    """Normalises (N, C, H, W)."""

    fuses_relu = fuses_relu6 = True
    _ranks = (4,)
    _layout = "(N, C, H, W)"


class GroupNorm(Module):
    """Normalises each image of (N, C, ...) over each of `num_groups` runs of channels."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__()
        check_positive(self, num_groups=num_groups, num_channels=num_channels)
        if num_channels % num_groups:
            raise ValueError(
                f"GroupNorm cannot divide {num_channels} channels into {num_groups} groups"
            )
        self.num_groups, self.num_channels = num_groups, num_channels
        self.eps, self.affine = eps, affine
        self.weight = self.bias = None
        if affine:
            self.weight = Parameter(init.ones(num_channels, device=device, dtype=dtype))
            self.bias = Parameter(init.zeros(num_channels, device=device, dtype=dtype))

    def forward(self, x: Tensor) -> Tensor:
        return ops.group_norm(x, self.num_groups, self.weight, self.bias, self.eps)


class LayerNorm(Module):
    """Normalises over the last axes, which have `normalized_shape`. The variance is biased."""

    def __init__(
        self,
        normalized_shape: Ints,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__()
        self.normalized_shape = shape = as_ints(normalized_shape)
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self.weight = self.bias = None
        if elementwise_affine:
            self.weight = Parameter(init.ones(shape, device=device, dtype=dtype))
        if elementwise_affine and bias:
            self.bias = Parameter(init.zeros(shape, device=device, dtype=dtype))

    def forward(self, x: Tensor) -> Tensor:
        require_tensors(type(self).__name__, x)
        weight: Tensor | None = self.weight
        if weight is None:
            weight = init.ones(self.normalized_shape, device=x.device, dtype=x.dtype)
        return ops.layer_norm(x, weight, self.bias, self.eps)


class LayerNorm1d(LayerNorm):
    """needle's name and arguments: over the last axis."""

    def __init__(
        self, dim: int, eps: float = 1e-5, device: DeviceLike = None, dtype: DTypeLike = "float32"
    ) -> None:
        super().__init__(dim, eps, device=device, dtype=dtype)
        self.dim = dim


class RMSNorm(Module):
    """Divides by the root mean square of the last axes. `eps` defaults to the dtype's."""

    def __init__(
        self,
        normalized_shape: Ints,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__()
        self.normalized_shape = shape = as_ints(normalized_shape)
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self.weight = None
        if elementwise_affine:
            self.weight = Parameter(init.ones(shape, device=device, dtype=dtype))

    def forward(self, x: Tensor) -> Tensor:
        return ops.rms_norm(x, self.normalized_shape, self.weight, self.eps)
