"""NDArray's methods as functions: needle's `array_api`, under NumPy's names and signatures."""

from __future__ import annotations

from collections.abc import Sequence
from operator import (
    add,
    matmul,
    mul as multiply,
    neg as negative,
    pow as power,
    sub as subtract,
    truediv as divide,
)

from numpy.typing import DTypeLike

from pyneedle.backend import DeviceLike
from pyneedle.ndarray.devices import BackendDevice
from pyneedle.ndarray.strided import Ints, NDArray

__all__ = [
    "add",
    "array",
    "broadcast_to",
    "divide",
    "empty",
    "exp",
    "flip",
    "full",
    "log",
    "matmul",
    "max",
    "maximum",
    "min",
    "minimum",
    "multiply",
    "negative",
    "power",
    "reshape",
    "sqrt",
    "subtract",
    "sum",
    "swapaxes",
    "tanh",
    "transpose",
]


def array(a: object, dtype: DTypeLike | None = "float32", device: DeviceLike = None) -> NDArray:
    return NDArray(a, device, dtype)


def empty(shape: Ints, dtype: DTypeLike | None = "float32", device: DeviceLike = None) -> NDArray:
    return NDArray.make(shape, device=device, dtype=dtype)


def full(
    shape: tuple[int, ...],
    fill_value: float,
    dtype: DTypeLike | None = "float32",
    device: DeviceLike = None,
) -> NDArray:
    return BackendDevice.of(device).full(shape, fill_value, dtype)


def maximum(a: NDArray | float, b: NDArray | float) -> NDArray:
    return a.maximum(b) if isinstance(a, NDArray) else _checked(b).maximum(a)


def minimum(a: NDArray | float, b: NDArray | float) -> NDArray:
    return a.minimum(b) if isinstance(a, NDArray) else _checked(b).minimum(a)


def _checked(value: object) -> NDArray:
    if not isinstance(value, NDArray):
        raise TypeError(f"one argument must be an NDArray, but the last is {type(value).__name__}")
    return value


def transpose(a: NDArray, axes: Sequence[int] | None = None) -> NDArray:
    return a.T if axes is None else a.permute(axes)


broadcast_to = NDArray.broadcast_to
reshape = NDArray.reshape
swapaxes = NDArray.swapaxes
flip = NDArray.flip
log = NDArray.log
exp = NDArray.exp
tanh = NDArray.tanh
sqrt = NDArray.sqrt
sum = NDArray.sum
max = NDArray.max
min = NDArray.min
