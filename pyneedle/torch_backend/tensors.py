"""PyTorch's tensors as our arrays, and ours as PyTorch's, on the same memory."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.utils.dlpack import from_dlpack

from pyneedle import _core, backend
from pyneedle._core import Array, Device, interop
from pyneedle.autograd import scopes
from pyneedle.autograd.value import wrap
from pyneedle.errors import DeviceError
from pyneedle.interop import ledger
from pyneedle.runtime import dtypes
from pyneedle.runtime.dtypes import DType
from pyneedle.tensor import Tensor

OUR_DTYPES: dict[torch.dtype, DType] = {getattr(torch, each.name): each for each in dtypes.TABLE}
_THEIR_DTYPES = {ours: theirs for theirs, ours in OUR_DTYPES.items()}


@functools.cache
def device() -> Device:
    """The default device if its kernels can use PyTorch's memory, or else the first that can."""
    for each in (backend.default_device(), *backend.devices()):
        if interop.shares_host_memory(each):
            return each
    raise DeviceError(
        "pyneedle's back end needs a CPU device whose kernels can use the host's memory, as those "
        "of Intel's driver can. `pyneedle devices` says why it may be missing."
    )


def example_of(value: Any) -> Any:
    """What a number, which may be symbolic, was when its graph was traced."""
    if not isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
        return value
    if value.node.hint is None:
        raise NotImplementedError("it takes a number that depends on a tensor's values")
    return value.node.hint


def memory_order(tensor: torch.Tensor) -> tuple[int, ...]:
    """The axes from outermost to innermost."""
    strides = [example_of(stride) for stride in tensor.stride()]
    return tuple(sorted(range(tensor.ndim), key=lambda axis: -strides[axis]))


class Layout(NamedTuple):
    dtype: torch.dtype
    shape: Sequence[int]
    strides: Sequence[int]
    requires_grad: bool = False

    @classmethod
    def of(cls, tensor: torch.Tensor) -> Layout:
        return cls(tensor.dtype, tensor.shape, tensor.stride(), tensor.requires_grad)

    @classmethod
    def of_example(cls, fake: torch.Tensor) -> Layout:
        shape, strides = ([*map(example_of, each)] for each in (fake.shape, fake.stride()))
        return cls(fake.dtype, shape, strides)

    @classmethod
    def of_array(cls, array: Array) -> Layout:
        return cls(_THEIR_DTYPES[array.dtype], array.shape, array.strides)

    @property
    def span(self) -> int:
        """How many elements lie from its first to its last."""
        steps = zip(self.shape, self.strides, strict=True)
        return 0 if 0 in self.shape else 1 + sum((length - 1) * step for length, step in steps)

    def stand_in(self) -> Tensor:
        """Inside a recording: a leaf with no memory, in whose place a replay takes an argument."""
        memory = _core.empty(device(), (self.span,), OUR_DTYPES[self.dtype])
        tensor = wrap(memory.as_strided(tuple(self.shape), tuple(self.strides), 0))
        tensor._requires_grad = self.requires_grad
        return tensor


RANDOM_STATE = Layout(torch.int64, (2,), (1,))
"""A seed, and the number of keys that have been drawn from it."""


def borrowed(tensor: torch.Tensor, stand_in: Array) -> Array:
    """The caller keeps `tensor` until the device has finished with it."""
    return interop.on_host_memory(stand_in, tensor.data_ptr())


def lent(array: Array) -> torch.Tensor:
    """The array's block goes back to the pool when PyTorch drops the last view of it."""
    if array.size == 0:
        return torch.empty(array.shape, dtype=_THEIR_DTYPES[array.dtype], device="cpu")
    capsule, watch = interop.pack_as_host_memory(array)
    if scopes.active:
        ledger.note(ledger.EXPORTED, "torch.compile", array, watch)
    return from_dlpack(capsule)


def laid_out_as(tensor: torch.Tensor | None, array: Array) -> torch.Tensor:
    """`tensor`, copied only if its elements lie otherwise than those of `array`. None is zeros."""
    if tensor is None or tensor._is_zerotensor():
        tensor = torch.zeros((), dtype=_THEIR_DTYPES[array.dtype], device="cpu").expand(array.shape)
    tensor = tensor.to_dense()
    steps = zip(array.shape, array.strides, tensor.stride(), strict=True)
    if all(length < 2 or ours == theirs for length, ours, theirs in steps):
        return tensor.resolve_neg()
    return tensor.new_empty_strided(array.shape, array.strides).copy_(tensor)
