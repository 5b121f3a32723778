"""Asking a producer for a DLPack capsule, after its queued work, and reading what that holds."""

from __future__ import annotations

import sys
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyneedle._core import Device, interop
from pyneedle.interop import protocols
from pyneedle.runtime.dtypes import BFLOAT16, DType

_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}
_BFLOAT = 4
# How producers turn down a stream that they do not understand.
_REFUSALS = TypeError, ValueError, NotImplementedError, AssertionError


def dtype_of(contents: interop.Contents) -> DType:
    code, bits, lanes = contents.dtype
    if (code, bits, lanes) == (_BFLOAT, 16, 1):
        return BFLOAT16
    try:
        if lanes == 1 and bits % 8 == 0:
            return np.dtype(f"{_KINDS[code]}{bits // 8}")
    except (KeyError, TypeError):
        pass
    raise BufferError(f"DLPack's type {code} with {lanes} x {bits} bits is not supported")


def _settled(producer: Any) -> Any:
    """PyTorch's capsules leave out a lazy negation, and do not wait for an Intel GPU."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(producer, torch.Tensor):
        return producer
    producer = producer.resolve_neg()
    if producer.is_xpu:
        torch.xpu.current_stream(producer.device).synchronize()
    return producer


def _request(producer: Any, **options: object) -> interop.Contents:
    try:
        capsule = producer.__dlpack__(max_version=protocols.DLPACK_VERSION, **options)
    except TypeError:  # it is older than that argument
        capsule = producer.__dlpack__(**options)
    return interop.unpack(capsule)


def on_device(producer: Any, device: Device | None) -> interop.Contents:
    """The producer's own memory. Later work on `device` follows what the producer has queued."""
    producer = _settled(producer)
    # A SYCL stream is a dpctl queue, so a producer that can use one has imported dpctl.
    if device is not None and sys.modules.get("dpctl") is not None:
        try:
            return _request(producer, stream=device.sycl_queue)
        except _REFUSALS:
            pass
    return _request(producer)


def _as_numpy(contents: interop.Contents) -> NDArray[Any]:
    if contents.device[0] not in protocols.HOST_KINDS:
        raise BufferError(f"the capsule holds memory of DLPack's device {contents.device}")
    dtype, shape, strides = dtype_of(contents), contents.shape, contents.strides
    if 0 in shape:
        return np.empty(shape, dtype)
    if not contents.address:
        raise BufferError("the capsule holds no memory")
    fields = {
        "version": 3,
        "data": (contents.address, True),
        "typestr": dtype.str,
        "shape": shape,
        "strides": strides and tuple(stride * dtype.itemsize for stride in strides),
    }
    # NumPy keeps this object, and so the capsule's owner, as the array's base.
    holder = SimpleNamespace(__array_interface__=fields, contents=contents)
    return np.asarray(holder).view(dtype)


def host_values(producer: Any) -> NDArray[Any]:
    """Of a producer in host memory. NumPy's own `from_dlpack` refuses bfloat16."""
    if isinstance(producer, np.ndarray):
        return producer
    return _as_numpy(_request(_settled(producer)))


def host_copy(producer: Any) -> NDArray[Any]:
    """Of a producer on any device, which makes the copy."""
    try:
        contents = _request(_settled(producer), dl_device=(protocols.HOST, 0), copy=True)
    except (TypeError, RuntimeError) as error:
        name = type(producer).__name__
        raise BufferError(f"{name} could not copy its memory to the host: {error}") from None
    return _as_numpy(contents)
