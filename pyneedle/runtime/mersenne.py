"""Large draws from NumPy's global generator, made by a kernel that continues its stream.

The numbers are those that NumPy would give, to float32's rounding, and the generator is left where
NumPy would leave it. So a seed gives the same initial values on every device.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pyneedle import _core
from pyneedle._core import Array, Device
from pyneedle.runtime import arrays
from pyneedle.runtime.dtypes import DType
from pyneedle.runtime.locks import fork_safe_lock

# A smaller draw takes NumPy a few milliseconds at most, and does not repay loading the kernel.
_LEAST_SIZE = 1 << 18

_lock = fork_safe_lock()


def _numpy_state() -> dict[str, Any]:
    return np.random.get_state(legacy=False)


def is_faster(size: int, device: Device, dtype: DType) -> bool:
    """Whether `fill` can make this draw, and should."""
    return (
        size >= _LEAST_SIZE
        and dtype == np.float32
        and device.schedule == "cpu"
        and device.has_float64
        and not _core.capture.is_recording()
        and _numpy_state()["bit_generator"] == "MT19937"
    )


def fill(array: Array, normal: bool, scale: float, offset: float) -> None:
    """Fill a contiguous array with `offset + scale * x`, where x is from `randn` or `rand`."""
    flat = array.reshape((array.size,))

    def leave_to_numpy(at: int) -> None:
        flat.slice(0, at, 1, 1).assign(np.random.randn() * scale + offset)

    with _lock():
        # NumPy makes normal numbers in pairs, and keeps an unused one for its next draw.
        first = int(normal and _numpy_state()["has_gauss"])
        if first:
            leave_to_numpy(0)
        has_odd_last = normal and (flat.size - first) % 2 == 1
        state = _numpy_state()
        words = np.append(state["state"]["key"], state["state"]["pos"])
        carried = arrays.from_numpy(words, array.device, np.int64)
        middle = flat.slice(0, first, flat.size - first - has_odd_last, 1)
        _core.continue_mersenne(middle, carried, normal, scale, offset)
        words = arrays.to_numpy(carried)
        np.random.set_state(state | {"state": {"key": words[:-1], "pos": words[-1]}})
        if has_odd_last:
            leave_to_numpy(flat.size - 1)
