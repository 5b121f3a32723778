"""One side's part. These functions run in that side's own process, on one case at a time."""

from __future__ import annotations

import contextlib
import importlib
import resource
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from benchmarks.cases import Case, Memory, Step, Values, Weights

SAMPLES = 5
SAMPLE_SECONDS = 0.04
CHECKED_VALUES = 500

_side: ModuleType
_run: Callable[[], object]


def start(side: str, device: str | None) -> Any:
    global _side
    _side = importlib.import_module(f"benchmarks.side_{side}")
    return _side.start(device)


def _sample(tensor: object) -> Values:
    values: Values = _side.read(tensor).ravel()
    return values[:: len(values) // CHECKED_VALUES | 1].copy()


def prepare(case: Case, weights: Weights | None) -> tuple[list[Values], Weights | None]:
    """Runs the case. Returns results to compare, and the weights that a model started from."""
    global _run
    _run = list  # lets go of the last case
    if not isinstance(case, Step):
        _run = run = _side.prepare(case)
        return [_sample(tensor) for tensor in run()], None
    training = _side.Training(case.model, weights) if weights else _side.Training(case.model)
    initial = None if weights else training.weights()
    training.set_dropout(False)  # the sides draw different masks
    logits = _sample(training.model(training.x))
    # The second loss shows the gradients and the update.
    losses = np.array([training.step(), training.step()], np.float32)
    training.set_dropout(True)
    _run = training.step
    return [logits, losses], initial


def _seconds_per_call(calls: int) -> float:
    _side.wait()
    begin = time.perf_counter()
    for _ in range(calls):
        _run()
    _side.wait()
    return (time.perf_counter() - begin) / calls


def seconds() -> float:
    calls = 1
    for _ in range(2):  # warms up, and finds how many calls fill a sample
        calls = max(round(SAMPLE_SECONDS / _seconds_per_call(calls)), 1)
    return statistics.median(_seconds_per_call(calls) for _ in range(SAMPLES))


def memory() -> tuple[Memory, int]:
    """A step's memory, and the process's peak resident bytes."""
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")  # forgets the earlier cases' peak
    return _side.step_memory(_run), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
