"""Kernels and training steps against PyTorch. The sides alternate, each in its own process."""

from __future__ import annotations

import argparse
import importlib.util
import multiprocessing
import re
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks import steps, worker
from benchmarks.cases import CASES, GPU_ONLY, Adam, Conv, Matmul, Step
from benchmarks.sides import (
    FAILURES,
    Sides,
    ask,
    compare,
    milliseconds,
    print_heading,
    print_row,
    ratio,
)


def _kernel_cells(
    case: Matmul | Conv | Adam, sides: Sides, rounds: int, limits: tuple[float, float]
) -> list[str]:
    for got, expected in zip(*(ask(side, worker.prepare, case) for side in sides), strict=True):
        compare(got, expected)
    if not rounds:
        return ["agrees", "", "", "", ""]
    pairs = [[ask(side, worker.seconds) for side in sides] for _ in range(rounds)]
    ours, theirs = zip(*pairs, strict=True)
    if isinstance(case, Adam):
        rate, unit, limit = case.moved_bytes / statistics.median(ours), "GB/s", limits[1]
    else:
        rate, unit, limit = case.flops / statistics.median(ours), "GFLOP/s", limits[0]
    speed = f"{rate / 1e9:.0f} {unit}", f"{rate / limit:.0%}"
    return [milliseconds(ours), milliseconds(theirs), *speed, ratio(theirs, ours)]


def _run_kernels(cases: list[Matmul | Conv | Adam], sides: Sides, rounds: int) -> bool:
    """Prints the table, a row at a time. Returns whether every case ran and agreed."""
    limits = ask(sides.ours, worker.limits) if rounds else (0.0, 0.0)
    if rounds:
        print(f"The device's limits: {limits[0] / 1e9:.0f} GFLOP/s, {limits[1] / 1e9:.0f} GB/s")
    print_heading("Case", "pyneedle, ms", "PyTorch, ms", "Rate", "Of its limit", "Speed-up (range)")
    passed = True
    for case in cases:
        try:
            cells = _kernel_cells(case, sides, rounds, limits)
        except FAILURES as error:
            cells, passed = [f"FAILED: {error}", "", "", "", ""], False
        print_row(case.name, *cells)
    return passed


def shares(text: str) -> list[float]:
    values = [float(part) for part in text.split(",") if part]
    if not all(0 < value <= 10 for value in values):
        raise ValueError(text)
    return values


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only the cases that match")
    parser.add_argument("--device", help="cpu, gpu:1 and so on; else the default device")
    parser.add_argument("--rounds", type=int, default=3, help="0 only compares the results")
    parser.add_argument(
        "--budgets",
        type=shares,
        default="0.75,0.5",
        help=f"for {' and '.join(steps.BUDGETED)}, as shares of PyTorch's step memory: %(default)s",
    )
    parser.add_argument("--compile", action="store_true", help="torch.compile too: takes minutes")
    parser.add_argument("--jax", action="store_true", help=f"for {' and '.join(steps.IN_JAX)}")
    parser.add_argument("--plots", type=Path, metavar="FOLDER", help="draw the steps' results")
    arguments = parser.parse_args()
    if arguments.plots and importlib.util.find_spec("matplotlib") is None:
        parser.error("--plots needs Matplotlib: run `pip install matplotlib`")
    if arguments.plots and not (arguments.plots.is_dir() and arguments.rounds):
        parser.error("--plots needs a folder that exists, and at least one round")
    if arguments.jax and importlib.util.find_spec("jax") is None:
        parser.error("--jax needs JAX: run `pip install jax`")
    if arguments.rounds < 0:
        parser.error("--rounds cannot be negative")
    spawn = multiprocessing.get_context("spawn")
    with (
        ProcessPoolExecutor(1, spawn) as ours,
        ProcessPoolExecutor(1, spawn) as theirs,
        ProcessPoolExecutor(1, spawn) as third,
    ):
        try:
            cases = [case for case in CASES if re.search(arguments.pattern, case.name)]
            description, device, peer = ask(ours, worker.start, "pyneedle", arguments.device)
        except (ValueError, RuntimeError, re.error) as error:
            parser.error(str(error))
        cases = [case for case in cases if peer != "cpu" or case not in GPU_ONLY]
        if not cases:
            parser.error(f"no case for this device matches {arguments.pattern!r}")
        print(description, ask(theirs, worker.start, "torch", peer), sep="\n")
        jax = third if arguments.jax else None
        if jax is not None:
            print(ask(jax, worker.start, "jax", peer))
        sides, passed = Sides(ours, theirs), True
        if kernels := [case for case in cases if not isinstance(case, Step)]:
            passed &= _run_kernels(kernels, sides, arguments.rounds)
        if workloads := [case for case in cases if isinstance(case, Step)]:
            settings = steps.Settings(
                device, arguments.rounds, arguments.budgets, arguments.compile, jax
            )
            measured, agreed = steps.run(workloads, sides, settings)
            passed &= agreed
            if arguments.plots and measured:
                from benchmarks import plots

                plots.draw(measured, arguments.plots)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
