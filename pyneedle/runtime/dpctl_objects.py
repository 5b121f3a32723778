"""dpctl's objects for a device: what `Device.sycl_queue` and `Device.sycl_device` give."""

from __future__ import annotations

import functools
from typing import Any

from pyneedle._core import Device, interop
from pyneedle.runtime import extras


@functools.cache
def queue_of(device: Device) -> Any:
    queue = interop.Queue.of(device)  # the capsule is valid only while this lives
    return extras.require("dpctl", "dpctl").SyclQueue(queue.capsule())


def device_of(device: Device) -> Any:
    return queue_of(device).sycl_device
