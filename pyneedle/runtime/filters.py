"""SYCL's filter strings, such as "opencl:cpu:0": a back end, a kind and a number, each optional."""

from __future__ import annotations

import re
from collections.abc import Sequence

from pyneedle._core import Device

_FILTER = re.compile(
    r"(?:(opencl|level_zero|cuda|hip)(?::(?=.)|$))?"
    r"(?:(cpu|gpu|accelerator)(?::(?=.)|$))?"
    r"([0-9]{1,9})?"
)


def select(text: str, devices: Sequence[Device]) -> Device | None:
    """The device that the first of the filters, which commas separate, matches."""
    for part in text.split(","):
        fields = _FILTER.fullmatch(part.strip())
        if fields is None or not any(fields.groups()):
            return None
        backend, kind, number = fields.groups()
        matches = [d for d in devices if backend in (None, d.backend) and kind in (None, d.kind)]
        if number is None:
            matches.sort(key=lambda device: (bool(device.missing_code), device.kind != "gpu"))
        if int(number or 0) < len(matches):
            return matches[int(number or 0)]
    return None
