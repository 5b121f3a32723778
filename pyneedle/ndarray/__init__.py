"""needle's array layer: device arrays without gradients, and the devices that name them."""

from pyneedle.ndarray.devices import (
    BackendDevice as BackendDevice,
    all_devices as all_devices,
    cpu as cpu,
    cpu_numpy as cpu_numpy,
    cuda as cuda,
    default_device as default_device,
)
from pyneedle.ndarray.functions import *
from pyneedle.ndarray.strided import NDArray as NDArray
