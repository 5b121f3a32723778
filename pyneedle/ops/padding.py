"""Padding the last axes of a tensor, with a number or with its own elements."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from pyneedle import _core
from pyneedle._core import Array, Opcode, elementwise
from pyneedle.autograd.node import Node
from pyneedle.autograd.op import Gradients, Op
from pyneedle.autograd.value import require_tensors
from pyneedle.ops.arguments import Ints, as_ints, as_number
from pyneedle.ops.shape import Slice, Unslice, empty_in_order
from pyneedle.runtime import indexing
from pyneedle.runtime.arrays import Shape
from pyneedle.runtime.dtypes import check_fits

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

__all__ = ["pad"]

_MODES = ("constant", "reflect", "replicate", "circular")

Margins = Sequence[tuple[int, int]]
"""For each axis, how many elements come before it and after it."""


def _grown(shape: Shape, margins: Margins) -> Shape:
    return tuple(before + n + after for n, (before, after) in zip(shape, margins, strict=True))


def _interior(shape: Shape, margins: Margins) -> tuple[slice, ...]:
    """The index that takes the margins off `shape`."""
    return tuple(
        slice(before, n - after) for n, (before, after) in zip(shape, margins, strict=True)
    )


def _borders(whole: Array, margins: Margins, mode: str) -> Iterator[tuple[Array, Array]]:
    """Each border of `whole`, and the elements that it repeats.

    A border spans the margins of the axes before its own, which is how the corners are filled.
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


class Extend(Op):
    """Adds margins that repeat the input's own elements."""

    def __init__(self, margins: Margins, mode: str) -> None:
        self.margins, self.mode = margins, mode

    def compute(self, a: Array) -> Array:
        whole = empty_in_order(a, _grown(a.shape, self.margins))
        indexing.view(whole, _interior(whole.shape, self.margins)).assign(a)
        for border, source in _borders(whole, self.margins, self.mode):
            border.assign(source)
        return whole

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (FoldMargins(self)(grad),)


class FoldMargins(Op):
    """Takes the margins off, and adds each of their elements to the one that it repeated."""

    def __init__(self, extend: Extend) -> None:
        self.extend = extend

    def compute(self, padded: Array) -> Array:
        whole, margins = padded.copy(padded.dtype), self.extend.margins
        for border, source in reversed(list(_borders(whole, margins, self.extend.mode))):
            elementwise(Opcode.add, (source, _core.sum_to(border, source.shape)), source)
        return indexing.view(whole, _interior(whole.shape, margins))

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (self.extend(grad),)


def _cropped(a: Tensor, margins: Margins) -> Tensor:
    return Slice(_interior(a.shape, margins))(a) if any(map(any, margins)) else a


def _extended(a: Tensor, margins: Margins, mode: str) -> Tensor:
    for axis, (extent, sides) in enumerate(zip(a.shape, margins, strict=True)):
        widest = max(sides)
        needed = {"reflect": widest + 1, "replicate": 1, "circular": widest}[mode]
        if widest and extent < needed:
            raise ValueError(
                f"{mode} padding of {widest} needs at least {needed} elements, but axis {axis} "
                f"has {extent}"
            )
    return Extend(margins, mode)(a)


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
        return _cropped(_extended(a, added, mode), removed)
    kept = _cropped(a, removed)
    if mode == "circular":
        return _extended(kept, added, mode)
    check_fits(fill, a.dtype)
    shape = _grown(kept.shape, added)
    return Unslice(_interior(shape, added), shape, fill)(kept)
