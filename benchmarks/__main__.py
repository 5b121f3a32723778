"""Kernel speed against PyTorch. The sides alternate, each in its own process."""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
from typing import Any

import numpy as np

from benchmarks.cases import CASES, Case

TOLERANCE = 1e-4  # of the largest value


def _run_side(side: str, pattern: str) -> dict[str, Any]:
    command = [sys.executable, "-m", "benchmarks.worker", side, pattern]
    results: dict[str, Any] = json.loads(subprocess.check_output(command))
    return results


def _row(case: Case, pairs: list[tuple[Any, Any]]) -> str:
    for ours, theirs in pairs:
        for got, expected in zip(ours["checked"], theirs["checked"], strict=True):
            bound = TOLERANCE * np.abs(expected).max()
            np.testing.assert_allclose(got, expected, rtol=0, atol=bound, err_msg=case.name)
    ratios = [theirs["seconds"] / ours["seconds"] for ours, theirs in pairs]
    seconds, peer = (statistics.median(pair[i]["seconds"] for pair in pairs) for i in (0, 1))
    rate = f"{case.flops / seconds / 1e9:.0f}" if case.flops else "-"
    speed_up = f"{statistics.median(ratios):.2f}x ({min(ratios):.2f}-{max(ratios):.2f})"
    return f"| {case.name} | {seconds * 1e3:.3g} | {peer * 1e3:.3g} | {rate} | {speed_up} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only the cases that match")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    rounds = [
        (_run_side("pyneedle", arguments.pattern), _run_side("torch", arguments.pattern))
        for _ in range(arguments.rounds)
    ]
    print("| Case | pyneedle, ms | PyTorch, ms | GFLOP/s | Speed-up (range) |")
    print("|---|---|---|---|---|")
    for case in CASES:
        if case.name in rounds[0][0]:
            print(_row(case, [(ours[case.name], theirs[case.name]) for ours, theirs in rounds]))


if __name__ == "__main__":
    main()
