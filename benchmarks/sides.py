"""The two processes, and how their results and times are compared."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple, TypeVar

import numpy as np

from benchmarks.cases import Values

TOLERANCE = 1e-4  # of the largest value
MOST_ERROR_RATIO = 2
FAILURES = (ValueError, RuntimeError, MemoryError)

_Result = TypeVar("_Result")


class Sides(NamedTuple):
    ours: ProcessPoolExecutor
    theirs: ProcessPoolExecutor


def ask(side: ProcessPoolExecutor, fn: Callable[..., _Result], *arguments: Any) -> _Result:
    return side.submit(fn, *arguments).result()


def compare(got: Values, expected: Values, tolerance: float = TOLERANCE) -> None:
    difference = np.abs(got.astype(np.float64) - expected).max()
    error = difference / (np.abs(expected).max() or 1)
    if not error <= tolerance:
        raise ValueError(f"the results differ by {error:.1e}, where {tolerance} is allowed")


def error_ratio(ours: Values, theirs: Values, exact: Values) -> float:
    """Our root-mean-square error over PyTorch's. It raises if that is too high."""
    multiple = float(np.linalg.norm(ours - exact) / np.linalg.norm(theirs - exact))
    if not multiple <= MOST_ERROR_RATIO:
        raise ValueError(f"the error is {multiple:.2f}x PyTorch's, above {MOST_ERROR_RATIO}x")
    return multiple


def milliseconds(times: Sequence[float]) -> str:
    return f"{statistics.median(times) * 1e3:.4g}" if times else "-"


def ratio(above: Sequence[float], below: Sequence[float]) -> str:
    """The median of the rounds' ratios, and their range."""
    if not above or not below:
        return "-"
    ratios = [a / b for a, b in zip(above, below, strict=True)]
    return f"{statistics.median(ratios):.2f}x ({min(ratios):.2f}-{max(ratios):.2f})"


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_heading(*cells: str) -> None:
    print()
    print_row(*cells)
    print("|---" * len(cells) + "|", flush=True)
