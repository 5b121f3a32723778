"""The figure of docs/performance.md."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.cases import COMPILED
from benchmarks.steps import BUDGETED, Measured, Workload


def _milliseconds(measured: Measured) -> float:
    return statistics.median(measured.times) * 1e3


def _point(measured: Measured) -> tuple[float, float]:
    assert measured.memory is not None
    return measured.memory.step / 1e6, _milliseconds(measured)


def _budgets(workloads: Sequence[Workload]) -> Figure:
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    for axes, workload in zip(
        figure.subplots(1, len(workloads), squeeze=False)[0], workloads, strict=True
    ):
        curve = sorted(
            _point(each) for way, each in workload.ours.items() if way.name == "captured"
        )
        axes.plot(*zip(*curve, strict=True), "o-", label="pyneedle, captured")
        for way, measured in workload.theirs.items():
            if way != COMPILED:
                axes.plot(*_point(measured), "s", label=f"PyTorch, {way}")
        axes.set(title=workload.name, xlabel="Step memory, MB", ylabel="Step, ms")
        axes.update_datalim([(0, 0)])
        axes.autoscale_view()
        axes.legend(loc="lower left")
    return figure


def draw(workloads: Sequence[Workload], folder: Path) -> None:
    if budgeted := [each for each in workloads if each.name in BUDGETED]:
        _budgets(budgeted).savefig(folder / "budget.png")
