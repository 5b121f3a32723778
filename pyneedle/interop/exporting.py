"""Lending a tensor's memory to another library."""

from __future__ import annotations

import functools
import sys
import weakref
from types import SimpleNamespace
from typing import Any

from pyneedle import _core
from pyneedle._core import Array, Device, interop
from pyneedle.autograd import Value
from pyneedle.interop import ledger, protocols
from pyneedle.runtime.dtypes import BFLOAT16


class _Loans:
    """What one tensor has lent through the USM array interface. It goes when the tensor does."""

    def __init__(self, tensor: Value) -> None:
        # The callback runs no Python code, in which a Ctrl-C would be lost.
        self._tensor = weakref.ref(tensor, functools.partial(_loans.pop, id(tensor)))
        self.latest: tuple[int, interop.Hold] | None = None
        """With the id of its buffer. It is used again, so that a trace counts it once."""
        self.kept: dict[int, interop.Hold] = {}
        """The interface has no deleter: its consumer keeps the tensor, which may be rebound."""


# By the tensor's id. A WeakKeyDictionary would compare tensors with ==, which is elementwise.
_loans: dict[int, _Loans] = {}


def _loans_of(tensor: Value) -> _Loans:
    return _loans.get(id(tensor)) or _loans.setdefault(id(tensor), _Loans(tensor))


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
    if array.is_pending:
        raise BufferError(
            "this tensor has no values: the captured step that made it never ran, or "
            "nn.skip_init made it and it has not been loaded"
        )
    if array.size:
        return array
    return _core.empty(array.device, (1,), array.dtype, array.usm).as_strided(
        array.shape, (0,) * array.ndim, 0
    )


def _lend(tensor: Value) -> tuple[interop.Hold, dict[str, Any]]:
    """A loan of the tensor's memory, and the fields of the USM array interface for it."""
    if tensor.dtype is BFLOAT16:
        raise BufferError(
            f"{protocols.USM_INTERFACE} has no name for bfloat16: use DLPack, or convert the "
            "tensor with .float()"
        )
    array = _make_ready(tensor._array)
    loans = _loans_of(tensor)
    buffer_id, loan = loans.latest or (0, None)
    if loan is None or buffer_id != array.buffer_id:
        loan = interop.lend(array)
        loans.latest = array.buffer_id, loan
        ledger.note(ledger.EXPORTED, protocols.USM_INTERFACE, array, loan.watch())
    return loan, {
        "version": 1,
        "data": (array.buffer_address, array.is_read_only),
        "offset": array.offset,
        "shape": array.shape,
        "strides": array.strides,
        "typestr": array.dtype.str,
        "syclobj": _SyclObject(array.device),
    }


def usm_interface(tensor: Value) -> dict[str, Any]:
    loan, fields = _lend(tensor)
    _loans_of(tensor).kept[tensor._array.buffer_id if tensor._array.size else 0] = loan
    return fields


def usm_ndarray(tensor: Value) -> Any:
    """For `__usm_ndarray__`, which dpctl and dpnp try first. The array itself holds the loan."""
    dpctl_tensor = sys.modules.get("dpctl.tensor")
    if dpctl_tensor is None:
        raise AttributeError("__usm_ndarray__ is for dpctl.tensor, which has not been imported")
    loan, fields = _lend(tensor)
    return dpctl_tensor.asarray(SimpleNamespace(__sycl_usm_array_interface__=fields, loan=loan))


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
    is_versioned = max_version is not None and tuple(max_version) >= protocols.DLPACK_VERSION
    wanted = dlpack_device(array) if dl_device is None else tuple(dl_device)
    if wanted == (protocols.HOST, 0):
        if copy is False:
            raise BufferError("a Tensor lies in device memory, so the host can only have a copy")
        return interop.pack_host_copy(array, is_versioned)
    if wanted != dlpack_device(array):
        raise BufferError(
            f"a tensor on {array.device.id}, which DLPack calls {dlpack_device(array)}, cannot go "
            f"to {wanted}: move it with .to(device), or ask for the host's {(protocols.HOST, 0)}"
        )
    consumer = _consumer(stream, array.device)
    if copy:
        array = array.copy(array.dtype)
    if array.is_read_only and not is_versioned:
        raise BufferError("this tensor is read-only, which only DLPack 1.0 and later can say")
    array = _make_ready(array)
    capsule, watch = interop.pack(array, consumer, is_versioned, bool(copy))
    ledger.note(ledger.EXPORTED, protocols.DLPACK, array, watch)
    return capsule
