"""The figure of docs/performance.md."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.cases import CHECKPOINTED, CHUNKED, EAGER, PARTITIONED
from benchmarks.steps import Measured, Workload

_COLOURS = {EAGER: "C1", CHECKPOINTED: "C2", CHUNKED: "C3", PARTITIONED: "C4"}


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
            axes.plot(*_point(measured), "s", color=_COLOURS[way], label=f"PyTorch, {way}")
        axes.set(title=workload.name, xlabel="Step memory, MB", ylabel="Step, ms")
        axes.update_datalim([(0, 0)])
        axes.autoscale_view()
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def draw(workloads: Sequence[Workload], folder: Path) -> None:
    _budgets(workloads).savefig(folder / "budget.png")
