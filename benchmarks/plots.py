"""The figure of docs/performance.md."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.steps import Measured, Workload


def _milliseconds(measured: Measured) -> float:
    return statistics.median(measured.times) * 1e3


def _point(measured: Measured) -> tuple[float, float]:
    assert measured.memory is not None
    return measured.memory.step / 1e6, _milliseconds(measured)


def _budgets(workloads: Sequence[Workload]) -> Figure:
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    for axes, workload in zip(
        figure.subplots(1, len(workloads), squeeze=False)[0], workloads, strict=True
    ):
        curve = sorted(map(_point, workload.ours.values()))
        axes.plot(*zip(*curve, strict=True), "o-", label="pyneedle, captured")
        for way, measured in workload.theirs.items():
            axes.plot(*_point(measured), "s", label=f"PyTorch, {way}")
        axes.set(title=workload.name, xlabel="Step memory, MB", ylabel="Step, ms")
        axes.update_datalim([(0, 0)])
        axes.autoscale_view()
        axes.legend(loc="lower left", fontsize="small")
    return figure


def draw(workloads: Sequence[Workload], folder: Path) -> None:
    _budgets(workloads).savefig(folder / "budget.png")
