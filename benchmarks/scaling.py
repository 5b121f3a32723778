"""How time and memory grow with ten times the batch, the depth, or the length of a trace."""

from __future__ import annotations

import argparse
import contextlib
import ctypes
import multiprocessing
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import pyneedle as ndl
from benchmarks.workloads import BasicBlock, LanguageModel, Training
from pyneedle import nn

FACTOR = 10
# Above FACTOR, since the larger run no longer fits the same caches.
GOAL = 15
TRACED_STEPS = 100
# A smaller rise of resident bytes hides in what the heap has free.
LEAST_BYTES = 1 << 20

Phases = Iterator[tuple[str, Callable[[], object]]]


class Cost(NamedTuple):
    seconds: float
    bytes: int


def _resnet(batch: int, depth: int) -> tuple[nn.Module, ndl.Tensor, ndl.Tensor]:
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)
    model = nn.Sequential(nn.Conv(3, 64, 3), *(BasicBlock(64, 64) for _ in range(8 * depth)), *head)
    return model, ndl.init.randn(32 * batch, 3, 16, 16), ndl.zeros(32 * batch, dtype="int64")


def _transformer(batch: int, depth: int) -> tuple[nn.Module, ndl.Tensor, ndl.Tensor]:
    model = LanguageModel(nn.Transformer(256, 1024, 4 * depth, batch_first=True))
    ids = np.random.randint(100, size=(8 * batch, 128))
    return model, ndl.Tensor(ids, requires_grad=False), ndl.Tensor(ids.ravel(), requires_grad=False)


def _training(model: nn.Module, x: ndl.Tensor, y: ndl.Tensor) -> Phases:
    optimizer = ndl.optim.Adam(model.parameters(), lr=0.001)

    def update(x: ndl.Tensor, y: ndl.Tensor) -> ndl.Tensor:
        loss = ndl.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        optimizer.reset_grad()
        return loss

    yield "eager step", lambda: update(x, y).item()
    yield "capturing", lambda: ndl.capture(update).prepare(x, y)
    step = ndl.capture(update, static=True)
    half = step.prepare(x, y).step_bytes // 2
    yield "static step", lambda: step(x, y).item()
    step.reset()
    yield "capturing under a budget", lambda: ndl.capture(update, half).prepare(x, y)


def _tracing(scale: int) -> Phases:
    training = Training("mlp")
    traces: list[ndl.memory.Trace] = []
    kept: list[ndl.Tensor] = []

    def record() -> None:
        traces.clear()
        kept.clear()
        with ndl.memory.trace() as trace:
            for _ in range(TRACED_STEPS * scale):
                training.step()
                kept.append(training.x[0] + 1)  # a leak, to be explained
        traces.append(trace)

    yield "recording", record
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trace.json")
        yield "saving", lambda: traces[0].save(path)
        yield "loading and summary", lambda: ndl.memory.load_trace(path).summary()
        yield "loading and report", lambda: ndl.memory.load_trace(path).report(f"{path}.html")


CASES: dict[str, Callable[[int], Phases]] = {
    "resnet batch": lambda scale: _training(*_resnet(scale, 1)),
    "resnet depth": lambda scale: _training(*_resnet(1, scale)),
    "transformer batch": lambda scale: _training(*_transformer(scale, 1)),
    "transformer depth": lambda scale: _training(*_transformer(1, scale)),
    "trace length": _tracing,
}


def _resident(field: str) -> int:
    found = re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert found is not None
    return int(found[1]) << 10


@contextlib.contextmanager
def _peak(peaks: list[int], live: int) -> Iterator[None]:
    """Notes the rise of resident bytes or, if that is more, of the device's above `live`."""
    ndl.memory.empty_cache()
    ndl.memory.reset_peak()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM
    resident = _resident("VmRSS")
    yield
    peaks.append(max(_resident("VmHWM") - resident, ndl.memory.stats().peak_live_bytes - live))


def _cost(work: Callable[[], object], rounds: int) -> Cost:
    live = ndl.memory.stats().live_bytes
    work()  # compiles the kernels, and makes a captured step's arena
    peaks: list[int] = []
    with _peak(peaks, live):
        work()
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return Cost(statistics.median(times), max(peaks[0], LEAST_BYTES))


def _costs(case: str, rounds: int, scale: int) -> dict[str, Cost]:
    ndl.manual_seed(0)
    return {phase: _cost(work, rounds) for phase, work in CASES[case](scale)}


def measure(case: str, rounds: int) -> list[str]:
    """Print the case's rows, each size from a process of its own. Returns the phases that miss."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as one:
        usual, larger = one.map(partial(_costs, case, rounds), (1, FACTOR))
    missed = []
    for phase, before in usual.items():
        after = larger[phase]
        slower, bigger = after.seconds / before.seconds, after.bytes / before.bytes
        print(
            f"| {case} | {phase} | {before.seconds * 1e3:.0f} | {slower:.1f}x | "
            f"{before.bytes / 2**20:.1f} | {bigger:.1f}x |",
            flush=True,
        )
        if max(slower, bigger) > GOAL:
            missed.append(f"{case}, {phase}")
    return missed


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help=f"among {', '.join(CASES)}")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    if not (cases := [case for case in CASES if re.search(arguments.pattern, case)]):
        parser.error(f"no case matches {arguments.pattern!r}")
    print("| Ten times the | Phase | Usual, ms | Time | Usual, MiB | Memory |")
    print("|---|---|---|---|---|---|")
    if missed := [phase for case in cases for phase in measure(case, arguments.rounds)]:
        sys.exit(f"more than {GOAL}x: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
