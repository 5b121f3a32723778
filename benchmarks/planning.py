"""What planning costs: for a very long step, and for batches of ever new shapes."""

from __future__ import annotations

import argparse
import random
import sys
import time
from collections.abc import Callable

import pyneedle as ndl
from benchmarks.cases import VOCABULARY
from benchmarks.sides import milliseconds, print_heading, print_row
from benchmarks.workloads import WORKLOADS
from pyneedle import nn

UNROLLED_STEPS, MOST_SECONDS = 1000, 3
# The batch, and the shortest and longest sequence.
RAGGED = ("transformer", 16, 16, 128), ("transformer", 4, 8, 64), ("lstm", 32, 5, 50)
RAGGED_BATCHES = 100


def _timed(work: Callable[..., object], *arguments: object) -> float:
    begin = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - begin


def unrolled_lstm() -> float:
    """The seconds to record and plan it within half of its memory."""
    cell, x = nn.LSTMCell(64, 128), ndl.randn(UNROLLED_STEPS, 32, 64)
    optimizer = ndl.optim.Adam(cell.parameters())

    def update() -> None:
        state, loss = None, ndl.zeros(())
        for inputs in x:
            state = cell(inputs, state)
            loss = loss + (state[0] * state[0]).mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    free = ndl.capture(update).prepare()
    seconds = _timed(ndl.capture(update, free.step_bytes // 2).prepare)
    print_heading("Step", "Launches recorded", "Planning half its memory, s")
    print_row(f"LSTMCell x {UNROLLED_STEPS}", str(free.recorded_launches), f"{seconds:.2f}")
    return seconds


def ragged(name: str, batch: int, shortest: int, longest: int) -> None:
    """Eager and captured steps take turns on each batch, for two epochs."""
    model, lengths = WORKLOADS[name](), random.Random(0)
    optimizer = ndl.optim.Adam(model.parameters())

    def update(ids: ndl.Tensor) -> ndl.Tensor:
        loss = ndl.cross_entropy(model(ids), ids.reshape(-1))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    def draw() -> ndl.Tensor:
        length = lengths.randint(shortest, longest)
        return ndl.randint(0, VOCABULARY, (length, batch) if name == "lstm" else (batch, length))

    batches = [draw() for _ in range(RAGGED_BATCHES)]
    for ids in sorted(batches, key=lambda ids: ids.size)[:: RAGGED_BATCHES // 10]:
        update(ids).item(), ndl.capture(update)(ids).item()  # compiles the kernels
    ways, cells = (update, ndl.capture(update)), []
    for _ in range(2):
        times = [[_timed(lambda f, x: f(x).item(), way, ids) for way in ways] for ids in batches]
        eager, captured = map(sum, zip(*times, strict=True))
        cells += [milliseconds([eager / len(batches)]), f"{captured / eager:.3f}x"]
    print_row(f"{name}, {batch} x {shortest}-{longest}", *cells)


def main() -> None:
    argparse.ArgumentParser(prog="python -m benchmarks.planning", description=__doc__).parse_args()
    seconds = unrolled_lstm()
    print_heading("Ragged batches", "Eager, ms", "Captured over eager", "Second epoch, ms", "Then")
    for case in RAGGED:
        ragged(*case)
    sys.exit(f"planning took over {MOST_SECONDS} s" if seconds > MOST_SECONDS else None)


if __name__ == "__main__":
    main()
