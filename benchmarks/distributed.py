"""The communication's share of a step. Run it under `mpiexec -n 2 -bind-to core`.

Captured steps that average and steps under `no_sync` take turns in the same processes.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import statistics
import time
from collections.abc import Callable

import numpy as np

import pyneedle as ndl
from benchmarks.cases import STATIC
from benchmarks.workloads import WORKLOADS, Training
from pyneedle import distributed
from pyneedle.autograd import engine
from pyneedle.distributed import world
from pyneedle.distributed.parallel import BUCKET_BYTES

SECONDS_PER_TURN = 0.2
LEAST_TURNS = 3


def _seconds_each(work: Callable[[], object], count: int) -> float:
    """On the slowest rank."""
    distributed.barrier()
    start = time.perf_counter()
    for _ in range(count):
        work()
    return max(distributed.gather(time.perf_counter() - start)) / count


def _say(text: str) -> None:
    if distributed.rank() == 0:
        print(text, flush=True)


def measure_link() -> None:
    def median(work: Callable[[], object]) -> float:
        return statistics.median(_seconds_each(work, 20) for _ in range(9))

    values = np.zeros(BUCKET_BYTES // 4, np.float32)
    whole = median(functools.partial(world.current().add_up, "being timed", values))
    _say(f"{distributed.size()} ranks on {ndl.default_device().name}")
    _say(f"A handshake: {median(distributed.barrier) * 1e6:.0f} us")
    _say(f"Adding up 4 MiB: {whole * 1e3:.2f} ms, or {values.nbytes / whole / 1e9:.1f} GB/s\n")


def _averaging_alone(model: distributed.DataParallel) -> float:
    """Packing, exchanging and unpacking, with no wait for a slower rank."""
    gradients: dict[ndl.Tensor, ndl.Tensor] = {p: ndl.zeros_like(p) for p in model.parameters()}
    (hook,) = engine.gradient_hooks
    replay = ndl.capture(lambda: hook(dict(gradients), False, False))

    def average() -> None:
        replay()
        ndl.default_device().synchronize()

    return statistics.median(_seconds_each(average, 5) for _ in range(15))


def measure_step(name: str, seconds: float, bucket_bytes: int) -> None:
    training = Training(name)
    model = distributed.DataParallel(training.model, bucket_bytes)
    step = training.runner(STATIC)

    def turn(is_local: bool, count: int) -> float:
        with model.no_sync() if is_local else contextlib.nullcontext():
            return _seconds_each(step, count)

    _, _, warm = (turn(is_local, 1) for is_local in (True, False, False))
    count = max(round(SECONDS_PER_TURN / warm), 1)
    turns = max(round(seconds / (2 * count * warm)), LEAST_TURNS)
    pairs = [(turn(True, count), turn(False, count)) for _ in range(turns)]
    local, whole = (statistics.median(column) for column in zip(*pairs, strict=True))
    low, share, high = statistics.quantiles([1 - a / b for a, b in pairs], method="inclusive")
    alone = _averaging_alone(model)
    size = sum(p.size * p.dtype.itemsize for p in model.parameters())
    _say(
        f"| {name} | {size / 1e6:.1f} MB | {alone * 1e3:.1f} ms | {local * 1e3:.1f} ms "
        f"| {whole * 1e3:.1f} ms | {share:.1%} | {low:.1%} to {high:.1%} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"default: {', '.join(WORKLOADS)}")
    parser.add_argument("--seconds", type=float, default=30, help="for each workload")
    parser.add_argument("--bucket-bytes", type=int, default=BUCKET_BYTES)
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload {unknown.pop()!r}")
    if distributed.size() == 1:
        parser.error("one rank communicates nothing: run this under mpiexec -n 2")
    measure_link()
    _say("| Model | Gradients | Averaging alone | Local step | Averaged step | Share | Quartiles |")
    _say("|---|---|---|---|---|---|---|")
    for name in arguments.workloads or WORKLOADS:
        measure_step(name, arguments.seconds, arguments.bucket_bytes)


if __name__ == "__main__":
    main()
