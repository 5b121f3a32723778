"""Finding and choosing devices."""

from __future__ import annotations

import functools
import os
from typing import Protocol, runtime_checkable

from pyneedle import _core
from pyneedle._core import Device
from pyneedle.errors import DeviceError

__all__ = ["Device", "DeviceAlias", "DeviceLike", "default_device", "device", "devices"]


@runtime_checkable
class DeviceAlias(Protocol):
    """Stands for a device that need not exist until it is used, as needle's `cuda()` does."""

    def resolve(self) -> Device: ...


DeviceLike = Device | DeviceAlias | str | None


def devices() -> list[Device]:
    """Every SYCL device that has device USM."""
    return _core.devices()


def device(name: DeviceLike = None) -> Device:
    """The device called "cpu", "gpu:1" and so on; with no name, the default one."""
    if isinstance(name, Device):
        return name
    if name is None:
        return default_device()
    if isinstance(name, str):
        return _core.find_device(name)
    if isinstance(name, DeviceAlias):
        return name.resolve()
    raise TypeError(f'a device is a Device or a name such as "cpu", not {name!r}')


@functools.cache
def default_device() -> Device:
    """The device that PYNEEDLE_DEVICE names; else the first GPU; else the first device."""
    if name := os.environ.get("PYNEEDLE_DEVICE"):
        try:
            return _core.find_device(name)
        except ValueError as error:
            raise ValueError(f"PYNEEDLE_DEVICE is set, but {error}") from None
    found = devices()
    if not found:
        raise DeviceError(no_device_advice())
    return next((candidate for candidate in found if candidate.kind == "gpu"), found[0])


def no_device_advice() -> str:
    settings = ("OCL_ICD_FILENAMES", "OCL_ICD_VENDORS", "ONEAPI_DEVICE_SELECTOR")
    listed = "; ".join(f"{name}={os.environ.get(name, '(not set)')}" for name in settings)
    return (
        "SYCL found no device. The CPU driver comes with `pip install intel-opencl-rt==2025.3.*`, "
        f"and these settings can hide it: {listed}"
    )
