"""New tensors. Each random one takes a single draw, of its whole shape, from NumPy's generator."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, ParamSpec, TypedDict, Unpack

import numpy as np
from numpy.typing import DTypeLike

from pyneedle import _core, backend
from pyneedle.autograd.value import wrap
from pyneedle.backend import DeviceLike
from pyneedle.ops.arguments import Ints, as_ints, as_number
from pyneedle.runtime import arrays
from pyneedle.runtime.dtypes import check_fits, dtype_or_float32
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


class Options(TypedDict, total=False):
    """The default device, float32 and no gradient, unless given."""

    device: DeviceLike
    dtype: DTypeLike | None
    requires_grad: bool
    usm: str


_Parameters = ParamSpec("_Parameters")


def _named_in_errors(function: Callable[_Parameters, Tensor]) -> Callable[_Parameters, Tensor]:
    """Without this, an unknown keyword would be blamed on whichever function got the options."""
    own = inspect.signature(function).parameters.values()
    known = [p.name for p in own if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    known += Options.__annotations__

    @functools.wraps(function)
    def call(*args: _Parameters.args, **given: _Parameters.kwargs) -> Tensor:
        for name in given:
            if name not in known:
                takes = ", ".join(known)
                raise TypeError(f"{function.__name__}() has no argument {name!r}; it takes {takes}")
        return function(*args, **given)

    return call


def _shape(extents: tuple[Any, ...]) -> tuple[int, ...]:
    return as_ints(extents[0] if len(extents) == 1 else extents)


def _upload(
    values: object,
    device: DeviceLike = None,
    dtype: DTypeLike | None = None,
    requires_grad: bool = False,
    usm: str = "device",
) -> Tensor:
    return Tensor(values, device, dtype_or_float32(dtype), requires_grad, usm)


def empty(
    *shape: Ints,
    device: DeviceLike = None,
    dtype: DTypeLike | None = "float32",
    requires_grad: bool = False,
    usm: str = "device",
) -> Tensor:
    """A tensor whose values are whatever its memory held."""
    element = dtype_or_float32(dtype)
    tensor = wrap(_core.empty(backend.device(device), _shape(shape), element, arrays.as_usm(usm)))
    arrays.note_source()
    tensor.requires_grad = requires_grad
    return tensor


@_named_in_errors
def constant(*shape: Ints, c: float = 1.0, **options: Unpack[Options]) -> Tensor:
    tensor = empty(*shape, **options)
    check_fits(number := as_number(c), tensor.dtype)
    tensor._array.assign(number)
    return tensor


@_named_in_errors
def ones(*shape: Ints, **options: Unpack[Options]) -> Tensor:
    return constant(*shape, c=1, **options)


@_named_in_errors
def zeros(*shape: Ints, **options: Unpack[Options]) -> Tensor:
    return constant(*shape, c=0, **options)


def ones_like(array: Tensor, *, device: DeviceLike = None, requires_grad: bool = False) -> Tensor:
    device = device or array.device
    return ones(array.shape, device=device, dtype=array.dtype, requires_grad=requires_grad)


def zeros_like(array: Tensor, *, device: DeviceLike = None, requires_grad: bool = False) -> Tensor:
    device = device or array.device
    return zeros(array.shape, device=device, dtype=array.dtype, requires_grad=requires_grad)


@_named_in_errors
def rand(*shape: Ints, low: float = 0.0, high: float = 1.0, **options: Unpack[Options]) -> Tensor:
    return _upload(np.random.rand(*_shape(shape)) * (high - low) + low, **options)


@_named_in_errors
def randn(*shape: Ints, mean: float = 0.0, std: float = 1.0, **options: Unpack[Options]) -> Tensor:
    return _upload(np.random.randn(*_shape(shape)) * std + mean, **options)


@_named_in_errors
def randb(*shape: Ints, p: float = 0.5, **options: Unpack[Options]) -> Tensor:
    """True with probability `p`. The dtype defaults to bool."""
    options.setdefault("dtype", "bool")
    return _upload(np.random.rand(*_shape(shape)) <= p, **options)


@_named_in_errors
def one_hot(n: int, i: Tensor, **options: Unpack[Options]) -> Tensor:
    """`i` with a last axis of `n` added. It reads `i` on the host, to refuse a bad class."""
    device = backend.device(options.get("device") or i.device)
    result = wrap(arrays.one_hot(n, i.numpy(), device, options.get("dtype")))
    result = result.to(usm=options.get("usm"))
    result.requires_grad = options.get("requires_grad", False)
    return result


@_named_in_errors
def xavier_uniform(
    fan_in: int, fan_out: int, gain: float = 1.0, **options: Unpack[Options]
) -> Tensor:
    bound = gain * math.sqrt(6 / (fan_in + fan_out))
    return rand(fan_in, fan_out, low=-bound, high=bound, **options)


@_named_in_errors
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


@_named_in_errors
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


@_named_in_errors
def kaiming_normal(
    fan_in: int, fan_out: int, nonlinearity: str = "relu", **options: Unpack[Options]
) -> Tensor:
    return randn(fan_in, fan_out, std=_kaiming_std(fan_in, nonlinearity), **options)
