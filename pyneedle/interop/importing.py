"""Tensors on another library's memory, or on a copy of it."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pyneedle import _core, backend
from pyneedle._core import Array, interop
from pyneedle.autograd.value import Value, wrap
from pyneedle.backend import DeviceLike
from pyneedle.interop import capsules, ledger, offers, protocols
from pyneedle.interop.offers import Offer
from pyneedle.runtime import arrays, extras
from pyneedle.runtime.dtypes import DType, as_dtype, is_supported, natural_dtype

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

_FOREIGN_CONTEXT = "its memory is not USM of a device's default SYCL context"


def _unshareable(producer: object, obstacle: str) -> BufferError:
    name = type(producer).__name__
    return BufferError(f"{name} cannot be shared: {obstacle}. Pass copy=True for a copy.")


def _borrow(offer: Offer, dtype: DType) -> Array:
    assert offer.device is not None
    layout = offer.address, offer.dtype.itemsize, offer.shape, offer.strides, offer.read_only
    try:
        return interop.borrow(offer.device, *layout, dtype, offer.owner)
    except (ValueError, TypeError) as error:
        raise BufferError(f"this array cannot be imported: {error}") from None


def _obstacle(offer: Offer) -> str:
    """Why no tensor can lie on the offer's memory, or ""."""
    if offer.device is None:
        return _FOREIGN_CONTEXT
    if not is_supported(offer.dtype):
        return f"tensors cannot have its dtype, {offer.dtype}"
    if offer.address % offer.dtype.itemsize:
        return f"its address is no multiple of the {offer.dtype.itemsize} bytes of an element"
    return ""


def _on_host(offer: Offer, producer: Any) -> NDArray[Any]:
    if offer.device is not None:
        raw = arrays.to_numpy(_borrow(offer, as_dtype("uint8")))
        return raw.reshape(-1).view(offer.dtype).reshape(offer.shape)
    if offer.protocol == protocols.DLPACK:
        return capsules.host_copy(producer)
    dpnp = extras.require("dpnp", "dpctl")  # it can reach the producer's own context
    return np.asarray(dpnp.asnumpy(dpnp.asarray(producer)))


def _converted(
    array: Array, device: DeviceLike, dtype: DTypeLike | None, copy: bool | None
) -> Array:
    """`array` itself, unless `copy`, `device` or `dtype` asks for another."""
    target = array.device if device is None else backend.device(device)
    wanted = array.dtype if dtype is None else as_dtype(dtype)
    if not copy and target is array.device and wanted is array.dtype:
        return array
    if copy is False:
        raise BufferError(
            f"{array.dtype} on {array.device.id} cannot become {wanted} on {target.id} with "
            "copy=False"
        )
    result = array.copy(wanted)
    return result if target is array.device else result.transfer(target, result.usm)


def _accept(
    offer: Offer, producer: Any, device: DeviceLike, dtype: DTypeLike | None, copy: bool | None
) -> Array:
    protocols.refuse_in_recording("import another library's device memory")
    if min(offer.shape, default=0) >= 0 and math.prod(offer.shape) == 0:
        target = backend.device(device or offer.device)
        wanted = as_dtype(dtype or natural_dtype(offer.dtype, target))
        return _core.empty(target, offer.shape, wanted)
    if obstacle := _obstacle(offer):
        if not copy:
            raise _unshareable(producer, obstacle)
        target = backend.device(device or offer.device)
        return arrays.from_numpy(_on_host(offer, producer), target, dtype)
    shared = _borrow(offer, as_dtype(offer.dtype))
    result = _converted(shared, device, dtype, copy)
    if result is shared:
        ledger.note(ledger.IMPORTED, offer.protocol, shared, offer.owner.watch())
    return result


def _upload(
    values: object, device: DeviceLike, dtype: DTypeLike | None, copy: bool | None
) -> Array:
    if copy is False:
        raise BufferError("a tensor lies in USM, so host memory cannot be taken with copy=False")
    return arrays.from_numpy(values, backend.device(device), dtype)


def _through_dlpack(
    producer: Any, device: DeviceLike, dtype: DTypeLike | None, copy: bool | None
) -> Array:
    kind, number = map(int, producer.__dlpack_device__())
    if kind in protocols.HOST_KINDS:
        return _upload(capsules.host_values(producer), device, dtype, copy)
    if kind != protocols.ONEAPI:
        obstacle = f"DLPack's device {(kind, number)} is no SYCL device"
    elif offer := offers.from_capsule(producer, number):
        return _accept(offer, producer, device, dtype, copy)
    else:
        obstacle = _FOREIGN_CONTEXT
    if not copy:
        raise _unshareable(producer, obstacle)
    return _upload(capsules.host_copy(producer), device, dtype, copy)


def from_dlpack(x: object, /, *, device: DeviceLike = None, copy: bool | None = None) -> Tensor:
    """A tensor on the SYCL memory of `x`, outside any graph. Host memory is copied.

    Other memory that cannot be shared is a BufferError, unless `copy` is True.
    """
    if isinstance(x, Value):
        return wrap(_converted(x._array, device, None, copy))
    if not protocols.speaks_dlpack(x):
        raise TypeError(f"{type(x).__name__} has no __dlpack__: try asarray")
    return wrap(_through_dlpack(x, device, None, copy))


def asarray(
    x: object,
    /,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike = None,
    copy: bool | None = None,
) -> Tensor:
    """As `from_dlpack`, also for `__sycl_usm_array_interface__` and for whatever NumPy takes."""
    if isinstance(x, Value):
        return wrap(_converted(x._array, device, dtype, copy))
    if protocols.is_sycl_array(x):
        return wrap(_accept(offers.from_usm_interface(x), x, device, dtype, copy))
    if protocols.speaks_dlpack(x):
        return wrap(_through_dlpack(x, device, dtype, copy))
    return wrap(_upload(x, device, dtype, copy))
