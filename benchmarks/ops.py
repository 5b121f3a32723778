"""Times the op table against PyTorch: each row forward, and then with its backward pass."""

from __future__ import annotations

import argparse
import multiprocessing
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

from benchmarks import worker
from benchmarks.cases import EAGER
from benchmarks.op_cases import OpCase, require_same_distribution
from benchmarks.op_table import OPS
from benchmarks.sides import Sides, ask, compare, milliseconds, print_heading, print_row, ratio

MEAN_GOAL, LOWEST_GOAL = 1.2, 0.7
SAMPLE_SECONDS = 0.01
FURTHER_ROUNDS = 12
"""For a timing that falls short of the lowest goal, which noise alone can make it do."""
# PyTorch's own float32 sums of a million terms are no closer than this.
TOLERANCE = 1e-3


def _falls_short(case: OpCase, speed_up: float) -> bool:
    return speed_up < LOWEST_GOAL and not case.launch_bound[case.backward]


def _speed_up(pairs: list[list[float]]) -> float:
    return statistics.median(peer / own for own, peer in pairs)


def timed_rounds(
    case: OpCase, time_round: Callable[[], list[float]], rounds: int
) -> list[list[float]]:
    """Our seconds and PyTorch's, in each round. None is dropped when more are added."""
    pairs = [time_round() for _ in range(rounds)]
    if _falls_short(case, _speed_up(pairs)):
        pairs += [time_round() for _ in range(FURTHER_ROUNDS)]
    return pairs


def _measure(case: OpCase, sides: Sides, rounds: int) -> tuple[list[str], float]:
    """The cells of one timing, and its median speed-up."""
    for got, expected in zip(*(ask(side, worker.prepare, case) for side in sides), strict=True):
        if case.is_random:
            require_same_distribution(got, expected)
        else:
            compare(got, expected, TOLERANCE)
    pairs = timed_rounds(
        case, lambda: [ask(side, worker.seconds, EAGER, SAMPLE_SECONDS) for side in sides], rounds
    )
    ours, theirs = zip(*pairs, strict=True)
    cells = [milliseconds(ours), milliseconds(theirs), ratio(theirs, ours)]
    return cells, _speed_up(pairs)


def _summarise(speed_ups: dict[OpCase, float]) -> bool:
    """Prints each kind's figures. Returns whether the goals are met."""
    kinds: dict[str, list[float]] = defaultdict(list)
    for case, speed_up in speed_ups.items():
        kinds[case.kind].append(speed_up)
    print_heading("Kind", "Timings", "Geometric mean", "Lowest", "Highest")
    for kind, values in {**kinds, "all": list(speed_ups.values())}.items():
        figures = statistics.geometric_mean(values), min(values), max(values)
        print_row(kind, str(len(values)), *(f"{figure:.2f}x" for figure in figures))
    slow = [
        f"{speed_up:.2f}x: {case.name}{', with backward' if case.backward else ''}"
        for case, speed_up in speed_ups.items()
        if _falls_short(case, speed_up)
    ]
    if slow:
        print(f"\nBelow {LOWEST_GOAL}x:", *slow, sep="\n")
    return not slow and statistics.geometric_mean(speed_ups.values()) >= MEAN_GOAL


def run(cases: list[OpCase], sides: Sides, rounds: int) -> bool:
    """Prints the tables. Returns whether every case agreed, and the goals are met."""
    print_heading(
        *("Kind", "Op", "pyneedle, ms", "PyTorch, ms", "Speed-up"),
        *("With backward: pyneedle, ms", "PyTorch, ms", "Speed-up"),
    )
    speed_ups, agreed = {}, True
    for case in cases:
        cells: list[str] = []
        try:
            for timed in [case, replace(case, backward=True)][: 1 + case.has_gradient]:
                figures, speed_ups[timed] = _measure(timed, sides, rounds)
                cells += figures
        except Exception as error:  # one row's fault must not hide the others' figures
            cells, agreed = [*cells, f"FAILED: {error!r}"], False
        print_row(case.kind, case.name, *cells, *["-"] * (6 - len(cells)))
    return bool(speed_ups) and _summarise(speed_ups) and agreed


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ops", description=__doc__)
    parser.add_argument("only", nargs="*", help="kinds, or parts of rows' names; else every row")
    parser.add_argument("--device", help="cpu, gpu:1 and so on; else the default device")
    parser.add_argument("--quick", action="store_true", help="one round, and not three")
    arguments = parser.parse_args()
    kinds = {case.kind for case in OPS}
    cases = [
        case
        for case in OPS
        if any(
            word == case.kind if word in kinds else word in case.name
            for word in arguments.only or [""]
        )
    ]
    if not cases:
        parser.error(f"no row matches; the kinds are {', '.join(sorted(kinds))}")
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as ours, ProcessPoolExecutor(1, spawn) as theirs:
        try:
            description, _, peer = ask(ours, worker.start, "pyneedle", arguments.device)
        except (ValueError, RuntimeError) as error:
            parser.error(str(error))
        print(description, ask(theirs, worker.start, "torch", peer), sep="\n")
        passed = run(cases, Sides(ours, theirs), 1 if arguments.quick else 3)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
