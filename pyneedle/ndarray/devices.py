"""needle's names for devices: `cpu()` is the SYCL CPU device, and `cuda()` the first SYCL GPU."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from pyneedle import backend
from pyneedle._core import Device
from pyneedle.backend import DeviceLike
from pyneedle.errors import DeviceError
from pyneedle.ndarray.calls import DeviceCalls
from pyneedle.runtime import arrays

if TYPE_CHECKING:
    from pyneedle.ndarray.strided import Ints, NDArray

_IDS = {"cpu": "cpu:0", "cuda": "gpu:0", "cpu_numpy": "cpu:0"}
_NAMES = {"cpu:0": "cpu", "gpu:0": "cuda"}


class BackendDevice:
    """A SYCL device under needle's name for it. It is accepted wherever a device is.

    Making one touches no device, and so cannot fail. It equals whatever means the same device, and
    passes other attributes to `mod`, which holds the low-level calls.
    """

    # Set by the module that defines NDArray, which imports this one.
    array_type: ClassVar[type[NDArray]]

    def __init__(self, name: str, mod: object = None) -> None:
        self.name = name
        self.id = _IDS.get(name, name)
        self.mod = DeviceCalls(self) if mod is None else mod

    @staticmethod
    def of(device: DeviceLike) -> BackendDevice:
        found = backend.device(device).id
        return BackendDevice(_NAMES.get(found, found))

    def enabled(self) -> bool:
        """Whether this machine has the device."""
        return any(device.id == self.id for device in backend.devices())

    def resolve(self) -> Device:
        try:
            return backend.device(self.id)
        except ValueError as error:
            raise DeviceError(f"{self} is not enabled: {error}") from None

    def synchronize(self) -> None:
        self.resolve().synchronize()

    def __eq__(self, other: object) -> bool:
        return self.id == other.id if isinstance(other, BackendDevice | Device) else NotImplemented

    def __hash__(self) -> int:
        return hash(_pinned(self.resolve()) if self.enabled() else self.id)

    def __repr__(self) -> str:
        return f"{self.name}()"

    def __reduce__(self) -> tuple[type[BackendDevice], tuple[str]]:
        return BackendDevice, (self.name,)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "mod"), name)

    def empty(self, shape: Ints, dtype: DTypeLike | None = None) -> NDArray:
        return self.array_type.make(shape, device=self, dtype=dtype)

    def full(self, shape: Ints, fill_value: float, dtype: DTypeLike | None = None) -> NDArray:
        result = self.empty(shape, dtype)
        result.fill(fill_value)
        return result

    def zeros(self, *shape: int, dtype: DTypeLike | None = None) -> NDArray:
        return self.full(shape, 0, dtype)

    def ones(self, *shape: int, dtype: DTypeLike | None = None) -> NDArray:
        return self.full(shape, 1, dtype)

    def rand(self, *shape: int, dtype: DTypeLike | None = None) -> NDArray:
        return self.array_type(np.random.rand(*shape), self, dtype)

    def randn(self, *shape: int, dtype: DTypeLike | None = None) -> NDArray:
        return self.array_type(np.random.randn(*shape), self, dtype)

    def one_hot(self, n: int, i: ArrayLike, dtype: DTypeLike | None = None) -> NDArray:
        return self.array_type.wrap(arrays.one_hot(n, i, self.resolve(), dtype))


_alive: set[Device] = set()


def _pinned(device: Device) -> Device:
    """A Device hashes by identity, and keeps one identity only while something holds it."""
    _alive.add(device)
    return device


def cpu() -> BackendDevice:
    return BackendDevice("cpu")


def cpu_numpy() -> BackendDevice:
    """The same device as `cpu()`: nothing is computed in NumPy."""
    return BackendDevice("cpu_numpy")


def cuda() -> BackendDevice:
    """The first SYCL GPU, of any vendor. Without one, `enabled()` is false."""
    return BackendDevice("cuda")


def default_device() -> BackendDevice:
    return BackendDevice.of(None)


def all_devices() -> list[BackendDevice]:
    return [cpu(), cuda(), cpu_numpy()]
