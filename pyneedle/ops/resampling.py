"""Resizing images, one axis at a time."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from pyneedle._core import Array, Device
from pyneedle.autograd.node import Node
from pyneedle.autograd.op import Gradients, Op
from pyneedle.autograd.value import require_tensors, wrap
from pyneedle.ops.arguments import Ints, as_flag, as_ints, as_number
from pyneedle.ops.creation import arange
from pyneedle.ops.formula import Formula
from pyneedle.ops.lookup import Gather
from pyneedle.ops.rearranging import repeat_axes
from pyneedle.runtime.dtypes import is_floating

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

__all__ = ["interpolate"]

Scales = float | Sequence[float]

_SPATIAL_AXES = {"nearest": (1, 2, 3), "linear": (1,), "bilinear": (2,), "trilinear": (3,)}


class Blend(Op):
    """Of two values, and the second one's share, which is a constant."""

    reads = ((2,), (2,))
    value = Formula(lambda _, a, b, share: (1 - share) * a + share * b)
    slopes = (
        Formula(lambda _, grad, share: (1 - share) * grad),
        Formula(lambda _, grad, share: share * grad),
    )

    def compute(self, a: Array, b: Array, share: Array) -> Array:
        return self.value(a, b, share)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return [slope.of_tensors(grad, node.input(2)) for slope in self.slopes]


def _numbers(count: int, device: Device) -> Tensor:
    return wrap(arange(count, device=device)._array)


def _taken(x: Tensor, axis: int, sources: Tensor) -> Tensor:
    """The entries at `sources` along `axis`, in row-major order."""
    outer = x.shape[:axis]
    starts = _numbers(math.prod(outer), x.device).reshape((*outer, 1)) * x.shape[axis]
    return Gather(axis + 1)(x, starts + sources)


def _nearest(x: Tensor, axis: int, length: int, step: float) -> Tensor:
    # PyTorch finds the sources in float32, which decides those that fall on a boundary.
    places = _numbers(length, x.device).astype("float32") * step
    return _taken(x, axis, places.astype("int64").clip(max=x.shape[axis] - 1))


def _linear(x: Tensor, axis: int, length: int, step: float, align_corners: bool) -> Tensor:
    last = x.shape[axis] - 1
    places = _numbers(length, x.device).astype(x.dtype)
    if align_corners:
        places = places * (last / (length - 1) if length > 1 else 0)
    else:
        places = ((places + 0.5) * step - 0.5).relu()
    before = places.astype("int64").clip(max=last)
    share = (places - before).clip(max=1).reshape((length, *[1] * (x.ndim - axis - 1)))
    return Blend()(_taken(x, axis, before), _taken(x, axis, (before + 1).clip(max=last)), share)


def check_options(
    size: Ints | None, scale_factor: Scales | None, mode: str, align_corners: bool | None
) -> None:
    if (size is None) == (scale_factor is None):
        raise ValueError("resizing needs one of size and scale_factor")
    if mode not in _SPATIAL_AXES:
        raise ValueError(f"mode must be one of {tuple(_SPATIAL_AXES)}, not {mode!r}")
    if align_corners is not None:
        as_flag("align_corners", align_corners)
        if mode == "nearest":
            raise ValueError('align_corners has no meaning in mode "nearest"')


def _lengths_and_steps(
    extents: Sequence[int], size: Ints | None, scale_factor: Scales | None
) -> tuple[list[int], list[float]]:
    """For each spatial axis: its new length, and how far apart neighbours lie in the input."""
    given = scale_factor if size is None else size
    name = "scale_factor" if size is None else "size"
    values = list(given) if isinstance(given, Iterable) else [given] * len(extents)
    if len(values) != len(extents):
        raise ValueError(f"{name} {given} does not fit the spatial shape {tuple(extents)}")
    if size is None:
        scales = [as_number(value) for value in values]
        lengths = [math.floor(n * scale) for n, scale in zip(extents, scales, strict=True)]
    else:
        lengths = list(as_ints(values))
    if min(*lengths, *extents) < 1:
        raise ValueError(f"cannot resize the spatial shape {tuple(extents)} to {tuple(lengths)}")
    if size is None:
        return lengths, [1 / scale for scale in scales]
    return lengths, [n / length for n, length in zip(extents, lengths, strict=True)]


def interpolate(
    x: Tensor,
    size: Ints | None = None,
    scale_factor: Scales | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """As PyTorch's: resize the axes after (N, C), to `size` or by `scale_factor`."""
    require_tensors("interpolate", x)
    check_options(size, scale_factor, mode, align_corners)
    extents = x.shape[2:]
    if len(extents) not in _SPATIAL_AXES[mode]:
        counts = " or ".join(map(str, _SPATIAL_AXES[mode]))
        raise ValueError(f"mode {mode!r} needs N, C and {counts} more axes, not shape {x.shape}")
    if mode != "nearest" and not is_floating(x.dtype):
        raise TypeError(f"mode {mode!r} needs float32 or float64, not {x.dtype}")
    lengths, steps = _lengths_and_steps(extents, size, scale_factor)

    if mode == "nearest":  # PyTorch then doubles, even if the scale is a little above two
        steps = [0.5 if lengths[at] == 2 * n else steps[at] for at, n in enumerate(extents)]

    factors = [length // n for n, length in zip(extents, lengths, strict=True)]
    is_whole = all(factors) and steps == [1 / factor for factor in factors]
    if (mode == "nearest" and is_whole) or tuple(lengths) == extents:
        return repeat_axes(x, [1, 1, *factors], interleaves=True)

    # With the channels last, each source is a run of neighbouring values.
    resized = x.permute(0, *range(2, x.ndim), 1).contiguous()
    for axis in range(len(extents), 0, -1):
        length, step = lengths[axis - 1], steps[axis - 1]
        if length == extents[axis - 1]:
            continue  # as in PyTorch, even if the scale is a little above one
        if mode == "nearest":
            resized = _nearest(resized, axis, length, step)
        else:
            resized = _linear(resized, axis, length, step, bool(align_corners))
    return resized.permute(0, -1, *range(1, x.ndim - 1))
