"""A SYCL device-memory runtime with an autograd layer. Importing it touches no device."""

import typing as _typing

from pyneedle.runtime import loader as _loader  # noqa: F401

# isort: split
from pyneedle import (
    autograd as autograd,
    data as data,
    distributed as distributed,
    dpex as dpex,
    init as init,
    memory as memory,
    nn as nn,
    ops as ops,
    optim as optim,
)
from pyneedle.autograd import (
    autocast as autocast,
    course_mode as course_mode,
    get_autocast_dtype as get_autocast_dtype,
    is_autocast_enabled as is_autocast_enabled,
    is_grad_enabled as is_grad_enabled,
    no_grad as no_grad,
    set_course_mode as set_course_mode,
)
from pyneedle.backend import (
    Device as Device,
    default_device as default_device,
    device as device,
    devices as devices,
)
from pyneedle.capture import (
    CapturedStep as CapturedStep,
    capture as capture,
    host_step as host_step,
)
from pyneedle.capture.checkpointing import checkpoint as checkpoint
from pyneedle.errors import (
    CaptureError as CaptureError,
    DeviceError as DeviceError,
    DistributedError as DistributedError,
    FallbackWarning as FallbackWarning,
    OutOfMemoryError as OutOfMemoryError,
)
from pyneedle.init import (
    ones as ones,
    ones_like as ones_like,
    zeros as zeros,
    zeros_like as zeros_like,
)
from pyneedle.interop import asarray as asarray, from_dlpack as from_dlpack
from pyneedle.memory.report.profile import profile as profile
from pyneedle.ndarray import (
    NDArray as NDArray,
    all_devices as all_devices,
    cpu as cpu,
    cpu_numpy as cpu_numpy,
    cuda as cuda,
)
from pyneedle.ops import *
from pyneedle.optim import GradScaler as GradScaler
from pyneedle.runtime.generators import manual_seed as manual_seed
from pyneedle.runtime.products import (
    get_float32_matmul_precision as get_float32_matmul_precision,
    set_float32_matmul_precision as set_float32_matmul_precision,
)
from pyneedle.serialization import *
from pyneedle.tensor import Tensor as Tensor

__version__ = "0.2.0"

if not _typing.TYPE_CHECKING:
    # Without the inner modules: a star import must not replace the user's `backend` or `tensor`.
    _parts = {"autograd", "data", "distributed", "dpex", "init", "memory", "nn", "ops", "optim"}
    __all__ = [
        name
        for name, value in vars().items()
        if not name.startswith("_") and (name in _parts or type(value) is not type(_typing))
    ]
