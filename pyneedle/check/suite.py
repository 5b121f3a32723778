"""The families, and running one of them on one device."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass

from pyneedle._core import Schedule, census
from pyneedle.backend import Device
from pyneedle.check import (
    array_kernels,
    attention_kernels,
    function_kernels,
    layer_kernels,
    precision,
    primitive_kernels,
    promises,
    row_kernels,
    training,
)
from pyneedle.check.probe import TOLERANCE, Probe
from pyneedle.runtime import generators

FAMILIES: dict[str, Callable[[Probe], None]] = {
    "elementwise": array_kernels.elementwise,
    "functions": function_kernels.functions,
    "layouts": function_kernels.layouts,
    "resample": function_kernels.resample,
    "reduce": array_kernels.reduce,
    "vector_norm": row_kernels.vector_norm,
    "scan": primitive_kernels.scan,
    "sort": primitive_kernels.sort,
    "gather": array_kernels.gather,
    "scatter": primitive_kernels.scatter,
    "join": primitive_kernels.join,
    "random": primitive_kernels.random,
    "matmul": array_kernels.matmul,
    "conv": layer_kernels.conv,
    "batch_norm": layer_kernels.batch_norm,
    "layer_norm": layer_kernels.layer_norm,
    "rms_norm": row_kernels.rms_norm,
    "group_norm": row_kernels.group_norm,
    "softmax": layer_kernels.softmax,
    "pooling": layer_kernels.pooling,
    "cross_entropy": layer_kernels.cross_entropy,
    "weighted_cross_entropy": row_kernels.weighted_cross_entropy,
    "dropout": layer_kernels.dropout,
    "attention": layer_kernels.attention,
    "masked_attention": attention_kernels.masked_attention,
    "attention_dropout": attention_kernels.attention_dropout,
    "lstm": layer_kernels.lstm,
    "precision": precision.precision,
    "optimizers": training.optimizers,
    "memory": promises.memory,
    "training": training.training,
}


@dataclass(frozen=True)
class Outcome:
    device: str
    family: str
    schedule: str
    """Which kernels really ran: "cpu", "gpu", "cpu+gpu", or "" for none."""
    checks: int
    worst_errors: dict[str, float]
    """By dtype, of the results that were compared with a reference."""
    failures: list[str]
    seconds: float

    @property
    def passed(self) -> bool:
        return not self.failures


def run_family(family: str, device: Device) -> Outcome:
    """Run it in each float type that the device has. An exception is one more failure."""
    start, run = time.perf_counter(), FAMILIES[family]
    dtypes = [dtype for dtype in TOLERANCE if dtype != "float64" or device.has_float64]
    probes = [Probe(device, dtype) for dtype in dtypes]
    kernels = {schedule: census(schedule).kernels for schedule in Schedule}
    for probe in probes:
        with probe.case("between cases"):
            generators.manual_seed(0)
            run(probe)
    return Outcome(
        device=device.id,
        family=family,
        schedule="+".join(s.name for s in Schedule if census(s).kernels > kernels[s]),
        checks=sum(probe.checks for probe in probes),
        worst_errors={probe.dtype: max(probe.errors) for probe in probes if probe.errors},
        failures=[failure for probe in probes for failure in probe.failures],
        seconds=time.perf_counter() - start,
    )
