"""How tensors are pickled and copied. Those that share memory still do so afterwards."""

from __future__ import annotations

import copyreg
import weakref
from typing import TYPE_CHECKING, Any

from pyneedle import _core, backend
from pyneedle._core import Array
from pyneedle.autograd.value import Value
from pyneedle.ops import ties
from pyneedle.runtime import arrays
from pyneedle.runtime.arrays import Shape

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor


class _Storage:
    """A whole buffer. Its views share one of these, so pickle and deepcopy copy it once."""

    def __init__(self, flat: Array) -> None:
        self.flat = flat

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_storage, (arrays.to_numpy(self.flat), self.flat.device.id, self.flat.usm.name)

    def __deepcopy__(self, _memo: object) -> _Storage:
        flat = _core.empty(self.flat.device, self.flat.shape, self.flat.dtype, self.flat.usm)
        flat.assign(self.flat)
        return _Storage(flat)


# An entry lives as long as the memo of the pickler or the deep copy that asked for it.
_storages: weakref.WeakValueDictionary[int, _Storage] = weakref.WeakValueDictionary()


# A device is one object for the whole process, so its copy is found by name.
copyreg.pickle(_core.Device, lambda device: (backend.device, (device.id,)))


def _load_storage(values: Any, device: str, usm: str) -> _Storage:
    target = backend.device(device)
    return _Storage(arrays.from_numpy(values, target, values.dtype, arrays.as_usm(usm)))


def _load_tensor(
    kind: type[Tensor], storage: _Storage, shape: Shape, strides: Shape, offset: int
) -> Tensor:
    tensor = Value.__new__(kind)
    tensor._array = storage.flat.as_strided(shape, strides, offset)
    tensor._node = tensor._grad = tensor._grad_version = None
    return tensor


def reduce(tensor: Tensor) -> tuple[Any, ...]:
    """The recipe for a leaf of the same class, with the same values, gradient and attributes.

    A view of a parameter becomes the same view of the parameter's copy.
    """
    if (tie := ties.tie_of(tensor)) is not None:
        return ties.Tie.view, (tie,)
    array = tensor._array
    storage = _storages.setdefault(array.buffer_id, _Storage(arrays.whole_buffer(array)))
    grad = None if tensor.grad is None else tensor.grad.detach()
    slots = {"requires_grad": tensor.requires_grad, "grad": grad}
    slots["is_pending"] = tensor._has_pending_grad
    recipe = (type(tensor), storage, array.shape, array.strides, array.offset)
    return _load_tensor, recipe, (vars(tensor) or None, slots)


def restore(tensor: Tensor, state: tuple[dict[str, Any] | None, dict[str, Any]]) -> None:
    attributes, slots = state
    vars(tensor).update(attributes or {})
    tensor._requires_grad = slots["requires_grad"]
    # Version 0.1 wrote no such entry, and its backward never added to a gradient.
    tensor._set_grad(slots["grad"], slots.get("is_pending", False))
