"""Finding and choosing devices."""

from __future__ import annotations

import functools
import os
import warnings
from typing import Protocol, cast, runtime_checkable

from pyneedle import _core
from pyneedle._core import Device
from pyneedle.errors import DeviceError
from pyneedle.runtime import drivers, filters, kernel_cache, launcher, nvidia_guard, nvidia_notes
from pyneedle.runtime.locks import fork_safe_lock

__all__ = ["Device", "DeviceAlias", "DeviceLike", "default_device", "device", "devices"]


@runtime_checkable
class DeviceAlias(Protocol):
    """Stands for a device that need not exist until it is used, as needle's `cuda()` does."""

    def resolve(self) -> Device: ...


class SyclDevice(Protocol):
    """As dpctl's."""

    @property
    def filter_string(self) -> str: ...


class OnSyclDevice(Protocol):
    """As dpctl's queues, and the `.device` of its arrays."""

    @property
    def sycl_device(self) -> SyclDevice: ...


DeviceLike = Device | DeviceAlias | SyclDevice | OnSyclDevice | str | None


_starting = fork_safe_lock()


@functools.cache
def _start_sycl() -> None:
    with nvidia_guard.hidden_if_it_crashes():
        kernel_cache.enable()


def devices() -> list[Device]:
    """Every SYCL device that has device USM."""
    try:
        with _starting():
            _start_sycl()
        return _core.devices()
    except DeviceError:
        raise
    except RuntimeError as error:  # SYCL's own, as for a selector that it cannot parse
        raise DeviceError(_with_causes(f"SYCL could not list its devices: {error}", [])) from None


def _with_causes(problem: str, found: list[Device]) -> str:
    return "\n  ".join([problem, *drivers.diagnose(found)])


def required_devices() -> list[Device]:
    """Every device. Having none is an error that says why."""
    if found := devices():
        return found
    raise DeviceError(_with_causes("SYCL found no device.", []))


def _from_dpctl(sycl_device: object) -> Device:
    try:
        return device(cast(SyclDevice, sycl_device).filter_string)
    except TypeError:  # how dpctl says that it has no such string
        raise ValueError(f"{sycl_device} is a sub-device, and only whole ones are used") from None


def _for_this_rank(first: Device, found: list[Device]) -> Device:
    """The ranks on one machine take its GPUs in turn. Another back end may list the same ones."""
    if first.kind != "gpu" or not (rank := launcher.local_rank()):
        return first
    alike = [
        each
        for each in found
        if (each.kind, each.backend, each.missing_code)
        == ("gpu", first.backend, first.missing_code)
    ]
    return alike[rank % len(alike)]


def device(name: DeviceLike = None) -> Device:
    """The device called "cpu", "gpu:1" and so on; with no name, the default one.

    It also takes a filter string such as "opencl:cpu:0", and dpctl's devices and queues.
    """
    if isinstance(name, Device):
        return name
    if name is None:
        return default_device()
    if isinstance(name, str):
        found = devices()
        try:
            named = _core.find_device(name)
        except ValueError as error:
            if match := filters.select(name, found):
                return match
            raise ValueError(_with_causes(str(error), found)) from None
        return _for_this_rank(named, found) if name == "gpu" else named
    if isinstance(name, DeviceAlias):
        return name.resolve()
    if hasattr(type(name), "filter_string"):
        return _from_dpctl(name)
    if hasattr(type(name), "sycl_device"):
        return _from_dpctl(cast(OnSyclDevice, name).sycl_device)
    raise TypeError(f'a device is a Device or a name such as "cpu", not {name!r}')


def why_unusable(candidate: Device) -> str:
    """Empty if the device can take work. A GPU is started to find out, and checks a product."""
    if candidate.missing_code or candidate.kind != "gpu":
        return candidate.missing_code
    try:
        candidate.start()
    except DeviceError as error:
        return str(error)
    return ""


@functools.cache
def default_device() -> Device:
    """The device that PYNEEDLE_DEVICE names; else the first usable GPU, or other device."""
    if name := os.environ.get("PYNEEDLE_DEVICE"):
        try:
            return device(name)
        except ValueError as error:
            raise ValueError(f"PYNEEDLE_DEVICE is set, but {error}") from None
    found = required_devices()
    ranked = sorted(found, key=lambda each: (bool(each.missing_code), each.kind != "gpu"))
    first = _for_this_rank(ranked[0], found)
    if first.kind != "gpu" and nvidia_notes.is_broken():
        warnings.warn(
            f"using {first.id}, as NVIDIA's set-up is broken: `pyneedle devices` says how",
            stacklevel=2,
        )
    # A rank must neither take another's GPU, nor hold up the rest from a CPU.
    if not launcher.started_several() and (problem := why_unusable(first)):
        for other in ranked[1:]:
            if not why_unusable(other):
                warnings.warn(f"using {other.id}, since {problem}", stacklevel=2)
                return other
    return first  # if it is unusable, using it says why
