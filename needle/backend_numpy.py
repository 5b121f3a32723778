"""The devices of needle's NumPy backend. Here too, `cpu()` is the SYCL CPU device."""

from pyneedle.ndarray import BackendDevice as Device, cpu, default_device

__all__ = ["CPUDevice", "Device", "all_devices", "cpu", "default_device"]


class CPUDevice(Device):
    def __init__(self) -> None:
        super().__init__("cpu")


def all_devices() -> list[Device]:
    return [cpu()]
