"""Numbers of bytes, as people write them."""

from __future__ import annotations

import numbers
import re
from fractions import Fraction
from typing import Any

_UNITS = {"": 1, "b": 1}
for _power, _prefix in enumerate("kmgt", start=1):
    _UNITS[f"{_prefix}b"], _UNITS[f"{_prefix}ib"] = 1000**_power, 1024**_power


def as_bytes(given: float | str, name: str) -> int:
    """MB and the like are powers of 1000, and MiB and the like of 1024."""
    size: Any = given
    if isinstance(given, str):
        parts = re.fullmatch(r"\s*([0-9]{1,20}(?:\.[0-9]{1,20})?)\s*([a-z]*)\s*", given.lower())
        if parts is not None and parts[2] in _UNITS:
            size = Fraction(parts[1]) * _UNITS[parts[2]]
    is_number = isinstance(size, numbers.Real) and not isinstance(size, bool)
    if not is_number or not 0 <= size < 2**63:
        raise ValueError(
            f'{name} must be a number of bytes, or a size such as "200MB" or "1.5GiB", not '
            f"{given!r}"
        )
    return int(size)
