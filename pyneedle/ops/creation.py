"""New tensors that are made on the device, so that a captured step can make them too."""

from __future__ import annotations

import functools
import inspect
import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ParamSpec, TypedDict, Unpack

from numpy.typing import DTypeLike

from pyneedle import _core, backend
from pyneedle.autograd.value import Value, require_tensors, wrap
from pyneedle.backend import DeviceLike
from pyneedle.ops.arguments import Ints, as_ints, as_number
from pyneedle.runtime import arrays
from pyneedle.runtime.dtypes import check_fits, dtype_or_float32, is_floating

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

__all__ = ["arange", "empty", "empty_like", "eye", "full", "full_like", "linspace"]


class Options(TypedDict, total=False):
    """The default device, float32 and no gradient, unless given."""

    device: DeviceLike
    dtype: DTypeLike | None
    requires_grad: bool
    usm: str


_Parameters = ParamSpec("_Parameters")


def named_in_errors(function: Callable[_Parameters, Tensor]) -> Callable[_Parameters, Tensor]:
    """Without this, an unknown keyword would be blamed on whichever function got the options.

    It also lets a function that takes `*shape` take PyTorch's `size=`.
    """
    own = inspect.signature(function).parameters.values()
    known = [p.name for p in own if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    known += Options.__annotations__
    takes_shape = any(p.kind is p.VAR_POSITIONAL for p in own)

    @functools.wraps(function)
    def call(*args: _Parameters.args, **given: _Parameters.kwargs) -> Tensor:
        if takes_shape and not args and "size" in given:
            sized: Callable[..., Tensor] = call
            return sized(given.pop("size"), **given)
        for name in given:
            if name not in known:
                takes = ", ".join(known)
                raise TypeError(f"{function.__name__}() has no argument {name!r}; it takes {takes}")
        return function(*args, **given)

    return call


def shape_of(extents: tuple[Any, ...]) -> tuple[int, ...]:
    return as_ints(extents[0] if len(extents) == 1 else extents)


def with_dtype(default: DTypeLike, options: Options) -> Options:
    return options if options.get("dtype") is not None else {**options, "dtype": default}


def like(tensor: Tensor, options: Options) -> Options:
    """`options`, with the device and the dtype of `tensor` unless they name others."""
    return {**with_dtype(tensor.dtype, options), "device": options.get("device") or tensor.device}


def filled(tensor: Tensor, value: float) -> Tensor:
    check_fits(number := as_number(value), tensor.dtype)
    tensor._array.assign(number)
    return tensor


def _number(value: float | Tensor) -> float:
    """A tensor of one element is read, as in PyTorch."""
    return as_number(value.item() if isinstance(value, Value) else value)


def _finite_numbers(taker: str, *values: float | Tensor) -> list[float]:
    numbers = [_number(value) for value in values]
    if not all(map(math.isfinite, numbers)):
        raise ValueError(f"{taker} needs finite numbers, but got {numbers}")
    return numbers


def empty(
    *shape: Ints,
    device: DeviceLike = None,
    dtype: DTypeLike | None = "float32",
    requires_grad: bool = False,
    usm: str = "device",
) -> Tensor:
    """A tensor whose values are whatever its memory held."""
    element = dtype_or_float32(dtype)
    tensor = wrap(_core.empty(backend.device(device), shape_of(shape), element, arrays.as_usm(usm)))
    arrays.note_source()
    tensor.requires_grad = requires_grad
    return tensor


@named_in_errors
def empty_like(a: Tensor, **options: Unpack[Options]) -> Tensor:
    """The `_like` forms take the shape, memory order, device and dtype of `a`."""
    require_tensors("a _like function", a)
    order = a._array.order
    tensor = empty([a.shape[axis] for axis in order], **like(a, options))
    tensor._array = tensor._array.permute([order.index(axis) for axis in range(a.ndim)])
    return tensor


@named_in_errors
def full(size: Ints, fill_value: float | Tensor, **options: Unpack[Options]) -> Tensor:
    """The dtype defaults to bool, int64 or float32, after the type of `fill_value`."""
    number = _number(fill_value)
    dtype = {bool: "bool", int: "int64"}.get(type(number), "float32")
    return filled(empty(size, **with_dtype(dtype, options)), number)


@named_in_errors
def full_like(a: Tensor, fill_value: float | Tensor, **options: Unpack[Options]) -> Tensor:
    return filled(empty_like(a, **options), _number(fill_value))


@named_in_errors
def eye(n: int, m: int | None = None, **options: Unpack[Options]) -> Tensor:
    """`n` rows and `m` columns, or `n`, with ones on the diagonal."""
    tensor = filled(empty((n, n if m is None else m), **options), 0)
    tensor._array.as_strided((min(tensor.shape),), (tensor.shape[1] + 1,), 0).assign(1)
    return tensor


@named_in_errors
def arange(
    start: float | Tensor = 0,
    end: float | Tensor | None = None,
    step: float | Tensor = 1,
    **options: Unpack[Options],
) -> Tensor:
    """From `start` up to but without `end`. A single argument is the end.

    The dtype defaults to int64 if all three are integers, and else to float32.
    """
    bounds = (0, start) if end is None else (start, end)
    first, last, stride = numbers = _finite_numbers("arange", *bounds, step)
    if stride == 0 or (last - first) * stride < 0:
        raise ValueError(f"arange cannot go from {first} to {last} in steps of {stride}")
    are_integers = all(isinstance(number, int) for number in numbers)
    count = -int((first - last) // stride) if are_integers else math.ceil((last - first) / stride)
    tensor = empty(count, **with_dtype("int64" if are_integers else "float32", options))
    if not is_floating(tensor.dtype):
        if tensor.dtype.kind == "b" or any(number % 1 for number in numbers):
            raise TypeError(
                f"{tensor.dtype} cannot count from {first} to {last} in steps of {stride}"
            )
        first, stride = int(first), int(stride)
        for extreme in (first, first + (count - 1) * stride) if count else ():
            check_fits(extreme, tensor.dtype)
    _core.fill_sequence(tensor._array, first, stride)
    return tensor


@named_in_errors
def linspace(
    start: float | Tensor, end: float | Tensor, steps: int, **options: Unpack[Options]
) -> Tensor:
    """`steps` evenly spaced values, of which `start` is the first and `end` the last."""
    first, last = _finite_numbers("linspace", start, end)
    tensor = empty(steps := operator.index(steps), **options)
    if not is_floating(tensor.dtype):
        first, last = int(first), int(last)
        for extreme in (first, last):
            check_fits(extreme, tensor.dtype)
    step = (last - first) / max(steps - 1, 1)
    # The upper half counts back from the end, so that both ends are exact.
    upper = steps // 2
    _core.fill_sequence(tensor._array.slice(0, 0, steps - upper, 1), first, step)
    _core.fill_sequence(tensor._array.slice(0, steps - upper, upper, 1), last, step, upper - 1)
    return tensor
