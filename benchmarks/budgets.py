"""Training steps under memory budgets, beside PyTorch's own ways to save memory."""

from __future__ import annotations

import argparse
import importlib.util
import multiprocessing
import statistics
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks import worker
from benchmarks.cases import (
    CAPTURED,
    CHECKPOINTED,
    CHUNKED,
    EAGER,
    PARTITIONED,
    SMALLEST,
    STEPS,
    Way,
)
from benchmarks.sides import FAILURES, Sides, ask, milliseconds, print_heading, print_row, ratio
from benchmarks.steps import Measured, Settings, Workload

# As shares of eager PyTorch's step memory. The first must cost at most MOST_SLOW_DOWN.
GOALS = {"wide-head": (0.2, 0.1), "resnet18": (0.25,), "transformer": (0.25, 0.1)}
MOST_SLOW_DOWN = 1.25
# Adam turns a gradient's rounding near 0 into a whole step, so the weights' changes differ from
# PyTorch's even without a budget. With one, they may differ by this many times that, or this share.
MOST_DRIFT_RATIO, SMALL_DRIFT = 2, 1e-3


def _within(workload: Workload, share: float) -> Way:
    return Way("captured", int(share * workload.peer_bytes))


def _measure(workload: Workload, settings: Settings, further_shares: list[float]) -> None:
    workload.prepare()
    workload.add(True, CAPTURED)
    for share in sorted({*GOALS[workload.name], *further_shares}, reverse=True):
        workload.add(True, _within(workload, share))
    workload.add(True, SMALLEST)
    workload.add(False, CHECKPOINTED)
    if STEPS[workload.name].vocabulary:
        workload.add(False, CHUNKED)
    if settings.compile:
        workload.add(False, PARTITIONED)
    for _ in range(settings.rounds):
        workload.time_a_round()


def _drift(workload: Workload, measured: Measured) -> float:
    """How far the weights' changes in two steps are from eager PyTorch's, as a share of those."""
    expected = workload.theirs[EAGER].changes
    return float(np.linalg.norm(measured.changes - expected) / np.linalg.norm(expected))


def _print(workload: Workload) -> None:
    sides = ("pyneedle", workload.ours, CAPTURED), ("PyTorch", workload.theirs, EAGER)
    for side, ways, plain in sides:
        for way, measured in ways.items():
            assert measured.memory is not None
            print_row(
                workload.name,
                f"{side} {way}",
                f"{measured.memory.step / 1e6:.4g}",
                f"{measured.memory.step / workload.peer_bytes:.3f}x",
                milliseconds(measured.times),
                "-" if way == plain else ratio(measured.times, ways[plain].times),
                f"{_drift(workload, measured):.1e}",
                f"{measured.start.seconds:.2f}",
            )


def _misses(workload: Workload) -> Iterator[str]:
    plain = workload.ours[CAPTURED]
    for way, measured in workload.ours.items():
        assert measured.memory is not None
        if way.budget is not None and measured.memory.step > way.budget:
            yield f"{workload.name}, {way}: it took {measured.memory.step} bytes"
        if _drift(workload, measured) > max(
            MOST_DRIFT_RATIO * _drift(workload, plain), SMALL_DRIFT
        ):
            yield f"{workload.name}, {way}: the weights differ by more than rounding"
    if timed := workload.ours.get(way := _within(workload, GOALS[workload.name][0])):
        slow_down = statistics.median(a / b for a, b in zip(timed.times, plain.times, strict=True))
        if slow_down > MOST_SLOW_DOWN:
            yield f"{workload.name}, {way}: {slow_down:.2f}x the time, above {MOST_SLOW_DOWN}x"


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.budgets", description=__doc__)
    parser.add_argument("model", nargs="?", choices=GOALS, help="else all of them")
    parser.add_argument("--device", help="cpu, gpu:1 and so on; else the default device")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--share", type=float, action="append", default=[], help="a further budget, of PyTorch's"
    )
    parser.add_argument("--compile", action="store_true", help="Inductor too: takes minutes")
    parser.add_argument("--plots", type=Path, metavar="FOLDER", help="draw time against memory")
    arguments = parser.parse_args()
    if arguments.rounds < 1 or not all(0 < share <= 10 for share in arguments.share):
        parser.error("--rounds must be at least 1, and a share above 0 and at most 10")
    if arguments.plots and not (
        arguments.plots.is_dir() and importlib.util.find_spec("matplotlib")
    ):
        parser.error("--plots needs a folder that exists, and `pip install matplotlib`")
    return arguments


def main() -> None:
    arguments = _parse()
    spawn = multiprocessing.get_context("spawn")
    workloads, failures = [], []
    with ProcessPoolExecutor(1, spawn) as ours, ProcessPoolExecutor(1, spawn) as theirs:
        try:
            description, device, peer = ask(ours, worker.start, "pyneedle", arguments.device)
        except FAILURES as error:
            sys.exit(str(error))
        print(description, ask(theirs, worker.start, "torch", peer), sep="\n")
        settings = Settings(device, arguments.rounds, arguments.compile)
        print_heading(
            *("Step", "Way", "Step memory, MB", "Of PyTorch's", "ms", "Slow-down"),
            *("Weights' drift", "Planning or compiling, s"),
        )
        for name in [arguments.model] if arguments.model else GOALS:
            workload = Workload(STEPS[name], Sides(ours, theirs), settings)
            _measure(workload, settings, arguments.share)
            _print(workload)
            workloads.append(workload)
            failures += [*workload.failures, *_misses(workload)]
    if arguments.plots:
        importlib.import_module("benchmarks.plots").draw(workloads, arguments.plots)
    sys.exit("\n".join(f"FAILED: {failure}" for failure in failures) or None)


if __name__ == "__main__":
    main()
