"""Kernels and training steps against PyTorch. The sides alternate, each in its own process."""

from __future__ import annotations

import argparse
import multiprocessing
import re
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from benchmarks import worker
from benchmarks.cases import CASES, GPU_ONLY, Case, Step

TOLERANCE = 1e-4  # of the largest value
LOSS_TOLERANCE = 1e-3  # Adam's first update turns a gradient's rounding near 0 into a whole step

Sides = tuple[ProcessPoolExecutor, ProcessPoolExecutor]


def _prepare_and_compare(case: Case, sides: Sides) -> None:
    ours, weights = sides[0].submit(worker.prepare, case, None).result()
    theirs, _ = sides[1].submit(worker.prepare, case, weights).result()
    tolerances = [TOLERANCE, LOSS_TOLERANCE] if isinstance(case, Step) else [TOLERANCE] * len(ours)
    for got, expected, tolerance in zip(ours, theirs, tolerances, strict=True):
        error = np.abs(got - expected).max() / np.abs(expected).max()
        if not error <= tolerance:
            raise ValueError(f"the results differ by {error:.1e}, where {tolerance} is allowed")


def _speed_row(case: Case, sides: Sides, rounds: int) -> str:
    pairs = [[side.submit(worker.seconds).result() for side in sides] for _ in range(rounds)]
    ratios = [theirs / ours for ours, theirs in pairs]
    seconds, peer = map(statistics.median, zip(*pairs, strict=True))
    rate = f"{case.flops / seconds / 1e9:.0f}" if case.flops else "-"
    speed_up = f"{statistics.median(ratios):.2f}x ({min(ratios):.2f}-{max(ratios):.2f})"
    return f"| {case.name} | {seconds * 1e3:.4g} | {peer * 1e3:.4g} | {rate} | {speed_up} |"


def _memory_row(case: Step, sides: Sides) -> str:
    measured = [side.submit(worker.memory).result() for side in sides]
    columns = zip(*((used.step, used.reserved, rss) for used, rss in measured), strict=True)
    cells = [" / ".join(f"{size / 1e6:.4g}" if size else "-" for size in pair) for pair in columns]
    return f"| {case.model} | {' | '.join(cells)} |"


def _run(cases: list[Case], sides: Sides, rounds: int) -> bool:
    """Prints the tables, a row at a time. Returns whether every case ran and agreed."""
    print("\n| Case | pyneedle, ms | PyTorch, ms | GFLOP/s | Speed-up (range) |")
    print("|---|---|---|---|---|")
    memory_rows, passed = [], True
    for case in cases:
        try:
            _prepare_and_compare(case, sides)
            row = _speed_row(case, sides, rounds) if rounds else f"| {case.name} | agrees | | | |"
            if isinstance(case, Step):
                memory_rows.append(_memory_row(case, sides))
        except (ValueError, RuntimeError, MemoryError) as error:
            row, passed = f"| {case.name} | FAILED: {error} | | | |", False
        print(row, flush=True)
    if memory_rows:
        print("\n| MB, pyneedle / PyTorch | Step memory | Peak reserved | Process's peak RSS |")
        print("|---|---|---|---|", *memory_rows, sep="\n")
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only the cases that match")
    parser.add_argument("--device", help="cpu, gpu:1 and so on; else the default device")
    parser.add_argument("--rounds", type=int, default=3, help="0 only compares the results")
    arguments = parser.parse_args()
    if arguments.rounds < 0:
        parser.error("--rounds cannot be negative")
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as ours, ProcessPoolExecutor(1, spawn) as theirs:
        try:
            cases = [case for case in CASES if re.search(arguments.pattern, case.name)]
            description, peer = ours.submit(worker.start, "pyneedle", arguments.device).result()
        except (ValueError, RuntimeError, re.error) as error:
            parser.error(str(error))
        cases = [case for case in cases if peer != "cpu" or case not in GPU_ONLY]
        if not cases:
            parser.error(f"no case for this device matches {arguments.pattern!r}")
        print(description, theirs.submit(worker.start, "torch", peer).result(), sep="\n")
        passed = _run(cases, (ours, theirs), arguments.rounds)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
