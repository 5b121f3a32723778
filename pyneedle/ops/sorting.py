"""Sorting and top-k. Equal values keep their order, and NaN is larger than any number."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any, NamedTuple

from pyneedle import _core
from pyneedle.autograd.value import require_tensors, wrap
from pyneedle.ops.along_axis import GatherAlong, moved, with_an_axis
from pyneedle.ops.arguments import any_spelling, as_axis, as_flag

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

__all__ = ["argsort", "sort", "topk"]


class Sorted(NamedTuple):
    """Values in order along an axis, and the positions that they had."""

    values: Tensor
    indices: Tensor

    def __array__(self, *_args: object, **_kwargs: object) -> Any:
        # As an operand, NumPy would stack the two, and the result might well broadcast.
        raise TypeError("sort and topk give (values, indices): take .values")


class _Ordering:
    """The first `count` positions in sorted order, or all. The kernel takes the last axis."""

    def __init__(self, a: Tensor, axis: int, descending: bool, count: int | None = None) -> None:
        require_tensors("sorting", a)
        self.has_axes = a.ndim > 0
        a = with_an_axis(a)
        self.axis = as_axis(axis, a.ndim)
        self.lines = moved(a, self.axis, a.ndim - 1)
        length = a.shape[self.axis]
        if count is not None and not 0 <= count <= length:
            raise ValueError(f"cannot take the top {count} of the {length} entries of axis {axis}")
        wanted = length if count is None else count
        self.positions = wrap(_core.sorted_positions(self.lines._array, wanted, descending))

    def restored(self, lines: Tensor) -> Tensor:
        if not self.has_axes and lines.size:
            return lines.reshape(())
        return moved(lines, lines.ndim - 1, self.axis)

    def indices(self) -> Tensor:
        return self.restored(self.positions)

    def with_values(self) -> Sorted:
        values = GatherAlong(self.lines.ndim - 1)(self.lines, self.positions)
        return Sorted(self.restored(values), self.indices())


@any_spelling
def sort(a: Tensor, axis: int = -1, descending: bool = False, *, stable: bool = False) -> Sorted:
    """The sorted values and their positions. The sort is stable whatever `stable` says."""
    return _Ordering(a, axis, as_flag("descending", descending)).with_values()


@any_spelling
def argsort(a: Tensor, axis: int = -1, descending: bool = False, *, stable: bool = False) -> Tensor:
    """The positions that `sort` gives."""
    return _Ordering(a, axis, as_flag("descending", descending)).indices()


@any_spelling
def topk(a: Tensor, k: int, axis: int = -1, largest: bool = True, sorted: bool = True) -> Sorted:
    """The `k` largest or smallest values and their positions, in order whatever `sorted` says."""
    return _Ordering(a, axis, as_flag("largest", largest), operator.index(k)).with_values()
