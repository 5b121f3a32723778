"""New tensors. Each random one takes a single draw, of its whole shape, from NumPy's generator.

Under `nn.skip_init` it takes only a key from there, for a draw on the device that may never come.
"""

from __future__ import annotations

import math
from typing import Unpack

import numpy as np
from numpy.typing import DTypeLike

from pyneedle import backend
from pyneedle.autograd.value import wrap
from pyneedle.backend import DeviceLike
from pyneedle.ops import sampling
from pyneedle.ops.arguments import Ints
from pyneedle.ops.creation import Options as Options, empty, filled, like, named_in_errors, shape_of
from pyneedle.runtime import arrays, deferred, mersenne
from pyneedle.runtime.arrays import Shape
from pyneedle.runtime.dtypes import computed_in, dtype_or_float32, is_floating
from pyneedle.tensor import Tensor

__all__ = [
    "constant",
    "empty",
    "kaiming_normal",
    "kaiming_uniform",
    "one_hot",
    "ones",
    "ones_like",
    "rand",
    "randb",
    "randn",
    "xavier_normal",
    "xavier_uniform",
    "zeros",
    "zeros_like",
]


def _upload(
    values: object,
    device: DeviceLike = None,
    dtype: DTypeLike | None = None,
    requires_grad: bool = False,
    usm: str = "device",
) -> Tensor:
    return Tensor(values, device, dtype_or_float32(dtype), requires_grad, usm)


def _converted(values: Tensor, options: Options) -> Tensor:
    tensor = empty(values.shape, **options)
    tensor._array.assign(values._array)
    return tensor


def _draw(shape: Shape, normal: bool, scale: float, offset: float, options: Options) -> Tensor:
    """`offset + scale * x`, for the next numbers of NumPy's `randn` or `rand`."""
    device, dtype = backend.device(options.get("device")), dtype_or_float32(options.get("dtype"))
    are_numbers = isinstance(scale, int | float) and isinstance(offset, int | float)
    if are_numbers and deferred.thread.work is not None and is_floating(dtype):
        draw = sampling.randn if normal else sampling.rand
        drawn = draw(shape, device=device, dtype=computed_in(dtype))
        return _converted(drawn * scale + offset, options)
    if are_numbers and mersenne.is_faster(math.prod(shape), device, dtype):
        tensor = empty(shape, **options)
        mersenne.fill(tensor._array, normal, scale, offset)
        return tensor
    values = np.random.randn(*shape) if normal else np.random.rand(*shape)
    return _upload(values * scale + offset, **options)


@named_in_errors
def constant(*shape: Ints, c: float = 1.0, **options: Unpack[Options]) -> Tensor:
    return filled(empty(*shape, **options), c)


@named_in_errors
def ones(*shape: Ints, **options: Unpack[Options]) -> Tensor:
    return constant(*shape, c=1, **options)


@named_in_errors
def zeros(*shape: Ints, **options: Unpack[Options]) -> Tensor:
    return constant(*shape, c=0, **options)


@named_in_errors
def ones_like(array: Tensor, **options: Unpack[Options]) -> Tensor:
    return ones(array.shape, **like(array, options))


@named_in_errors
def zeros_like(array: Tensor, **options: Unpack[Options]) -> Tensor:
    return zeros(array.shape, **like(array, options))


@named_in_errors
def rand(*shape: Ints, low: float = 0.0, high: float = 1.0, **options: Unpack[Options]) -> Tensor:
    return _draw(shape_of(shape), False, high - low, low, options)


@named_in_errors
def randn(*shape: Ints, mean: float = 0.0, std: float = 1.0, **options: Unpack[Options]) -> Tensor:
    return _draw(shape_of(shape), True, std, mean, options)


@named_in_errors
def randb(*shape: Ints, p: float = 0.5, **options: Unpack[Options]) -> Tensor:
    """True with probability `p`. The dtype defaults to bool."""
    options.setdefault("dtype", "bool")
    if deferred.thread.work is not None and isinstance(p, int | float):
        return _converted(sampling.rand(*shape, device=options.get("device")) < p, options)
    return _upload(np.random.rand(*shape_of(shape)) <= p, **options)


@named_in_errors
def one_hot(n: int, i: Tensor, **options: Unpack[Options]) -> Tensor:
    """`i` with a last axis of `n` added. It reads `i` on the host, to refuse a bad class."""
    device = backend.device(options.get("device") or i.device)
    result = wrap(arrays.one_hot(n, i.numpy(), device, options.get("dtype")))
    result = result.to(usm=options.get("usm"))
    result.requires_grad = options.get("requires_grad", False)
    return result


@named_in_errors
def xavier_uniform(
    fan_in: int, fan_out: int, gain: float = 1.0, **options: Unpack[Options]
) -> Tensor:
    bound = gain * math.sqrt(6 / (fan_in + fan_out))
    return rand(fan_in, fan_out, low=-bound, high=bound, **options)


@named_in_errors
def xavier_normal(
    fan_in: int, fan_out: int, gain: float = 1.0, **options: Unpack[Options]
) -> Tensor:
    return randn(fan_in, fan_out, std=gain * math.sqrt(2 / (fan_in + fan_out)), **options)


def _kaiming_std(fan_in: int, nonlinearity: str) -> float:
    if nonlinearity != "relu":
        raise ValueError(f'the only nonlinearity is "relu", not {nonlinearity!r}')
    if fan_in < 1:
        raise ValueError(f"fan_in must be at least 1, but is {fan_in}")
    return math.sqrt(2 / fan_in)


@named_in_errors
def kaiming_uniform(
    fan_in: int,
    fan_out: int,
    shape: Ints | str | None = None,
    nonlinearity: str = "relu",
    **options: Unpack[Options],
) -> Tensor:
    """`shape` defaults to (fan_in, fan_out). Older needle passes the nonlinearity in its place."""
    if isinstance(shape, str):
        nonlinearity, shape = shape, (fan_in, fan_out)
    bound = math.sqrt(3) * _kaiming_std(fan_in, nonlinearity)
    return rand((fan_in, fan_out) if shape is None else shape, low=-bound, high=bound, **options)


@named_in_errors
def kaiming_normal(
    fan_in: int, fan_out: int, nonlinearity: str = "relu", **options: Unpack[Options]
) -> Tensor:
    return randn(fan_in, fan_out, std=_kaiming_std(fan_in, nonlinearity), **options)
