"""List the SYCL devices and their limits."""

from __future__ import annotations

import argparse
import json

from pyneedle import backend
from pyneedle.memory import format_bytes

_FIELDS = (
    "id",
    "name",
    "backend",
    "platform",
    "driver",
    "compute_units",
    "float_lanes",
    "has_float64",
    "global_memory_bytes",
    "local_memory_bytes",
    "max_block_bytes",
    "default_limit_bytes",
)


def configure(parser: argparse.ArgumentParser) -> None:
    """It has no options of its own."""


def _describe(device: backend.Device, is_default: bool) -> str:
    float64 = "float64" if device.has_float64 else "no float64"
    return (
        f"{device.id}  {device.name}{'  (default)' if is_default else ''}\n"
        f"  driver   {device.platform}, {device.backend}, {device.driver}\n"
        f"  compute  {device.compute_units} units, {device.float_lanes} float lanes, {float64}\n"
        f"  memory   {format_bytes(device.global_memory_bytes)}; "
        f"limit {format_bytes(device.default_limit_bytes)}, "
        f"largest block {format_bytes(device.max_block_bytes)}, "
        f"local {format_bytes(device.local_memory_bytes)}"
    )


def run(arguments: argparse.Namespace) -> int:
    default, found = backend.default_device(), backend.devices()
    for device in found:
        print(_describe(device, device is default))
    if arguments.json:
        listed = [{field: getattr(device, field) for field in _FIELDS} for device in found]
        print(json.dumps({"default": default.id, "devices": listed}))
    return 0
