"""The methods `max` and `min`, whose result depends on how the axis is spelled."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, SupportsIndex

from pyneedle.autograd.value import Value
from pyneedle.ops import along_axis, reductions, selection
from pyneedle.ops.arguments import any_spelling, as_flag
from pyneedle.runtime.habits import habits

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor


class Extremes(NamedTuple):
    """The first largest or smallest values along an axis, and their positions."""

    values: Tensor
    indices: Tensor

    def __array__(self, *_args: object, **_kwargs: object) -> Any:
        # As an operand, NumPy would stack the two, and the result might well broadcast.
        raise TypeError("max and min along dim give (values, indices): take .values, or pass axis=")


def _method(
    values_of: Callable[..., Tensor],
    positions_of: Callable[..., Tensor],
    of_two: Callable[[Tensor, Tensor], Tensor],
) -> Callable[..., Any]:
    @any_spelling
    def along(a: Tensor, axis: int, keepdims: bool = False) -> Extremes:
        indices = positions_of(a, axis, True)
        pair = along_axis.gather(a, axis, indices), indices
        keeps = as_flag("keepdims", keepdims)
        return Extremes(*(part if keeps else part.squeeze(axis) for part in pair))

    @functools.wraps(values_of, assigned=())
    def extreme(a: Tensor, *args: Any, **given: Any) -> Any:
        """With `dim=` or a bare axis, values and indices. With `axis=` or `axes=`, the values."""
        first = args[0] if args else None
        if isinstance(first, Value):
            return of_two(a, *args, **given)
        is_bare_axis = isinstance(first, SupportsIndex) and not habits.needle_arguments
        if is_bare_axis or isinstance(given.get("dim"), SupportsIndex):
            return along(a, *args, **given)
        return values_of(a, *args, **given)

    return extreme


largest = _method(reductions.amax, reductions.argmax, selection.maximum)
smallest = _method(reductions.amin, reductions.argmin, selection.minimum)
