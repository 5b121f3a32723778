"""What the allocator promises, on a real driver and without Python's collector."""

from __future__ import annotations

import gc
import os

import numpy as np

from pyneedle import init, ops
from pyneedle.check.probe import Probe
from pyneedle.errors import OutOfMemoryError
from pyneedle.memory import empty_cache, limit, stats, trace
from pyneedle.memory.leaks import heap
from pyneedle.tensor import Tensor

_COUNT = 1_000_003


def _ones(probe: Probe, count: int = _COUNT) -> Tensor:
    return init.ones(count, device=probe.device, dtype=probe.dtype)


def _require_held(probe: Probe, base: int, expected: int, when: str) -> None:
    held = stats(probe.device).requested_bytes - base
    probe.require(held == expected, f"{held} bytes are held {when}, not {expected}")


def _release(probe: Probe) -> None:
    base, size = stats(probe.device).requested_bytes, _COUNT * np.dtype(probe.dtype).itemsize
    x = _ones(probe)
    _require_held(probe, base, size, "by a tensor")
    view = x[5::3]
    del x
    _require_held(probe, base, size, "by its view")
    del view
    _require_held(probe, base, 0, "after both are dropped")


def _graph(probe: Probe) -> None:
    x = probe.tensor(probe.randn(10_007), requires_grad=True)
    base, itemsize = stats(probe.device).requested_bytes, x.dtype.itemsize
    loss = ops.summation(ops.tanh(ops.exp(x)))
    del loss
    _require_held(probe, base, 0, "after a graph is dropped")
    loss = ops.summation(ops.tanh(ops.exp(x)))
    loss.backward()
    _require_held(probe, base, (x.size + 1) * itemsize, "by a gradient and its loss")


def _reuse(probe: Probe) -> None:
    """Each block is dropped and filled again while the kernels that read it may still be queued."""
    total, calls = _ones(probe), []
    for step in range(20):
        total = total + _ones(probe) * step
        calls.append(stats(probe.device).driver_allocs)
    probe.require((total.numpy() == 1 + sum(range(20))).all(), "a block was reused too early")
    if os.environ.get("PYNEEDLE_NO_POOL") != "1":
        extra = calls[-1] - calls[4]
        probe.require(extra == 0, f"a steady loop asked the driver for memory {extra} times")


def _cache(probe: Probe) -> None:
    before = stats(probe.device).reserved_bytes
    _ones(probe, before // 4 + _COUNT)
    empty_cache(probe.device)
    after = stats(probe.device).reserved_bytes
    probe.require(after <= before, f"reserved bytes went from {before} to {after}")


def _limit(probe: Probe) -> None:
    before = stats(probe.device)
    allowed, cause = before.reserved_bytes + 2**26, None
    with limit(allowed, probe.device):
        try:
            _ones(probe, allowed)
        except OutOfMemoryError as error:
            cause = error.cause
        probe.require(cause == "memory_limit", f"the refusal's cause is {cause}")
        _require_held(probe, before.requested_bytes, 0, "after the refusal")
        probe.require((_ones(probe, 1031).numpy() == 1).all(), "the device is unusable after it")


def _trace(probe: Probe) -> None:
    with trace(probe.device) as recorded:
        x = _ones(probe)
        both = [x, x + x]
        peak = stats(probe.device).live_bytes
        del x, both
    traced = recorded.peak_live_bytes
    probe.require(traced == peak, f"the trace's peak is {traced} bytes, and the pool's {peak}")


_PROMISES = {
    "the last reference releases": _release,
    "a graph is freed": _graph,
    "blocks are reused": _reuse,
    "the cache goes back to the driver": _cache,
    "a limit is kept": _limit,
    "a trace sees every byte": _trace,
}


def memory(probe: Probe) -> None:
    gc.collect()
    with heap.looking():  # which turns the collector off
        for name, check in _PROMISES.items():
            with probe.case(name):
                empty_cache(probe.device)
                check(probe)
