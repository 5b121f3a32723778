"""Another library's SYCL array, read from either protocol into one form."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pyneedle import backend
from pyneedle._core import Device, interop
from pyneedle.interop import capsules, protocols
from pyneedle.runtime.arrays import Shape, compact_strides
from pyneedle.runtime.dtypes import DType


class Offer(NamedTuple):
    protocol: str
    address: int
    """Of the element at index 0."""
    dtype: DType
    shape: Shape
    strides: Shape
    """In elements."""
    read_only: bool
    owner: interop.Hold
    device: Device | None
    """None if none of ours can use the memory."""


def _strides(given: Sequence[int] | None, shape: Shape) -> Shape:
    return compact_strides(shape) if given is None else tuple(map(operator.index, given))


def _usable_devices() -> list[Device]:
    return [device for device in backend.devices() if not device.missing_code]


def _device_with(address: int, is_likely: Callable[[Device], bool]) -> Device | None:
    """Host USM serves every device of its context, so the producer's own comes first."""
    usable = sorted(_usable_devices(), key=lambda device: not is_likely(device))
    return next((device for device in usable if interop.is_usm_of(device, address)), None)


def _finish_pending_work(*holders: object) -> None:
    for queue in filter(None, map(protocols.as_queue, holders)):
        queue.wait()


def _is_dpctl_memory(producer: object) -> bool:
    """These can always be written, and say so with True in the place of the read-only flag."""
    memory = sys.modules.get("dpctl.memory")
    return memory is not None and isinstance(
        producer, memory.MemoryUSMDevice | memory.MemoryUSMShared | memory.MemoryUSMHost
    )


def from_usm_interface(producer: Any) -> Offer:
    fields = producer.__sycl_usm_array_interface__
    try:
        if fields["version"] != 1:
            raise ValueError(f"version {fields['version']!r} is not 1")
        base, read_only = fields["data"]
        dtype = np.dtype(fields["typestr"])
        shape = tuple(map(operator.index, fields["shape"] or ()))
        strides = _strides(fields.get("strides"), shape)
        address = operator.index(base) + operator.index(fields.get("offset", 0)) * dtype.itemsize
        if not 0 <= address < 2**64:
            raise ValueError(f"{address:#x} is no address")
        sycl_object = fields["syclobj"]
    except (KeyError, TypeError, ValueError) as error:
        detail = f"it lacks {error}" if isinstance(error, KeyError) else error
        name = type(producer).__name__
        raise BufferError(f"the {protocols.USM_INTERFACE} of {name} is wrong: {detail}") from None
    _finish_pending_work(sycl_object)
    their_device = getattr(sycl_object, "sycl_device", None)
    device = _device_with(address, lambda ours: ours.name == getattr(their_device, "name", ""))
    layout = address, dtype, shape, strides, bool(read_only) and not _is_dpctl_memory(producer)
    return Offer(protocols.USM_INTERFACE, *layout, interop.Hold.of(producer), device)


def from_capsule(producer: Any, ordinal: int) -> Offer | None:
    """`producer` is on that oneAPI device. None if it cannot describe its memory."""
    named = next((device for device in _usable_devices() if device.ordinal == ordinal), None)
    try:
        contents = capsules.on_device(producer, named)
    except Exception as error:
        # dpctl's answer for memory of a private context. The other protocol can describe that.
        if type(error).__name__ != "DLPackCreationError":
            raise
        return from_usm_interface(producer) if protocols.is_sycl_array(producer) else None
    # It may have taken no stream, and then it need not have waited.
    _finish_pending_work(getattr(producer, "sycl_queue", None))
    kind, ordinal = contents.device
    if kind != protocols.ONEAPI:
        raise BufferError(f"{type(producer).__name__} gave memory of another device than it named")
    device = _device_with(contents.address, lambda device: device.ordinal == ordinal)
    if named is not None and device is not named:
        interop.Queue.of(named).wait()  # only this queue follows the producer's
    dtype, shape = capsules.dtype_of(contents), contents.shape
    layout = contents.address, dtype, shape, _strides(contents.strides, shape), contents.read_only
    return Offer(protocols.DLPACK, *layout, contents.owner, device)
