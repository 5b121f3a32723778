"""Making, moving and converting Adam's 8-bit moments. docs/kernels.md has their format."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pyneedle import _core
from pyneedle._core import Array
from pyneedle.autograd.value import wrap
from pyneedle.runtime.dtypes import FLOAT32, DType, computed_in
from pyneedle.serialization.restoring import as_source, restore
from pyneedle.tensor import Tensor

_BYTE: DType = np.dtype("uint8")


class Int8Moments(NamedTuple):
    """Its fields are the names in a state dict. Blocks follow the codes' order in memory."""

    m: Tensor
    v: Tensor
    scales: Tensor

    @classmethod
    def empty(cls, like: Array, order: Sequence[int] | None = None) -> Int8Moments:
        """In the shape of `like`, on its device, and by default in its order."""
        order = like.order if order is None else order
        stored_shape, axes = [like.shape[axis] for axis in order], np.argsort(order).tolist()
        m, v = (_core.empty(like.device, stored_shape, _BYTE).permute(axes) for _ in range(2))
        blocks = -(-like.size // _core.MOMENT_BLOCK)
        scales = _core.empty(like.device, (blocks, _core.SCALES_PER_BLOCK), FLOAT32)
        return cls(wrap(m), wrap(v), wrap(scales))

    @classmethod
    def zeros(cls, like: Array) -> Int8Moments:
        moments = cls.empty(like)
        for part in moments:
            part._array.assign(0)
        return moments

    @classmethod
    def encoded(cls, m: Tensor, v: Tensor, like: Array) -> Int8Moments:
        moments = cls.empty(like)
        floats = [each.to(like.device)._array.reshape(like.shape) for each in (m, v)]
        _core.encode_moments(floats[0], floats[1], *(part._array for part in moments))
        return moments

    def decoded(self, dtype: DType) -> tuple[Tensor, Tensor]:
        m, v = _core.decode_moments(self.m._array, self.v._array, self.scales._array, dtype)
        return wrap(m), wrap(v)

    def fitted(self, like: Array) -> Int8Moments:
        """For a parameter of as many elements. They are rounded again only if the blocks change."""
        if (self.m.shape, self.m._array.order) != (like.shape, like.order):
            return self.encoded(*self.decoded(computed_in(like.dtype)), like)
        if self.m.device is like.device:
            return self
        moved = self.empty(like)
        for target, source in zip(moved, self, strict=True):
            target._array.assign(source.to(like.device)._array)
        return moved


def saved_order(codes: Tensor) -> list[int] | None:
    """A file holds tensors row-major, so any other order must be saved beside them."""
    return None if codes._array.is_contiguous else list(codes._array.order)


def _checked_order(name: str, order: Any, rank: int) -> list[int]:
    is_listed = isinstance(order, list | tuple) and all(isinstance(axis, int) for axis in order)
    if not is_listed or sorted(order) != list(range(rank)):
        raise ValueError(f"{name} must list each of {rank} axes once, but is {order!r}")
    return list(order)


def convert_saved(
    state: dict[str, Any], position: int, parameter: Array, to_int8: bool, owner: str
) -> None:
    """Replace one parameter's moments in `state` by the form that it now has, if they differ."""
    m, v, scales, order = (f"{name}.{position}" for name in (*Int8Moments._fields, "order"))
    if m not in state or v not in state:
        return  # for the caller to report, with all else that is missing
    converted: Sequence[Tensor]
    if scales in state or as_source(state[m]).dtype == _BYTE:
        axes = _checked_order(order, state.pop(order, [*range(parameter.ndim)]), parameter.ndim)
        if to_int8 and tuple(axes) == parameter.order:
            return
        saved = Int8Moments.empty(parameter, axes)
        _take(dict(zip((m, v, scales), saved, strict=True)), state, owner)
        converted = (
            saved.fitted(parameter) if to_int8 else saved.decoded(computed_in(parameter.dtype))
        )
    elif to_int8:
        first, second = (wrap(parameter.empty_like(computed_in(parameter.dtype))) for _ in range(2))
        _take({m: first, v: second}, state, owner)
        converted = Int8Moments.encoded(first, second, parameter)
    else:
        return
    state.update(zip((m, v, scales), converted, strict=False))


def _take(targets: dict[str, Tensor], state: dict[str, Any], owner: str) -> None:
    restore(targets, {name: state.pop(name) for name in targets if name in state}, owner)
