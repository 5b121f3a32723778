"""needle's array layer: device arrays without gradients, and the devices that name them."""

from pyneedle.ndarray import functions
from pyneedle.ndarray.devices import (
    BackendDevice,
    all_devices,
    cpu,
    cpu_numpy,
    cuda,
    default_device,
)
from pyneedle.ndarray.functions import *
from pyneedle.ndarray.functions import abs as abs, max as max, min as min
from pyneedle.ndarray.strided import NDArray

# Without abs, max and min: in needle, a star import of this module leaves those to Python.
__all__ = ["BackendDevice", "NDArray", "all_devices", "cpu", "cpu_numpy", "cuda", "default_device"]
__all__ += functions.__all__
