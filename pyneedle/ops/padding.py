"""Padding the last axes of a tensor, with a number or with its own elements."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from pyneedle import _core
from pyneedle._core import Array, Opcode, PadMode, elementwise
from pyneedle.autograd.node import Node
from pyneedle.autograd.op import Gradients, Op
from pyneedle.autograd.value import require_tensors
from pyneedle.ops.arguments import Ints, as_ints, as_number
from pyneedle.ops.casts import cast_for
from pyneedle.ops.shape import Slice
from pyneedle.runtime import indexing
from pyneedle.runtime.arrays import Shape
from pyneedle.runtime.dtypes import check_fits, computed_in

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

__all__ = ["pad"]

_MODES = tuple(mode.name for mode in PadMode)

Margins = Sequence[tuple[int, int]]
"""For each axis, how many elements come before it and after it."""


def _interior(shape: Shape, margins: Margins) -> tuple[slice, ...]:
    """The index that takes the margins off `shape`."""
    return tuple(
        slice(before, n - after) for n, (before, after) in zip(shape, margins, strict=True)
    )


def _borders(whole: Array, margins: Margins, mode: str) -> Iterator[tuple[Array, Array]]:
    """Each border of `whole`, and the elements that it repeats.

    A border spans the margins of the axes before its own, so each corner is in one border.
    """
    interior = _interior(whole.shape, margins)
    for axis, (before, after) in enumerate(margins):
        band = indexing.view(whole, (..., slice(None), *interior[axis + 1 :]))
        end = whole.shape[axis] - after
        # For each side: the start, the count and the step of its source.
        sources = {
            "reflect": ((2 * before, before, -1), (end - 2, after, -1)),
            "replicate": ((before, 1, 1), (end - 1, 1, 1)),
            "circular": ((end - before, before, 1), (before, after, 1)),
        }[mode]
        for start, count, source in zip((0, end), (before, after), sources, strict=True):
            if count:
                yield band.slice(axis, start, count, 1), band.slice(axis, *source)


class Pad(Op):
    def __init__(self, margins: Margins, mode: str, fill: float = 0) -> None:
        self.margins, self.mode, self.fill = margins, mode, fill

    def compute(self, a: Array) -> Array:
        before, after = ([sides[side] for sides in self.margins] for side in (0, 1))
        return _core.pad(a, before, after, PadMode[self.mode], self.fill)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        if self.mode == "constant":
            return (_cropped(grad, self.margins),)
        return (FoldMargins(self)(grad),)


class FoldMargins(Op):
    """Takes the margins off, and adds each of their elements to the one that it repeated.

    The sums of 16-bit floats are float32.
    """

    def __init__(self, padding: Pad) -> None:
        self.padding = padding

    def compute(self, padded: Array) -> Array:
        whole, margins = padded.copy(computed_in(padded.dtype)), self.padding.margins
        for border, source in reversed(list(_borders(whole, margins, self.padding.mode))):
            elementwise(Opcode.add, (source, _core.sum_to(border, source.shape)), source)
        return indexing.view(whole, _interior(whole.shape, margins))

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (self.padding(grad),)


def _cropped(a: Tensor, margins: Margins) -> Tensor:
    return Slice(_interior(a.shape, margins))(a) if any(map(any, margins)) else a


def pad(a: Tensor, pad: Ints, mode: str = "constant", value: float | None = None) -> Tensor:
    """As PyTorch's: `pad` holds the amounts before and after the last axis, then those of the axis
    before it, and so on. A negative amount crops."""
    require_tensors("pad", a)
    amounts = as_ints(pad)
    if len(amounts) % 2 or len(amounts) > 2 * a.ndim:
        raise ValueError(f"pad needs two amounts for each of up to {a.ndim} axes, not {amounts}")
    if mode not in _MODES:
        raise ValueError(f"pad's mode must be one of {_MODES}, not {mode!r}")
    fill = 0 if value is None else as_number(value)
    if fill != 0 and mode != "constant":
        raise ValueError(f"{mode} padding takes no value")
    amounts += (0,) * (2 * a.ndim - len(amounts))
    margins = list(zip(amounts[::2], amounts[1::2], strict=True))[::-1]
    added = [(max(before, 0), max(after, 0)) for before, after in margins]
    removed = [(max(-before, 0), max(-after, 0)) for before, after in margins]
    if any(sum(sides) > extent for extent, sides in zip(a.shape, removed, strict=True)):
        raise ValueError(f"padding of {as_ints(pad)} crops more than shape {a.shape} has")

    # PyTorch mirrors elements that it crops, but wraps around only those that remain.
    if mode in ("reflect", "replicate"):
        if mode == "replicate" or len(as_ints(pad)) <= 4:  # its list lacks reflection in 3-D
            a = cast_for(f"{mode}_pad", a)
        return _cropped(Pad(added, mode)(a), removed)
    check_fits(fill, a.dtype)
    return Pad(added, mode, fill)(_cropped(a, removed))
