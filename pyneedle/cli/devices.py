"""List the SYCL devices and their limits, and say what may hide others."""

from __future__ import annotations

import argparse
import json
import warnings

from pyneedle import _core, backend
from pyneedle.errors import DeviceError
from pyneedle.memory import format_bytes
from pyneedle.runtime import drivers, kernel_cache

_FIELDS = (
    "id",
    "name",
    "backend",
    "platform",
    "driver",
    "missing_code",
    "compute_units",
    "float_lanes",
    "has_float64",
    "global_memory_bytes",
    "local_memory_bytes",
    "max_block_bytes",
    "max_argument_bytes",
    "default_limit_bytes",
)


def configure(parser: argparse.ArgumentParser) -> None:
    """It has no options of its own."""


def _bfloat16_path(device: backend.Device) -> str:
    """Asking has a fast path prove itself, so the device must be usable."""
    if device.schedule == "cpu":
        fast, obstacle = "vdpbf16ps", _core.why_no_dot_pairs(device)
    else:
        fast, obstacle = "tensor cores", _core.why_no_tensor_cores(device)
    return f"at float32's rate, as {obstacle}" if obstacle else f"on {fast}"


def _describe(device: backend.Device, is_default: bool, problem: str) -> str:
    float64 = "float64" if device.has_float64 else "no float64"
    unusable = f"  unusable {problem}\n" if problem else ""
    bfloat16 = "" if problem else f"  bfloat16 {_bfloat16_path(device)}\n"
    return (
        f"{device.id}  {device.name}{'  (default)' if is_default else ''}\n"
        f"{unusable}"
        f"  driver   {device.platform}, {device.backend}, {device.driver}\n"
        f"  compute  {device.compute_units} units, {device.float_lanes} float lanes, {float64}\n"
        f"{bfloat16}"
        f"  memory   {format_bytes(device.global_memory_bytes)}; "
        f"limit {format_bytes(device.default_limit_bytes)}, "
        f"largest block {format_bytes(device.max_block_bytes)}, "
        f"local {format_bytes(device.local_memory_bytes)}"
    )


def run(arguments: argparse.Namespace) -> int:
    found, default, problem = [], None, None
    try:
        found = backend.devices()
        with warnings.catch_warnings(action="ignore"):  # the list gives each device's problem
            default = backend.default_device()
    except (ValueError, DeviceError) as error:
        problem = error  # raised last: the list is most needed when something is wrong
    notes = drivers.diagnose(found)
    unusable = {device.id: backend.why_unusable(device) for device in found}
    for device in found:
        print(_describe(device, device is default, unusable[device.id]))
    if found:
        print(f"kernel cache: {kernel_cache.status}")
    for note in notes:
        if note not in str(problem):
            print(f"note: {note}")
    if arguments.json:
        listed = [
            {field: getattr(device, field) for field in _FIELDS}
            | {"unusable": unusable[device.id]}
            | {"bfloat16": None if unusable[device.id] else _bfloat16_path(device)}
            for device in found
        ]
        print(json.dumps({"default": default and default.id, "devices": listed, "notes": notes}))
    if problem:
        raise problem
    return 0
