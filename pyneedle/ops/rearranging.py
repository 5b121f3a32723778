"""Repeating, rolling and triangles."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from pyneedle import _core
from pyneedle._core import Array, PadMode
from pyneedle.autograd.node import Node
from pyneedle.autograd.op import Gradients, Op
from pyneedle.autograd.value import Value, require_tensors, wrap
from pyneedle.ops.arguments import Ints, any_spelling, as_axis, as_ints
from pyneedle.ops.selection import masked_fill
from pyneedle.ops.shape import empty_in_order
from pyneedle.runtime.arrays import Shape
from pyneedle.runtime.dtypes import as_dtype

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

__all__ = ["repeat", "repeat_interleave", "roll", "tril", "triu"]

_MOST_AXES = 8


class Repeat(Op):
    """Copies, in the input's memory order, of whole axes (abab) or of each element (aabb).

    Seen with each repeated axis split in two, the result is a broadcast of the input.
    """

    def __init__(self, counts: Mapping[int, int], interleaves: bool) -> None:
        self.counts, self.interleaves = counts, interleaves

    def split(self, shape: Shape) -> tuple[list[int], list[int]]:
        """The shapes of the input and of the result, with an axis for each count."""
        once: list[int] = []
        repeated: list[int] = []
        order = -1 if self.interleaves else 1
        for axis, extent in enumerate(shape):
            once += [1, extent][::order] if axis in self.counts else [extent]
            repeated += [self.counts[axis], extent][::order] if axis in self.counts else [extent]
        return once, repeated

    def compute(self, a: Array) -> Array:
        whole = empty_in_order(a, [n * self.counts.get(at, 1) for at, n in enumerate(a.shape)])
        once, repeated = self.split(a.shape)
        whole.reshape(repeated).assign(a.reshape(once))
        return whole

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        shape = node.input_shape(0)
        once, repeated = self.split(shape)
        return (grad.reshape(repeated).sum_to(once).reshape(shape),)


def _repeat_axes(a: Tensor, counts: Sequence[int], interleaves: bool) -> Tensor:
    """`Repeat` with a count for each axis, in as many rounds as the limit on axes asks for."""
    if any(count < 0 for count in counts):
        raise ValueError(f"counts of repeats cannot be negative, but are {tuple(counts)}")
    wanted = [(axis, count) for axis, count in enumerate(counts) if count != 1]
    room = max(_MOST_AXES - a.ndim, 1)
    for first in range(0, max(len(wanted), 1), room):
        a = Repeat(dict(wanted[first : first + room]), interleaves)(a)
    return a


class Roll(Op):
    """With a shift for each axis."""

    def __init__(self, shifts: Sequence[int]) -> None:
        self.shifts = shifts

    def compute(self, a: Array) -> Array:
        wrapped = [shift % max(n, 1) for shift, n in zip(self.shifts, a.shape, strict=True)]
        return _core.pad(a, wrapped, [-count for count in wrapped], PadMode.circular, 0)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (Roll([-shift for shift in self.shifts])(grad),)


def repeat(a: Tensor, repeats: Ints) -> Tensor:
    """As PyTorch's, which is NumPy's `tile`. Counts beyond the axes of `a` add leading axes."""
    require_tensors("repeat", a)
    counts = as_ints(repeats)
    if len(counts) < a.ndim:
        raise ValueError(f"repeat needs a count for each axis of shape {a.shape}, but got {counts}")
    return _repeat_axes(a.reshape((1,) * (len(counts) - a.ndim) + a.shape), counts, False)


@any_spelling
def repeat_interleave(a: Tensor, repeats: int, axis: int | None = None) -> Tensor:
    """Each element `repeats` times in a row, along `axis` or else in the flattened tensor."""
    require_tensors("repeat_interleave", a)
    if isinstance(repeats, Value):
        raise TypeError("repeat_interleave takes one number of repeats, and not a tensor of them")
    if axis is None:
        a, axis = a.flatten(), 0
    counts = [1] * a.ndim
    counts[as_axis(axis, a.ndim)] = operator.index(repeats)
    return _repeat_axes(a, counts, True)


@any_spelling
def roll(a: Tensor, shifts: Ints, axes: Ints | None = None) -> Tensor:
    """Move the elements along `axes`, or else in the flattened tensor, and wrap them around."""
    require_tensors("roll", a)
    if axes is None:
        return roll(a.flatten(), shifts, 0).reshape(a.shape)
    amounts, along = as_ints(shifts), as_ints(axes)
    if len(amounts) != len(along):
        raise ValueError(f"roll needs one shift for each axis, but got {amounts} for {along}")
    totals = [0] * a.ndim
    for axis, amount in zip(along, amounts, strict=True):
        totals[as_axis(axis, a.ndim)] += amount
    return Roll(totals)(a)


def _clear_side(name: str, a: Tensor, boundary: int, above: bool) -> Tensor:
    """Zeros on and above the diagonal `boundary`, or else below it."""
    require_tensors(name, a)
    if a.ndim < 2:
        raise ValueError(f"{name} needs at least two axes, but got shape {a.shape}")
    rows, columns = a.shape[-2:]
    # The mask is constant along each diagonal, so its rows are overlapping windows of one line.
    line = _core.full(a.device, (rows + columns,), as_dtype(bool), int(above))
    line.slice(0, 0, min(max(rows + boundary, 0), line.size), 1).assign(int(not above))
    return masked_fill(a, wrap(line.as_strided((rows, columns), (-1, 1), rows)), 0)


def tril(a: Tensor, diagonal: int = 0) -> Tensor:
    """Zeros above a diagonal of the last two axes. The main one is 0, and the next above it 1."""
    return _clear_side("tril", a, operator.index(diagonal) + 1, above=True)


def triu(a: Tensor, diagonal: int = 0) -> Tensor:
    """Zeros below that diagonal."""
    return _clear_side("triu", a, operator.index(diagonal), above=False)
