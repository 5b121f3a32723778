"""Moves a module's tensors to another device or dtype."""

from __future__ import annotations

from collections import Counter

from pyneedle._core import Array, Device
from pyneedle.autograd.value import wrap
from pyneedle.ops import ties
from pyneedle.runtime import arrays, deferred
from pyneedle.runtime.dtypes import DType, is_floating
from pyneedle.tensor import Tensor


def _moved(sources: list[Array], device: Device | None, dtype: DType | None) -> list[Array]:
    """The arrays on `device`, with floats as `dtype`. Views of one buffer remain so."""

    def copy(array: Array) -> Array:
        wanted = dtype if dtype is not None and is_floating(array.dtype) else array.dtype
        if device is not None and device is not array.device:
            deferred.compute([array])
            return arrays.from_numpy(arrays.to_numpy(array), device, wanted, array.usm)
        if wanted is array.dtype:
            return array
        return deferred.derived(array, lambda: array.copy(wanted))

    views = Counter(array.buffer_id for array in sources)
    buffers: dict[int, Array] = {}
    results = []
    for array in sources:
        if views[array.buffer_id] == 1 or array.size == 0:
            results.append(copy(array))
            continue
        if array.buffer_id not in buffers:
            buffers[array.buffer_id] = copy(arrays.whole_buffer(array))
        results.append(
            buffers[array.buffer_id].as_strided(array.shape, array.strides, array.offset)
        )
    return results


def move(tensors: list[Tensor], device: Device | None, dtype: DType | None) -> None:
    """Give the tensors and their gradients new memory. Views of a parameter stay tied to it."""
    tied = {tensor: tie for tensor in tensors if (tie := ties.tie_of(tensor)) is not None}
    with_grads = [(t, t.grad._array, t._has_pending_grad) for t in tensors if t.grad is not None]
    # Every copy is made first, so that running out of memory changes nothing.
    values = dict(zip(tensors, _moved([t._array for t in tensors], device, dtype), strict=True))
    grads = _moved([grad for _, grad, _ in with_grads], device, dtype)
    changed = {t: new for t, new in values.items() if new.buffer_id != t._array.buffer_id}
    if any(tensor in changed and tie.parameter not in values for tensor, tie in tied.items()):
        raise ValueError(
            "this module holds a view of another's parameter, and would lose the tie: call to() on "
            "a module that holds both"
        )
    for tensor, array in changed.items():
        if tensor not in tied:
            tensor._rebind(array)
    for tensor, tie in tied.items():
        if tensor in changed:
            tie.renew(tensor)
    for (tensor, _, is_pending), grad in zip(with_grads, grads, strict=True):
        tensor._set_grad(wrap(grad), is_pending)
