"""Checks of a layer's sizes and inputs, whose errors name the layer."""

from __future__ import annotations

import operator

from pyneedle.autograd.value import describe
from pyneedle.tensor import Tensor


def check_positive(layer: object, **sizes: int) -> None:
    for name, size in sizes.items():
        if operator.index(size) < 1:
            raise ValueError(f"{type(layer).__name__}'s {name} must be at least 1, but is {size}")


def check_shape(layer: object, role: str, tensor: Tensor, *shape: int | str) -> Tensor:
    """A string in `shape` names an axis of any length."""
    name = type(layer).__name__
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} needs {role} that is a Tensor, not {describe(tensor)}")
    pairs = zip(shape, tensor.shape, strict=False)
    if tensor.ndim != len(shape) or not all(isinstance(a, str) or a == b for a, b in pairs):
        wanted = ", ".join(map(str, shape))
        raise ValueError(f"{name} needs {role} of shape ({wanted}), but got {tensor.shape}")
    return tensor
