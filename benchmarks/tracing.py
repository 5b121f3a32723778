"""What a memory trace costs: traced and untraced steps take turns in one process."""

from __future__ import annotations

import argparse
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from playwright.sync_api import sync_playwright

import pyneedle as ndl
from benchmarks.workloads import WORKLOADS, build

GOALS = {"mlp": 0.20, "resnet18": 0.03}
SECONDS_PER_TURN = 0.1
REPORT_EVENTS = 100_000
REPORT_GOAL_SECONDS = 3


def _median_step(step: Callable[[], float], count: int) -> float:
    times = []
    for _ in range(count):
        start = time.perf_counter()
        step()  # it reads the loss, and so waits for the device
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _change(ratios: list[float]) -> str:
    low, middle, high = statistics.quantiles(ratios, n=4, method="inclusive")
    return f"{middle - 1:+.1%} ({low - 1:+.1%} to {high - 1:+.1%})"


def measure(name: str, seconds: float) -> bool:
    """Print the workload's row. Returns whether it meets its goal."""
    step = build(name)
    step()
    count = max(1, round(SECONDS_PER_TURN / _median_step(step, 1)))
    plain: list[float] = []
    overheads, noise, endings = [], [], []
    deadline = time.perf_counter() + seconds
    while len(plain) < 3 or time.perf_counter() < deadline:
        before = _median_step(step, count)
        with ndl.memory.trace() as trace:
            traced = _median_step(step, count)
            ending = time.perf_counter()
        endings.append(time.perf_counter() - ending)
        after = _median_step(step, count)
        plain.append(before)
        overheads.append(2 * traced / (before + after))
        noise.append(after / before)
    print(
        f"| {name} | {statistics.median(plain) * 1e3:.4g} | {trace.events // count} | "
        f"{_change(overheads)} | {_change(noise)} | {statistics.median(endings) * 1e3:.0f} |"
    )
    return statistics.median(overheads) - 1 <= GOALS.get(name, float("inf"))


def measure_report() -> bool:
    """Print how long a large report takes from navigation to its last chart, in a new browser."""
    step = build("mlp")
    with ndl.memory.trace() as probe:
        step()
    with ndl.memory.trace() as trace:
        for _ in range(REPORT_EVENTS // probe.events * 11 // 10):
            step()
    program = shutil.which(os.environ.get("CHROMIUM", "chromium")) or sys.exit("no Chromium found")
    times = []
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        path = Path(folder, "report.html")
        trace.report(path)
        for _ in range(5):
            with playwright.chromium.launch(
                executable_path=program, args=["--disable-gpu"]
            ) as browser:
                page = browser.new_page()
                page.goto(path.as_uri())
                ready = page.locator("body[data-ready-after-ms]")
                times.append(float(ready.get_attribute("data-ready-after-ms") or "nan") / 1e3)
    seconds = statistics.median(times)
    spread = f"{min(times):.2f}-{max(times):.2f}"
    print(f"\nA report of {trace.events:,} events opens in {seconds:.2f} s ({spread}).")
    return seconds < REPORT_GOAL_SECONDS


def main() -> None:
    cases = [*WORKLOADS, "report"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tracing", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="CASE", help=", ".join(cases))
    parser.add_argument("--seconds", type=float, default=30, help="for each workload")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(cases):
        parser.error(f"no such case: {', '.join(unknown)}")
    print("| Workload | Step, ms | Events | Traced (quartiles) | Untraced again | Ending, ms |")
    print("|---|---|---|---|---|---|")
    missed = [
        name
        for name in arguments.names or cases
        if not (measure_report() if name == "report" else measure(name, arguments.seconds))
    ]
    if missed:
        sys.exit(f"the goal is missed for {', '.join(missed)}")


if __name__ == "__main__":
    main()
