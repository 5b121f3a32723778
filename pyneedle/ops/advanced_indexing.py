"""Indexing by arrays and masks, as a gather from a view."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pyneedle import _core
from pyneedle._core import Array, Device, Reduction
from pyneedle.autograd.value import Value, wrap
from pyneedle.ops.along_axis import pick_rows
from pyneedle.ops.lookup import row_positions
from pyneedle.ops.shape import Slice, permute
from pyneedle.runtime import arrays, indexing
from pyneedle.runtime.arrays import ArrayOwner, Shape

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

_ARRAY_LIKE = (ArrayOwner, np.ndarray, list, tuple, range, bool, np.bool_)


def is_advanced(index: object) -> bool:
    if isinstance(index, tuple):
        return any(isinstance(part, _ARRAY_LIKE) for part in index)
    return isinstance(index, _ARRAY_LIKE)


def _is_integer(part: Any) -> bool:
    return bool(part.ndim == 0 and part.dtype.kind != "b")


def with_plain_integers(index: Any) -> Any:
    """`index`, with a Python integer for each one held in an array, so that it gives a view.

    A captured step cannot read one from the device, and so gathers.
    """
    if isinstance(index, tuple):
        return tuple(
            [part if isinstance(part, tuple) else with_plain_integers(part) for part in index]
        )
    if isinstance(index, Value.tensor_type | np.ndarray) and index.ndim == 0:
        is_readable = isinstance(index, np.ndarray) or not _core.capture.is_recording()
        return index.item() if is_readable and index.dtype.kind in "iu" else index
    return index


class Selection(NamedTuple):
    """An advanced index as rows of a view. `order` puts the picked axes where PyTorch has them."""

    table: Tensor
    row_axes: int
    positions: Tensor
    order: tuple[int, ...]

    @property
    def shape(self) -> Shape:
        picked = self.positions.shape + self.table.shape[self.row_axes :]
        return tuple(picked[axis] for axis in self.order)


def _index_part(part: Any) -> Any:
    """A basic part as it is, and any other as a device array or a NumPy array."""
    if part is None or part is Ellipsis or isinstance(part, slice):
        return part
    if isinstance(part, ArrayOwner):
        return part._array
    host = np.asarray(part)
    if host.size == 0 and not isinstance(part, np.ndarray):
        return host.astype(np.int64)
    if host.dtype.kind not in "biu":
        raise IndexError(f"an index array holds integers or bools, not {host.dtype}")
    return host


def _axes_taken(part: Any) -> int:
    if part is None or part is Ellipsis:
        return 0
    return 1 if isinstance(part, slice) or part.dtype.kind != "b" else int(part.ndim)


def _index_list(part: Any, extents: Shape, device: Device) -> tuple[Array, int]:
    """Indices on the device, and their bound, for a part that spans axes of these extents."""
    bound = math.prod(extents)
    if part.dtype.kind == "b" and part.shape != extents:
        raise IndexError(f"a mask of shape {part.shape} does not match axes of shape {extents}")
    if isinstance(part, Array):
        if part.dtype.kind != "b":
            return part, bound
        count = arrays.to_numpy(_core.reduce(Reduction.sum, part, range(part.ndim), False))
        return _core.true_positions(part, int(count)), bound
    if part.dtype.kind == "b":
        part = np.flatnonzero(part)
    for extreme in (int(part.min()), int(part.max())) if part.size else ():
        if not -bound <= extreme < bound:
            raise IndexError(f"index {extreme} is out of range for an axis of size {bound}")
    return arrays.from_numpy(part, device, np.int64), bound


def select(a: Tensor, index: object) -> Selection:
    parts = [_index_part(part) for part in (index if isinstance(index, tuple) else (index,))]
    if (
        len(parts) == 1
        and parts[0].dtype == np.uint8
        and parts[0].shape == a.shape[: parts[0].ndim] != ()
    ):
        raise IndexError(
            "an index of uint8 in the tensor's own shape may be a mask or a list of positions: "
            'convert it with .astype("bool") or .astype("int64")'
        )
    spare = indexing.spare_axes(parts, sum(map(_axes_taken, parts)), a.shape)
    basic: list[indexing.IndexPart] = []
    # For each array among the parts: its place in the index, and its axes in the basic view.
    spans: dict[int, range] = {}
    for at, part in enumerate(parts):
        if part is None or isinstance(part, slice):
            basic.append(part)
            continue
        count = spare if part is Ellipsis else _axes_taken(part)
        if part is not Ellipsis:
            spans[at] = range(len(basic), len(basic) + count)
        basic += [slice(None)] * count

    view = a if all(part == slice(None) for part in basic) else Slice(tuple(basic))(a)
    lists = [
        _index_list(parts[at], view.shape[span.start : span.stop], a.device)
        for at, span in spans.items()
    ]
    positions = row_positions(lists, True)
    indexed = [axis for span in spans.values() for axis in span]
    others = [axis for axis in range(view.ndim) if axis not in indexed]

    # The picked axes replace the indexed ones if the arrays are neighbours, and else come first.
    # Unlike in NumPy, an integer is no array here.
    picking = [span for at, span in spans.items() if not _is_integer(parts[at])] or [range(0)]
    are_neighbours = not any(picking[0].start <= axis < picking[-1].stop for axis in others)
    place = sum(axis < picking[0].start for axis in others) if are_neighbours else 0
    rest = range(positions.ndim, positions.ndim + len(others))
    order = (*rest[:place], *range(positions.ndim), *rest[place:])
    return Selection(_permuted(view, indexed + others), len(indexed), wrap(positions), order)


def _permuted(a: Tensor, axes: Sequence[int]) -> Tensor:
    return a if list(axes) == sorted(axes) else permute(a, axes)


def get_item(a: Tensor, index: Any) -> Tensor:
    """`a[index]`: a view for a basic index, and a copy for an advanced one."""
    if not is_advanced(index) or not is_advanced(index := with_plain_integers(index)):
        return Slice(index)(a)
    table, row_axes, positions, order = select(a, index)
    return _permuted(pick_rows(table, row_axes, positions), order)
