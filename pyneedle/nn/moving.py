"""Copies a module's arrays to another device or dtype."""

from __future__ import annotations

from collections import Counter

from pyneedle import arrays
from pyneedle._core import Array, Device


def moved(sources: list[Array], device: Device | None, dtype: arrays.DType | None) -> list[Array]:
    """The arrays on `device`, with floats as `dtype`. Views of one buffer remain so."""

    def move(array: Array) -> Array:
        wanted = dtype if dtype is not None and array.dtype.kind == "f" else array.dtype
        if device is not None and device is not array.device:
            return arrays.from_numpy(arrays.to_numpy(array), device, wanted, array.usm)
        return array if wanted is array.dtype else array.copy(wanted)

    views = Counter(array.buffer_id for array in sources)
    buffers: dict[int, Array] = {}
    results = []
    for array in sources:
        if views[array.buffer_id] == 1 or array.size == 0:
            results.append(move(array))
            continue
        if array.buffer_id not in buffers:
            buffers[array.buffer_id] = move(arrays.whole_buffer(array))
        results.append(
            buffers[array.buffer_id].as_strided(array.shape, array.strides, array.offset)
        )
    return results
