"""Random tensors from the device's generator, which `manual_seed` seeds.

A captured step draws afresh at each call. needle's `init.rand` and `init.randn` use NumPy's.
"""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, SupportsIndex, Unpack

import numpy as np

from pyneedle import _core
from pyneedle._core import Array, Opcode, Reduction, Step, evaluate
from pyneedle.autograd.value import require_tensors, wrap
from pyneedle.ops.arguments import Ints, as_flag
from pyneedle.ops.casts import widened
from pyneedle.ops.creation import Options, empty, empty_like, named_in_errors, with_dtype
from pyneedle.runtime import arrays, generators
from pyneedle.runtime.dtypes import DType, as_dtype, computed_in, float_info, is_floating

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

__all__ = [
    "multinomial",
    "rand",
    "rand_like",
    "randint",
    "randint_like",
    "randn",
    "randn_like",
    "randperm",
]


def _with_floats(tensor: Tensor, normal: bool) -> Tensor:
    if not is_floating(tensor.dtype):
        raise TypeError(f"rand and randn draw floats, not {tensor.dtype}: randint draws integers")
    _core.fill_random_floats(tensor._array, generators.draw_key(tensor.device), normal)
    return tensor


def _require_exact(dtype: DType, extreme: int) -> None:
    if is_floating(dtype):
        fits = abs(extreme) <= 2 << float_info(dtype).nmant
    elif dtype.kind == "b":
        fits = extreme in (0, 1)
    else:
        fits = np.iinfo(dtype).min <= extreme <= np.iinfo(dtype).max
    if not fits:
        raise OverflowError(f"{dtype} cannot hold every integer from 0 to {extreme}")


def _with_integers(tensor: Tensor, low: SupportsIndex | None, high: SupportsIndex | None) -> Tensor:
    """A single bound is the upper one."""
    if high is None:
        low, high = None, low
    if high is None:
        raise TypeError("randint needs an upper bound")
    lowest, highest = operator.index(low or 0), operator.index(high) - 1
    if highest < lowest:
        raise ValueError(f"randint needs low < high, but got {lowest} and {high}")
    for extreme in (lowest, highest):
        _require_exact(tensor.dtype, extreme)
    _core.fill_random_integers(tensor._array, generators.draw_key(tensor.device), lowest, highest)
    return tensor


@named_in_errors
def rand(*shape: Ints, **options: Unpack[Options]) -> Tensor:
    """Uniform on [0, 1)."""
    return _with_floats(empty(*shape, **options), normal=False)


@named_in_errors
def randn(*shape: Ints, **options: Unpack[Options]) -> Tensor:
    """Standard normal."""
    return _with_floats(empty(*shape, **options), normal=True)


@named_in_errors
def randint(
    low: int | None = None,
    high: Ints | None = None,
    size: Ints | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """`randint(high, size)` or `randint(low, high, size)`: int64 from `low`, or 0, below `high`."""
    if size is None and isinstance(high, tuple | list):
        high, size = None, high
    if size is None or not isinstance(high, SupportsIndex | None):
        raise TypeError("randint takes (high, size) or (low, high, size), with a tuple for size")
    return _with_integers(empty(size, **with_dtype("int64", options)), low, high)


@named_in_errors
def rand_like(a: Tensor, **options: Unpack[Options]) -> Tensor:
    return _with_floats(empty_like(a, **options), normal=False)


@named_in_errors
def randn_like(a: Tensor, **options: Unpack[Options]) -> Tensor:
    return _with_floats(empty_like(a, **options), normal=True)


@named_in_errors
def randint_like(
    a: Tensor, low: int | None = None, high: int | None = None, **options: Unpack[Options]
) -> Tensor:
    return _with_integers(empty_like(a, **options), low, high)


def normal_like(a: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    if not std >= 0:
        raise ValueError(f"std must not be negative, but is {std}")
    return randn_like(a, dtype=computed_in(a.dtype)) * std + mean


def uniform_like(a: Tensor, low: float = 0.0, high: float = 1.0) -> Tensor:
    if not low <= high:
        raise ValueError(f"a uniform draw needs low <= high, but got {low} and {high}")
    return widened(rand_like(a)) * (high - low) + low


@named_in_errors
def randperm(n: int, **options: Unpack[Options]) -> Tensor:
    """The integers below `n` in a random order, as int64."""
    tensor = empty(n := operator.index(n), **with_dtype("int64", options))
    _require_exact(tensor.dtype, max(n - 1, 0))
    keys = randint(-(2**63), 2**63, (n,), device=tensor.device)
    tensor._array.assign(_core.sorted_positions(keys._array, n, False))
    return tensor


# Of (weights, the largest, a scale).
_SCALED = (Step(Opcode.divide, 0, 1), Step(Opcode.multiply, 3, 2))
# Of (weights, the largest, uniform numbers, a tiny one): each weight over an exponential number.
_RACE = (
    *(Step(Opcode.maximum, 2, 3), Step(Opcode.log, 4), Step(Opcode.negative, 5)),
    *(Step(Opcode.divide, 0, 1), Step(Opcode.divide, 7, 6)),
)
# Of (the least weight, the largest, one that must be positive, 0, infinity). NaN fails each test.
_IS_SOUND = (
    *(Step(Opcode.greater_equal, 0, 3), Step(Opcode.less, 1, 4), Step(Opcode.greater, 2, 3)),
    *(Step(Opcode.minimum, 5, 6), Step(Opcode.minimum, 8, 7), Step(Opcode.greater, 9, 3)),
)


def _draw_with_replacement(weights: Array, largest: Array, count: int) -> Array:
    """The weights become integers, as large as they can be without overflow of their sum."""
    scale = 2.0 ** (62 - weights.shape[1].bit_length())
    whole = evaluate(_SCALED, (weights, largest, scale), weights.empty_like(as_dtype("int64")))
    key = generators.draw_key(weights.device)
    return _core.draw_categories(_core.cumsum(whole, 1, False), key, count)


def _draw_without_replacement(weights: Array, largest: Array, count: int) -> Array:
    """The winners of a race, in which each category's time is exponential at its own rate."""
    uniform = rand(weights.shape, device=weights.device, dtype=weights.dtype)._array
    return _core.sorted_positions(evaluate(_RACE, (weights, largest, uniform, 1e-30)), count, True)


def _checked(drawn: Array, weights: Array, largest: Array, last_weight: Array) -> Array:
    least = _core.reduce(Reduction.min, weights, (1,), True)
    is_sound = evaluate(_IS_SOUND, (least, largest, last_weight, 0, math.inf))
    if _core.capture.is_recording():
        spoilt = _core.elementwise(Opcode.where, (is_sound, drawn, -1))
        return _core.row_positions(spoilt, weights.shape[1], False)
    if not (rows := arrays.to_numpy(is_sound)).all():
        raise ValueError(
            f"multinomial cannot draw from row {rows.argmin()}: its weights must be finite and "
            "not negative, with a positive one for each different category that is to be drawn"
        )
    return drawn


def multinomial(a: Tensor, num_samples: int, replacement: bool = False) -> Tensor:
    """Positions along the last of one or two axes, drawn in proportion to the weights in `a`.

    Weights that are no distribution raise ValueError. A captured step cannot wait to see them, so
    there the draw is -1, and the next read raises IndexError for that.
    """
    require_tensors("multinomial", a)
    if not is_floating(a.dtype):
        raise TypeError(f"multinomial needs weights that are floats, not {a.dtype}")
    if a.ndim not in (1, 2) or a.shape[-1] == 0:
        raise ValueError(f"multinomial needs one or two axes with a category, not shape {a.shape}")
    count, categories = operator.index(num_samples), a.shape[-1]
    replaces = as_flag("replacement", replacement)
    if count < 1 or (count > categories and not replaces):
        raise ValueError(
            f"cannot draw {count} of {categories} categories with replacement={replaces}"
        )
    weights = widened(a.detach())._array.reshape((a.size // categories, categories))
    largest = last_weight = _core.reduce(Reduction.max, weights, (1,), True)
    if replaces or count == 1:
        drawn = _draw_with_replacement(weights, largest, count)
    else:
        drawn = _draw_without_replacement(weights, largest, count)
        last_weight = _core.gather_along(weights, 1, drawn.slice(1, count - 1, 1, 1))
    return wrap(_checked(drawn, weights, largest, last_weight).reshape((*a.shape[:-1], count)))
