"""Makes `tensor.device` print and act as needle's devices do, while course mode is on."""

from typing import Any

from pyneedle import Device
from pyneedle.ndarray import BackendDevice
from pyneedle.runtime.habits import habits

_plain_repr = Device.__repr__


def _repr(device: Device) -> str:
    return repr(BackendDevice.of(device)) if habits.needle_devices else _plain_repr(device)


def _getattr(device: Device, name: str) -> Any:
    # Python looks for its protocols by these names, and needle's answers are not the device's.
    is_protocol = name.startswith("__") and name != "__tile_size__"
    if is_protocol or not habits.needle_devices:
        raise AttributeError(f"a Device has no attribute {name!r}")
    return getattr(BackendDevice.of(device), name)


def install() -> None:
    for name, method in {"__repr__": _repr, "__getattr__": _getattr}.items():
        setattr(Device, name, method)
