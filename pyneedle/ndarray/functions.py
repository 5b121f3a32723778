"""NDArray's methods as functions: needle's `array_api`, under NumPy's names and signatures."""

from __future__ import annotations

from collections.abc import Callable
from operator import (
    add,
    matmul,
    mul as multiply,
    neg as negative,
    pow as power,
    sub as subtract,
    truediv as divide,
)

import numpy as np
from numpy.typing import DTypeLike

from pyneedle._core import Opcode, Reduction
from pyneedle.backend import DeviceLike
from pyneedle.ndarray.devices import BackendDevice
from pyneedle.ndarray.strided import Ints, NDArray, apply

__all__ = [
    "absolute",
    "add",
    "array",
    "broadcast_to",
    "cos",
    "divide",
    "empty",
    "exp",
    "expand_dims",
    "flip",
    "full",
    "log",
    "matmul",
    "maximum",
    "mean",
    "minimum",
    "multiply",
    "negative",
    "ones",
    "ones_like",
    "power",
    "reshape",
    "sign",
    "sin",
    "sqrt",
    "squeeze",
    "subtract",
    "sum",
    "swapaxes",
    "tanh",
    "transpose",
    "where",
    "zeros",
    "zeros_like",
]


def array(a: object, dtype: DTypeLike | None = "float32", device: DeviceLike = None) -> NDArray:
    return NDArray(a, device, dtype)


def empty(shape: Ints, dtype: DTypeLike | None = "float32", device: DeviceLike = None) -> NDArray:
    return NDArray.make(shape, device=device, dtype=dtype)


def full(
    shape: Ints,
    fill_value: float,
    dtype: DTypeLike | None = "float32",
    device: DeviceLike = None,
) -> NDArray:
    return BackendDevice.of(device).full(shape, fill_value, dtype)


def zeros(shape: Ints, dtype: DTypeLike | None = "float32", device: DeviceLike = None) -> NDArray:
    return full(shape, 0, dtype, device)


def ones(shape: Ints, dtype: DTypeLike | None = "float32", device: DeviceLike = None) -> NDArray:
    return full(shape, 1, dtype, device)


def zeros_like(a: NDArray) -> NDArray:
    return zeros(a.shape, a.dtype, a.device)


def ones_like(a: NDArray) -> NDArray:
    return ones(a.shape, a.dtype, a.device)


def _elementwise(op: Opcode) -> Callable[..., NDArray]:
    def function(*values: object) -> NDArray:
        first = next((value for value in values if isinstance(value, NDArray)), None)
        if first is None:
            raise TypeError(f"{op.name} needs an NDArray among its arguments")
        return apply(op, *map(first._operand, values))

    return function


def mean(a: NDArray, axis: Ints | None = None, keepdims: bool = False) -> NDArray:
    return a._reduce(Reduction.mean, axis, keepdims, None)


def squeeze(a: NDArray, axis: int | tuple[int, ...] | None = None) -> NDArray:
    return a.reshape(np.squeeze(np.broadcast_to(0, a.shape), axis).shape)


def expand_dims(a: NDArray, axis: int | tuple[int, ...]) -> NDArray:
    return a.reshape(np.expand_dims(np.broadcast_to(0, a.shape), axis).shape)


maximum = _elementwise(Opcode.maximum)
minimum = _elementwise(Opcode.minimum)
where = _elementwise(Opcode.where)
absolute = _elementwise(Opcode.absolute)
sign = _elementwise(Opcode.sign)
sin = _elementwise(Opcode.sin)
cos = _elementwise(Opcode.cos)
transpose = NDArray.transpose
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
