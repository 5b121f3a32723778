"""What the device can do at most. This runs in pyneedle's process."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import NamedTuple

import pyneedle as ndl
from pyneedle._core import testing  # type: ignore[attr-defined]  # fixtures have no stubs

TRIES = 15
STREAM_ELEMENTS = 2**26  # 256 MiB an array, which no cache holds


class Limits(NamedTuple):
    flops: float
    bytes_per_second: float


def _best_seconds(run: Callable[[], object]) -> float:
    def once() -> float:
        begin = time.perf_counter()
        run()
        ndl.device().synchronize()
        return time.perf_counter() - begin

    return min(once() for _ in range(TRIES))


def measure() -> Limits:
    """Multiply-adds in registers, and `x += y` over memory, each at its best."""
    # A GPU needs many waves of work-items, and many rounds to hide their loads and stores.
    waves, rounds = (1, 20_000) if ndl.device().kind == "cpu" else (4, 50_000)
    values = ndl.zeros(waves * 192 * 256 * ndl.device().compute_units)
    arithmetic = _best_seconds(lambda: testing.multiply_add(values._array, 0.5, rounds))
    x, y = ndl.zeros(STREAM_ELEMENTS), ndl.ones(STREAM_ELEMENTS)
    streaming = _best_seconds(lambda: x.__iadd__(y))
    return Limits(2 * values.size * rounds / arithmetic, 3 * 4 * STREAM_ELEMENTS / streaming)
