"""Lending a tensor's memory to another library."""

from __future__ import annotations

import weakref
from typing import Any

from pyneedle import _core, arrays
from pyneedle._core import Array, Device, interop
from pyneedle.autograd import Value
from pyneedle.interop import ledger, protocols

# The interface has no deleter: its consumer keeps the tensor. That may be given other memory
# meanwhile, so it also holds every buffer that it has lent.
_loans: weakref.WeakKeyDictionary[Value, dict[int, interop.Hold]] = weakref.WeakKeyDictionary()


class _SyclObject:
    """Names a device's queue as dpctl reads it, with no need to import dpctl."""

    def __init__(self, device: Device) -> None:
        self._queue = interop.Queue.of(device)

    def _get_capsule(self) -> object:
        return self._queue.capsule()


def _make_ready(array: Array) -> Array:
    """Waits for queued work. An empty array gets an address, which consumers insist on."""
    protocols.refuse_in_recording("lend a tensor to another library")
    array.device.synchronize()
    if array.size and not array.buffer_address:
        raise BufferError("this tensor was made inside a captured step, and has no memory")
    if array.size:
        return array
    return _core.empty(array.device, (1,), array.dtype, array.usm).as_strided(
        array.shape, (0,) * array.ndim, 0
    )


def usm_interface(tensor: Value) -> dict[str, Any]:
    array = _make_ready(tensor._array)
    loans, key = _loans.setdefault(tensor, {}), tensor._array.buffer_id if array.size else 0
    if key not in loans or not array.size:
        loans[key] = loan = interop.lend(array)
        ledger.note(ledger.EXPORTED, protocols.USM_INTERFACE, array, loan.watch())
    return {
        "version": 1,
        "data": (array.buffer_address, array.is_read_only),
        "offset": array.offset,
        "shape": array.shape,
        "strides": array.strides,
        "typestr": array.dtype.str,
        "syclobj": _SyclObject(array.device),
    }


def dlpack_device(array: Array) -> tuple[int, int]:
    return protocols.ONEAPI, array.device.ordinal


def _consumer(stream: object, device: Device) -> interop.Queue | None:
    if stream is None:
        return None
    queue = protocols.as_queue(stream)
    if queue is None:
        raise TypeError(f"stream must be None or a dpctl.SyclQueue, not {type(stream).__name__}")
    if not queue.shares_context(device):
        raise BufferError(
            f"that queue has a SYCL context of its own, in which the memory of {device.id} is not "
            "valid. Use a queue of the platform's default context."
        )
    return queue


def dlpack(
    array: Array,
    stream: object,
    max_version: tuple[int, int] | None,
    dl_device: tuple[int, int] | None,
    copy: bool | None,
) -> object:
    wanted = dlpack_device(array) if dl_device is None else tuple(dl_device)
    if wanted == (protocols.HOST, 0):
        if copy is False:
            raise BufferError("a Tensor lies in device memory, so the host can only have a copy")
        # NumPy 1 takes no arguments, and every consumer takes the capsule that this gives.
        return arrays.to_numpy(array).__dlpack__()
    if wanted != dlpack_device(array):
        raise BufferError(
            f"a tensor on {array.device.id}, which DLPack calls {dlpack_device(array)}, cannot go "
            f"to {wanted}: move it with .to(device), or ask for the host's {(protocols.HOST, 0)}"
        )
    consumer = _consumer(stream, array.device)
    is_versioned = max_version is not None and tuple(max_version) >= protocols.DLPACK_VERSION
    if copy:
        array = array.copy(array.dtype)
    if array.is_read_only and not is_versioned:
        raise BufferError("this tensor is read-only, which only DLPack 1.0 and later can say")
    array = _make_ready(array)
    capsule, watch = interop.pack(array, consumer, is_versioned, bool(copy))
    ledger.note(ledger.EXPORTED, protocols.DLPACK, array, watch)
    return capsule
