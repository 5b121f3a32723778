"""needle's choice of array backend. Either choice gives NDArray, on a SYCL device."""

import os

from pyneedle import ndarray as array_api
from pyneedle.ndarray import (
    BackendDevice as Device,
    NDArray,
    all_devices,
    cpu,
    cpu_numpy,
    cuda,
    default_device,
)

__all__ = [
    "BACKEND",
    "Device",
    "NDArray",
    "all_devices",
    "array_api",
    "cpu",
    "cpu_numpy",
    "cuda",
    "default_device",
]

BACKEND = os.environ.get("NEEDLE_BACKEND", "nd")
if BACKEND not in ("nd", "np"):
    raise RuntimeError(f'NEEDLE_BACKEND must be "nd" or "np", not {BACKEND!r}')
