"""NDArray's methods as functions: needle's `array_api`, under NumPy's names and signatures."""

from __future__ import annotations

import builtins
import itertools
from collections.abc import Callable, Sequence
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

from pyneedle import _core
from pyneedle._core import Opcode, Reduction
from pyneedle.backend import DeviceLike
from pyneedle.ndarray.devices import BackendDevice
from pyneedle.ndarray.strided import Ints, NDArray, apply
from pyneedle.runtime.dtypes import is_floating

__all__ = [
    "absolute",
    "add",
    "array",
    "broadcast_to",
    "concatenate",
    "cos",
    "cumprod",
    "divide",
    "empty",
    "exp",
    "expand_dims",
    "flip",
    "full",
    "linspace",
    "log",
    "matmul",
    "maximum",
    "mean",
    "minimum",
    "multiply",
    "negative",
    "ones",
    "ones_like",
    "pad",
    "power",
    "reshape",
    "sign",
    "sin",
    "split",
    "sqrt",
    "squeeze",
    "stack",
    "subtract",
    "sum",
    "swapaxes",
    "tanh",
    "transpose",
    "var",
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


def linspace(
    start: float,
    stop: float,
    num: int = 50,
    endpoint: bool = True,
    *,
    dtype: DTypeLike | None = "float32",
    device: DeviceLike = None,
) -> NDArray:
    return NDArray(np.linspace(start, stop, num, endpoint), device, dtype)


def pad(a: NDArray, pad_width: int | Sequence[int] | Sequence[Sequence[int]]) -> NDArray:
    """With zeros. The widths are one number, one (before, after) pair, or a pair for each axis."""
    return a.pad(np.broadcast_to(pad_width, (a.ndim, 2)).tolist())


def _run(a: NDArray, axis: int, start: int | None, stop: int | None) -> NDArray:
    if not -a.ndim <= axis < a.ndim:
        raise ValueError(f"axis {axis} is out of range for shape {a.shape}")
    return a[(*[slice(None)] * (axis % a.ndim), slice(start, stop))]


def concatenate(arrays: Sequence[NDArray], axis: int = 0) -> NDArray:
    if len({_run(part, axis, 0, 0).shape for part in arrays}) != 1:
        raise ValueError(f"cannot join shapes {[part.shape for part in arrays]} along axis {axis}")
    first, ends = arrays[0], list(itertools.accumulate(part.shape[axis] for part in arrays))
    shape, dtype = list(first.shape), first.dtype
    shape[axis] = ends[-1]
    for part in arrays:
        dtype = _core.promote(dtype, part.dtype, first._array.device)
    whole = empty(shape, dtype, first._array.device)
    for part, end in zip(arrays, ends, strict=True):
        _run(whole, axis, end - part.shape[axis], end)[...] = part
    return whole


def stack(arrays: Sequence[NDArray], axis: int = 0) -> NDArray:
    return concatenate([expand_dims(part, axis) for part in arrays], axis)


def split(a: NDArray, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[NDArray]:
    """Views: that many of one size, or those between the indices."""
    extent = _run(a, axis, None, None).shape[axis]
    if isinstance(indices_or_sections, int | np.integer):
        if indices_or_sections < 1 or extent % indices_or_sections:
            raise ValueError(
                f"cannot split {extent} entries into {indices_or_sections} equal parts"
            )
        size = extent // indices_or_sections
        indices_or_sections = [size * part for part in range(1, indices_or_sections)]
    cuts = [None, *indices_or_sections, None]
    return [_run(a, axis, start, stop) for start, stop in itertools.pairwise(cuts)]


def cumprod(a: NDArray, axis: int | None = None) -> NDArray:
    """Each pass doubles the length of the runs whose products are known."""
    result = a.astype(a.dtype if is_floating(a.dtype) else "int64")
    if axis is None:
        result, axis = result.reshape(a.size), 0
    known = 1
    while (later := _run(result, axis, known, None)).size:
        later[...] = later * _run(result, axis, None, -known)
        known *= 2
    return result


def var(
    a: NDArray, axis: Ints | None = None, *, ddof: float = 0, keepdims: bool = False
) -> NDArray:
    deviations = a - mean(a, axis, keepdims=True)
    total = (deviations * deviations).sum(axis, keepdims)
    return total / builtins.max(a.size // builtins.max(total.size, 1) - ddof, 0)


maximum = _elementwise(Opcode.maximum)
minimum = _elementwise(Opcode.minimum)
where = _elementwise(Opcode.where)
abs = absolute = _elementwise(Opcode.absolute)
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
