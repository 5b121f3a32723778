"""Another library's SYCL array, read from either protocol into one form."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pyneedle import backend
from pyneedle._core import Device, interop
from pyneedle.arrays import DType, Shape
from pyneedle.interop import protocols

_DLPACK_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}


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
    if given is not None:
        return tuple(map(operator.index, given))
    strides, step = [], 1
    for extent in reversed(shape):
        strides.append(step)
        step *= extent
    return tuple(reversed(strides))


def _device_with(address: int, is_likely: Callable[[Device], bool]) -> Device | None:
    """Host USM serves every device of its context, so the producer's own comes first."""
    usable = [device for device in backend.devices() if not device.missing_code]
    usable.sort(key=lambda device: not is_likely(device))
    return next((device for device in usable if interop.is_usm_of(device, address)), None)


def _finish_pending_work(*holders: object) -> None:
    for queue in filter(None, map(protocols.as_queue, holders)):
        queue.wait()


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
    layout = address, dtype, shape, strides, bool(read_only)
    return Offer(protocols.USM_INTERFACE, *layout, interop.Hold.of(producer), device)


def _dlpack_dtype(code: int, bits: int, lanes: int) -> DType:
    try:
        if lanes == 1 and bits % 8 == 0:
            return np.dtype(f"{_DLPACK_KINDS[code]}{bits // 8}")
    except (KeyError, TypeError):
        pass
    raise BufferError(f"DLPack's type {code} with {lanes} x {bits} bits is not supported")


def from_capsule(producer: Any) -> Offer:
    """`producer` is on a oneAPI device."""
    try:
        capsule = producer.__dlpack__(max_version=protocols.DLPACK_VERSION)
    except TypeError:  # it is older than that argument
        capsule = producer.__dlpack__()
    except Exception as error:
        # dpctl's answer for memory of a private context. The other protocol can describe that.
        if type(error).__name__ != "DLPackCreationError":
            raise
        return from_usm_interface(producer)
    contents = interop.unpack(capsule)
    # Given no stream, a producer need not wait, and dpctl does not.
    _finish_pending_work(getattr(producer, "sycl_queue", None))
    kind, ordinal = contents.device
    if kind != protocols.ONEAPI:
        raise BufferError(f"{type(producer).__name__} gave memory of another device than it named")
    device = _device_with(contents.address, lambda device: device.ordinal == ordinal)
    dtype, shape = _dlpack_dtype(*contents.dtype), contents.shape
    layout = contents.address, dtype, shape, _strides(contents.strides, shape), contents.read_only
    return Offer(protocols.DLPACK, *layout, contents.owner, device)
