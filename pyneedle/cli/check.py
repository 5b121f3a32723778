"""Check each device's kernels against NumPy, its allocator, and a short training run."""

from __future__ import annotations

import argparse
import dataclasses
import json
import math
from collections.abc import Iterable

from pyneedle import backend
from pyneedle.check import FAMILIES, Outcome, run_family
from pyneedle.check.probe import TOLERANCE


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", action="append", help="such as cpu or gpu:1; may be repeated (default: all)"
    )
    parser.add_argument(
        "--family",
        action="append",
        choices=FAMILIES,
        metavar="FAMILY",
        help=f"one of {', '.join(FAMILIES)}; may be repeated (default: all)",
    )


def _print_row(label: str, cells: Iterable[str]) -> None:
    # At once, so that the table shows how far it got if a driver takes the process down.
    print(f"{label:<15}{''.join(f'{cell:<45}' for cell in cells)}".rstrip(), flush=True)


def _cell(outcome: Outcome) -> str:
    worst = outcome.worst_errors
    errors = (f"{worst[dtype]:.1e}" if dtype in worst else "-" for dtype in TOLERANCE)
    cells = (outcome.schedule or "-", *errors)
    return f"{'ok' if outcome.passed else 'FAIL':<6}" + "".join(f"{cell:<9}" for cell in cells)


def _as_json(outcome: Outcome) -> dict[str, object]:
    # JSON has no infinity.
    worst = {dtype: e if math.isfinite(e) else None for dtype, e in outcome.worst_errors.items()}
    return {**dataclasses.asdict(outcome), "worst_errors": worst, "passed": outcome.passed}


def run(arguments: argparse.Namespace) -> int:
    named = dict.fromkeys(map(backend.device, arguments.device or ()))
    devices = list(named) or backend.required_devices()
    for device in devices:
        print(f"{device.id}  {device.name}; {device.platform}, {device.driver}")
    print()
    _print_row("", (device.id for device in devices))
    _print_row("worst error", [" " * 6 + "schedule " + "  ".join(TOLERANCE)] * len(devices))
    outcomes: list[Outcome] = []
    for family in dict.fromkeys(arguments.family or FAMILIES):
        row = [run_family(family, device) for device in devices]
        _print_row(family, map(_cell, row))
        outcomes += row

    print()
    failures = [f"{o.device}, {o.family}, {failure}" for o in outcomes for failure in o.failures]
    for failure in failures:
        print(f"FAIL {failure}")
    checks, seconds = sum(o.checks for o in outcomes), sum(o.seconds for o in outcomes)
    print(f"{checks} checks, {len(failures)} failed, in {seconds:.0f} s")
    if arguments.json:
        fields = ("id", "name", "platform", "driver")
        result = {
            "passed": not failures,
            "tolerance": TOLERANCE,
            "devices": [{field: getattr(device, field) for field in fields} for device in devices],
            "results": [_as_json(outcome) for outcome in outcomes],
        }
        print(json.dumps(result))
    return 1 if failures else 0
