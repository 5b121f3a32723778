"""The figures of docs/performance.md."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.cases import CAPTURED, COMPILED, EAGER, STATIC
from benchmarks.steps import BUDGETED, Measured, Workload


def _milliseconds(measured: Measured) -> float:
    return statistics.median(measured.times) * 1e3


def _speed_ups(workloads: Sequence[Workload]) -> Figure:
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    axes = figure.subplots()
    bars = {
        "pyneedle, eager": [each.ours.get(EAGER) for each in workloads],
        "pyneedle, captured": [each.ours.get(CAPTURED) for each in workloads],
        "pyneedle, static": [each.ours.get(STATIC) for each in workloads],
        "torch.compile": [each.theirs.get(COMPILED) for each in workloads],
    }
    for slot, (label, row) in enumerate(bars.items()):
        heights = {
            place + 0.21 * (slot - 1.5): _milliseconds(workload.theirs[EAGER]) / _milliseconds(way)
            for place, (workload, way) in enumerate(zip(workloads, row, strict=True))
            if way is not None
        }
        if heights:
            drawn = axes.bar(list(heights), list(heights.values()), 0.21, label=label)
            axes.bar_label(drawn, fmt="%.1f", fontsize=8)
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_xticks(range(len(workloads)), [each.name for each in workloads])
    axes.set_ylabel("Speed-up over PyTorch eager")
    axes.margins(y=0.1)
    axes.legend()
    return figure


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
    _speed_ups(workloads).savefig(folder / "speed.png")
    if budgeted := [each for each in workloads if each.name in BUDGETED]:
        _budgets(budgeted).savefig(folder / "budget.png")
