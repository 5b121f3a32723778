"""The cases on pyneedle."""

from __future__ import annotations

import os

import pyneedle as ndl
from benchmarks.cases import Adam, Conv, Matmul, Memory, Run, Values, Way
from benchmarks.op_cases import OpCase
from benchmarks.ops_pyneedle import Pyneedle
from benchmarks.workloads import Training as Training


def start(name: str | None) -> tuple[str, str, str]:
    """Chooses the device. Returns a description, its name, and PyTorch's name for it."""
    device = ndl.device(name)
    os.environ["PYNEEDLE_DEVICE"] = device.id
    ndl.default_device.cache_clear()
    if device.kind == "cpu":
        peer = "cpu"
    elif device.backend == "cuda":
        peer = f"cuda:{[each for each in ndl.devices() if each.backend == 'cuda'].index(device)}"
    else:
        raise ValueError(f"PyTorch is compared on CPUs and NVIDIA GPUs, not on {device.name}")
    return f"pyneedle on {device.id}, {device.name}, {device.schedule} schedule", device.id, peer


def _matmul(case: Matmul) -> Run:
    a, b = (ndl.Tensor(v, dtype=case.precision, requires_grad=False) for v in case.stored())
    a = a.transpose() if case.transposed == "a" else a
    b = b.transpose() if case.transposed == "b" else b
    return lambda: [a @ b]


def _conv(case: Conv) -> Run:
    x, weight, grad = (ndl.Tensor(values, dtype=case.precision) for values in case.stored())

    def run() -> list[ndl.Tensor | None]:
        x.grad = weight.grad = None
        y = ndl.conv(x, weight, case.stride, 1)
        y.backward(grad)
        return [y, x.grad, weight.grad]

    return run


def _adam(case: Adam) -> Run:
    parameters = []
    for values, gradient in case.stored():
        parameters.append(ndl.Tensor(values))
        parameters[-1].grad = ndl.Tensor(gradient, requires_grad=False)
    optimizer = ndl.optim.Adam(parameters, lr=0.001, state_dtype=case.state_dtype)

    def run() -> list[ndl.Tensor]:
        optimizer.step()
        return parameters[-1:]

    return run


def prepare(case: Matmul | Conv | Adam | OpCase) -> Run:
    if isinstance(case, OpCase):
        return Pyneedle().prepare(case)
    if isinstance(case, Matmul):
        return _matmul(case)
    return _conv(case) if isinstance(case, Conv) else _adam(case)


def settle(training: Training, way: Way) -> None:
    """Drops every arena, so that the next call's recording and arena both count."""
    for step in training.captured.values():
        step.reset()
    ndl.memory.empty_cache()


def step_memory(training: Training, way: Way) -> Memory:
    ndl.memory.reset_peak()
    before = ndl.memory.stats().live_bytes
    training.runner(way)()
    after = ndl.memory.stats()
    plan = training.captured[way].plan if way in training.captured else None
    arena = (plan.arena_bytes, plan.lower_bound_bytes) if plan else (0, 0)
    peak = after.peak_live_bytes
    return Memory(peak - before, after.peak_reserved_bytes, peak, *arena)


def wait() -> None:
    ndl.device().synchronize()


def read(tensor: ndl.Tensor) -> Values:
    values = tensor.numpy()
    return values.astype("float32") if values.dtype.name in ("bfloat16", "float16") else values
