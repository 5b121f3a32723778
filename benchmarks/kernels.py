"""The table of single kernels: products, convs and Adam."""

from __future__ import annotations

import dataclasses
import statistics
from concurrent.futures import ProcessPoolExecutor

from benchmarks import worker
from benchmarks.cases import Adam, Conv, Matmul
from benchmarks.sides import (
    FAILURES,
    Sides,
    ask,
    compare,
    error_ratio,
    milliseconds,
    print_heading,
    print_row,
    ratio,
)

Kernel = Matmul | Conv | Adam
_COLUMNS = (
    *("pyneedle, ms", "PyTorch, ms", "OpenBLAS, ms", "Rate", "Of its limit"),
    *("Against PyTorch", "Against the faster", "Error over PyTorch's"),
)


def _check(case: Kernel, sides: Sides) -> str:
    """Prepares both sides. In 16 bits, returns the worst error as a multiple of PyTorch's."""
    if isinstance(case, Adam) or case.precision == "float32":
        for got, expected in zip(*(ask(side, worker.prepare, case) for side in sides), strict=True):
            compare(got, expected)
        return "-"
    exact = ask(sides.theirs, worker.prepare, dataclasses.replace(case, precision="float64"))
    results = zip(*(ask(side, worker.prepare, case) for side in sides), exact, strict=True)
    return f"{max(error_ratio(*result) for result in results):.2f}x"


def _cells(
    case: Kernel,
    sides: Sides,
    openblas: ProcessPoolExecutor | None,
    rounds: int,
    limits: tuple[float, float],
) -> list[str]:
    error = _check(case, sides)
    if not rounds:
        return ["agrees", *[""] * (len(_COLUMNS) - 2), error]
    timed = [*sides]
    if openblas and isinstance(case, Matmul) and case.precision == "float32":
        compare(ask(openblas, worker.prepare, case)[0], ask(sides.theirs, worker.prepare, case)[0])
        timed.append(openblas)
    times = [[ask(side, worker.seconds) for side in timed] for _ in range(rounds)]
    ours, *peers = zip(*times, strict=True)
    if isinstance(case, Adam):
        rate, unit, limit = case.moved_bytes / statistics.median(ours), "GB/s", limits[1]
    else:
        rate, unit, limit = case.flops / statistics.median(ours), "GFLOP/s", limits[0]
    return [
        *map(milliseconds, [ours, *peers, ()][:3]),
        *(f"{rate / 1e9:.0f} {unit}", f"{rate / limit:.0%}"),
        *(ratio(peers[0], ours), ratio(min(peers, key=statistics.median), ours), error),
    ]


def run(
    cases: list[Kernel], sides: Sides, openblas: ProcessPoolExecutor | None, rounds: int
) -> bool:
    """Prints the table, a row at a time. Returns whether every case ran and agreed."""
    limits = ask(sides.ours, worker.limits) if rounds else (0.0, 0.0)
    if rounds:
        print(f"The device's limits: {limits[0] / 1e9:.0f} GFLOP/s, {limits[1] / 1e9:.0f} GB/s")
    print_heading("Case", *_COLUMNS)
    passed = True
    for case in cases:
        try:
            cells = _cells(case, sides, openblas, rounds, limits)
        except FAILURES as error:
            cells, passed = [f"FAILED: {error}", *[""] * (len(_COLUMNS) - 1)], False
        print_row(case.name, *cells)
    return passed
