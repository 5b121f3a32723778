"""Brings the forms in which users give shapes, axes and numbers into one."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import SupportsIndex

import numpy as np

Ints = SupportsIndex | Iterable[SupportsIndex]


def as_ints(values: Ints) -> tuple[int, ...]:
    items = values if isinstance(values, Iterable) else (values,)
    result = tuple([operator.index(item) for item in items])
    if any(abs(value) >> 63 for value in result):
        raise ValueError(f"{result} holds a number that does not fit in 64 bits")
    return result


def as_pair(name: str, value: Ints) -> tuple[int, int]:
    """A setting for the height and the width, given once or for each."""
    values = as_ints(value)
    if len(values) not in (1, 2):
        raise ValueError(f"{name} must be one integer or two, not {value!r}")
    return values[0], values[-1]


def as_number(value: object) -> float:
    """A Python number from one, or from a NumPy scalar or one-element array."""
    if isinstance(value, np.generic | np.ndarray) and value.size == 1:
        value = value.item()
    if not isinstance(value, int | float):
        raise TypeError(f"expected a Tensor or a number, not {type(value).__name__}")
    return value
