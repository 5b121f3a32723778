"""What both directions know of the two protocols."""

from __future__ import annotations

from typing import Any

from pyneedle import _core
from pyneedle._core import interop
from pyneedle.errors import CaptureError

DLPACK, USM_INTERFACE = "DLPack", "__sycl_usm_array_interface__"
DLPACK_VERSION = (1, 0)
# DLPack's kinds of device. A SYCL CPU device is ONEAPI: its memory is not the host's to read.
HOST, ONEAPI = 1, 14
HOST_KINDS = HOST, 3, 11
"""Host memory: plain, pinned by CUDA, and pinned by ROCm."""


def is_sycl_array(value: object) -> bool:
    # Reading the attribute would wait for the producer's queue.
    return hasattr(type(value), USM_INTERFACE) or USM_INTERFACE in getattr(value, "__dict__", ())


def speaks_dlpack(value: object) -> bool:
    return hasattr(value, "__dlpack__") and hasattr(value, "__dlpack_device__")


def as_queue(value: Any) -> interop.Queue | None:
    """The queue behind a dpctl.SyclQueue or its capsule; None for anything else."""
    capsule = value._get_capsule() if hasattr(value, "_get_capsule") else value
    try:
        return interop.Queue.from_capsule(capsule)
    except (TypeError, ValueError):
        return None


def refuse_in_recording(action: str) -> None:
    if _core.capture.is_recording():
        raise CaptureError(
            f"a captured step cannot {action} before its kernels have run: do it in ndl.host_step"
        )
