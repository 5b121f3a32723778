"""NumPy's basic indexing, as views."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from types import EllipsisType
from typing import SupportsIndex

from pyneedle._core import Array

IndexPart = SupportsIndex | slice | EllipsisType | None
Index = IndexPart | tuple[IndexPart, ...]


def spare_axes(parts: Sequence[object], given: int, shape: tuple[int, ...]) -> int:
    """How many axes are left for the ellipsis, in an index whose other parts take `given`."""
    if sum(part is Ellipsis for part in parts) > 1:
        raise IndexError("an index can have only one ellipsis")
    if given > len(shape):
        raise IndexError(f"{given} indices are too many for shape {shape}")
    return len(shape) - given


def _spell_out(index: Index, shape: tuple[int, ...]) -> list[IndexPart]:
    """`index` with a part for every axis, and no ellipsis."""
    parts = list(index) if isinstance(index, tuple) else [index]
    ellipses = [at for at, part in enumerate(parts) if part is Ellipsis]
    given = sum(part is not None for part in parts) - len(ellipses)
    at = ellipses[0] if ellipses else len(parts)
    parts[at : at + 1] = [slice(None)] * spare_axes(parts, given, shape)
    return parts


def _position(part: IndexPart, axis: int, extent: int) -> int:
    # Checking a protocol takes longer than making the view, so a plain integer skips it.
    if type(part) is not int and (isinstance(part, bool) or not isinstance(part, SupportsIndex)):
        raise TypeError(f"an index is an integer, a slice, None or ..., not {type(part).__name__}")
    position = operator.index(part)
    if not -extent <= position < extent:
        raise IndexError(f"index {position} is out of range for axis {axis} of size {extent}")
    return position % extent


def view(array: Array, index: Index) -> Array:
    """`array[index]`, sharing its buffer."""
    if type(index) is int and array.ndim:  # as in a loop over rows
        extents, steps = array.shape, array.strides
        start = array.offset + steps[0] * _position(index, 0, extents[0])
        return array.as_strided(extents[1:], steps[1:], start)
    shape, strides, offset = [], [], array.offset
    axes = enumerate(zip(array.shape, array.strides, strict=True))
    for part in _spell_out(index, array.shape):
        if part is None:
            shape.append(1)
            strides.append(0)
            continue
        axis, (extent, stride) = next(axes)
        if isinstance(part, slice):
            picked = range(*part.indices(extent))
            shape.append(len(picked))
            strides.append(stride * picked.step if len(picked) > 1 else stride)
            offset += stride * picked.start
        else:
            offset += stride * _position(part, axis, extent)
    return array.as_strided(shape, strides, offset)
