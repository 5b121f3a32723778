"""Times the cases on one side, in a process of its own: worker.py SIDE PATTERN."""

from __future__ import annotations

import importlib
import json
import re
import statistics
import sys
import time
from types import ModuleType

from benchmarks.cases import CASES, Case, Run

SAMPLES = 5
SAMPLE_SECONDS = 0.04
CHECKED_VALUES = 500


def _seconds_per_call(side: ModuleType, run: Run, calls: int) -> float:
    side.wait()
    start = time.perf_counter()
    for _ in range(calls):
        run()
    side.wait()
    return (time.perf_counter() - start) / calls


def measure(side: ModuleType, case: Case) -> dict[str, object]:
    run = side.prepare(case)
    results = [side.read(tensor).ravel() for tensor in run()]
    checked = [values[:: len(values) // CHECKED_VALUES | 1].tolist() for values in results]
    calls = 1
    for _ in range(2):  # warms up, and finds how many calls fill a sample
        calls = max(round(SAMPLE_SECONDS / _seconds_per_call(side, run, calls)), 1)
    seconds = statistics.median(_seconds_per_call(side, run, calls) for _ in range(SAMPLES))
    return {"seconds": seconds, "checked": checked}


if __name__ == "__main__":
    module = importlib.import_module(f"benchmarks.side_{sys.argv[1]}")
    chosen = [case for case in CASES if re.search(sys.argv[2], case.name)]
    print(json.dumps({case.name: measure(module, case) for case in chosen}))
