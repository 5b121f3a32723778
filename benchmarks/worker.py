"""One side's part. These functions run in that side's own process, on one case at a time."""

from __future__ import annotations

import contextlib
import gc
import importlib
import resource
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from benchmarks.cases import EAGER, Adam, Conv, Matmul, Memory, Step, Values, Way, Weights
from benchmarks.op_cases import OpCase

SAMPLES = 5
SAMPLE_SECONDS = 0.04
SLOW_SECONDS = 0.25
CHECKED_VALUES = 500

_side: ModuleType
_training: Any
_weights: Weights
_runs: dict[Way, Callable[[], Any]] = {}


class Start(NamedTuple):
    losses: Values
    """Of the first two steps. The second shows the gradients and the update."""
    seconds: float
    """What capturing or compiling took."""


def start(side: str, device: str | None) -> Any:
    global _side
    _side = importlib.import_module(f"benchmarks.side_{side}")
    started = _side.start(device)
    gc.freeze()  # so that the collections between cases skip the library's own objects
    return started


def limits() -> tuple[float, float]:
    """The device's peak FLOP/s, and its bytes a second. For pyneedle's side."""
    from benchmarks.limits import measure

    flops, bytes_per_second = measure()
    return flops, bytes_per_second


def _sample(tensor: object) -> Values:
    values: Values = _side.read(tensor).ravel()
    return values[:: len(values) // CHECKED_VALUES | 1].copy()


def _drop_last_case() -> None:
    global _training
    _training = None
    _runs.clear()
    gc.collect()


def prepare(case: Matmul | Conv | Adam | OpCase) -> list[Values]:
    """Runs the case, and returns results to compare."""
    _drop_last_case()
    _runs[EAGER] = _side.prepare(case)
    return [_sample(tensor) for tensor in _runs[EAGER]()]


def prepare_step(case: Step, weights: Weights | None) -> tuple[Values, Weights | None]:
    """Builds the model. Returns some logits, and its weights unless they were given."""
    global _training, _weights
    _drop_last_case()
    _training = _side.Training(case.model, case.precision)
    _weights = weights or _training.weights()
    _training.restart(_weights)
    _training.set_dropout(False)  # the sides draw different masks
    return _sample(_training.logits()), None if weights else _weights


def add_way(way: Way) -> Start:
    """All of a case's ways train one model, and each starts from the same weights."""
    _training.restart(_weights)
    _training.set_dropout(False)
    begin = time.perf_counter()
    _runs[way] = run = _training.runner(way)
    seconds = time.perf_counter() - begin
    _training.restart(_weights)  # compiling takes a step
    losses = np.array([run(), run()], np.float32)
    _training.set_dropout(True)
    return Start(losses, seconds)


def weight_changes() -> Values:
    """A sample of what has been added to each weight since the start."""
    trained = _training.weights()
    changes = [(trained[name] - _weights[name]).ravel() for name in sorted(_weights)]
    return np.concatenate([each[:: len(each) // CHECKED_VALUES | 1] for each in changes])


def _seconds_per_call(run: Callable[[], object], calls: int) -> float:
    _side.wait()
    begin = time.perf_counter()
    for _ in range(calls):
        run()
    _side.wait()
    return (time.perf_counter() - begin) / calls


def seconds(way: Way = EAGER, sample_seconds: float = SAMPLE_SECONDS) -> float:
    run = _runs[way]
    first = _seconds_per_call(run, 1), _seconds_per_call(run, 1)
    if min(first) > SLOW_SECONDS:  # the median of three leaves out a slow first call
        return statistics.median([*first, _seconds_per_call(run, 1)])
    calls = max(round(sample_seconds / first[1]), 1)
    if calls > 1:  # warms up, and finds how many calls fill a sample
        calls = max(round(sample_seconds / _seconds_per_call(run, calls)), 1)
    return statistics.median(_seconds_per_call(run, calls) for _ in range(SAMPLES))


def memory(way: Way) -> tuple[Memory, int]:
    """A step's memory, and the process's peak resident bytes."""
    _side.settle(_training, way)
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")  # forgets the earlier peak
    used = _side.step_memory(_training, way)
    return used, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
