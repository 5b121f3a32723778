"""Resizing images."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from pyneedle import _core
from pyneedle._core import Array
from pyneedle.autograd.node import Node
from pyneedle.autograd.op import Gradients, Op
from pyneedle.autograd.value import require_tensors
from pyneedle.ops.arguments import Ints, as_flag, as_ints, as_number
from pyneedle.ops.casts import cast_for, widened
from pyneedle.runtime.dtypes import is_floating

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

__all__ = ["interpolate"]

Scales = float | Sequence[float]

_SPATIAL_AXES = {"nearest": (1, 2, 3), "linear": (1,), "bilinear": (2,), "trilinear": (3,)}
_SMALL_IMAGE = 128  # height plus width


class _Sampling(NamedTuple):
    """Position p of a resized axis shows the original at `(p + centre) * step - centre`."""

    centre: float
    blends: bool
    is_adjoint: bool = False


class Resample(Op):
    """Resizes the axes after (N, C), or takes a gradient back through that."""

    def __init__(self, lengths: Sequence[int], steps: Sequence[float], sampling: _Sampling) -> None:
        self.lengths, self.steps, self.sampling = lengths, steps, sampling

    def compute(self, x: Array) -> Array:
        # The kernel takes either memory order, so that neither needs a copy.
        if x.is_contiguous:
            return self.resized(x, 2)
        last = self.resized(x.permute([0, *range(2, x.ndim), 1]), 1)
        return last.permute([0, x.ndim - 1, *range(1, x.ndim - 1)])

    def resized(self, x: Array, first_axis: int) -> Array:
        """The kernel resizes two neighbouring axes. An odd one is paired with a new unit axis."""
        shape = list(x.shape)
        for stop in range(len(self.lengths), 0, -2):
            start = max(stop - 2, 0)
            lengths, steps = self.lengths[start:stop], self.steps[start:stop]
            axes = slice(first_axis + start, first_axis + stop)
            outer, inner = math.prod(shape[: axes.start]), math.prod(shape[axes.stop :])
            images = x.reshape((outer, *_as_pair(shape[axes]), inner))
            x = _core.resample(
                images, *_as_pair(lengths), *_as_pair(steps), **self.sampling._asdict()
            )
            shape[axes] = lengths
        return x.reshape(shape)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        backwards = self.sampling._replace(is_adjoint=not self.sampling.is_adjoint)
        return (Resample(node.input_shape(0)[2:], self.steps, backwards)(grad),)


def _as_pair(values: Sequence[Any]) -> tuple[Any, Any]:
    return values[0] if len(values) == 2 else 1, values[-1]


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
    values: list[Any] = list(given) if isinstance(given, Iterable) else [given] * len(extents)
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
    if mode == "nearest" and x.dtype == "uint8":
        return interpolate(x.astype("float32"), size, scale_factor).astype(x.dtype)
    if not is_floating(x.dtype):
        raise TypeError(f"mode {mode!r} needs floats, not {x.dtype}")
    lengths, steps = _lengths_and_steps(extents, size, scale_factor)
    blends = mode != "nearest"
    # PyTorch ignores a scale that rounds to the same length, and in "nearest" one that rounds to
    # twice the length. But in that mode, only its kernel for small images ignores either.
    is_small_image = len(lengths) == 2 and sum(lengths) <= _SMALL_IMAGE
    exact_scales = (1,) if blends else (1, 2) if is_small_image else ()
    for at, (extent, length) in enumerate(zip(extents, lengths, strict=True)):
        if align_corners:
            steps[at] = (extent - 1) / max(length - 1, 1)
        elif length / extent in exact_scales:
            steps[at] = extent / length
    sampling = _Sampling(0.5 if blends and not align_corners else 0, blends)
    op, x = Resample(lengths, steps, sampling), cast_for("interpolate", x)
    # Three axes take two launches, and nothing may be rounded between them.
    return op(widened(x)).astype(x.dtype) if len(lengths) > 2 else op(x)
