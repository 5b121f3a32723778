"""Published PyTorch models under `torch.compile`: our back end, beside eager mode and Inductor."""

from __future__ import annotations

import argparse
import contextlib
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from benchmarks import published
from benchmarks.published import MODELS
from benchmarks.sides import ask, compare, milliseconds, print_heading, print_row, ratio

WAYS = "pyneedle", "eager", "inductor"


def _measure(name: str, ways: list[str], rounds: int, is_cold: bool) -> list[list[str]]:
    """A row for each of the two tables."""
    spawn = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        caches = stack.enter_context(tempfile.TemporaryDirectory()) if is_cold else None
        sides = {way: stack.enter_context(ProcessPoolExecutor(1, spawn)) for way in ways}
        first = {way: ask(side, published.start, name, way, caches) for way, side in sides.items()}
        times: dict[str, list[float]] = {way: [] for way in WAYS}
        for side in sides.values():
            ask(side, published.step)
        for _ in range(rounds):
            for way, side in sides.items():
                times[way].append(ask(side, published.seconds))
        memory = {way: ask(side, published.memory)[0] for way, side in sides.items()}
        ours, theirs = (ask(sides[way], published.evidence, name) for way in WAYS[:2])
        for got, expected in zip(ours, theirs, strict=True):
            compare(got, expected, 1e-3)
    speed = [milliseconds(times[way]) for way in WAYS]
    speed += [ratio(times[way], times["pyneedle"]) for way in WAYS[1:]]
    starts = [f"{first[way]:.1f}" if way in first else "-" for way in WAYS]
    starts += [f"{memory[way] / 1e6:.0f}" if way in memory else "-" for way in WAYS]
    return [[name, *speed], [name, *starts]]


def _taking_turns(calls: int = 200) -> list[float]:
    """A small MLP's seconds: its passes alone, its optimiser alone, and the two in turn."""
    import torch

    layers = [torch.nn.Linear(a, b) for a, b in ((784, 512), (512, 512), (512, 10))]
    model = torch.nn.Sequential(layers[0], torch.nn.ReLU(), layers[1], torch.nn.ReLU(), layers[2])
    x, labels = torch.randn(128, 784), torch.randint(10, (128,))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-6, fused=True)

    @torch.compile(backend="pyneedle")
    def loss_of() -> Any:
        return torch.nn.functional.cross_entropy(model(x), labels)

    def passes() -> None:
        optimizer.zero_grad()
        loss_of().backward()

    def timed(*parts: Callable[[], object]) -> float:
        begin = time.perf_counter()
        for part in parts * calls:
            part()
        return (time.perf_counter() - begin) / calls

    timed(passes, optimizer.step)
    return [timed(passes), timed(optimizer.step), timed(passes, optimizer.step)]


def _thread_pools(rounds: int) -> None:
    """If the two pools of threads fought, taking turns would cost more than the sum."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as side:
        ours, theirs, both = zip(*(ask(side, _taking_turns) for _ in range(rounds)), strict=True)
    print_heading("Our passes, ms", "PyTorch's optimiser", "In turn", "Over their sum")
    sums = [a + b for a, b in zip(ours, theirs, strict=True)]
    print_row(*map(milliseconds, (ours, theirs, both)), ratio(both, sums))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compiled", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only the models that match")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--warm", action="store_true", help="keep both compilers' caches")
    parser.add_argument("--no-inductor", action="store_true")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not (names := [name for name in MODELS if arguments.pattern in name]):
        parser.error(f"the models are {', '.join(MODELS)}")
    ways = list(WAYS[:2] if arguments.no_inductor else WAYS)
    print_heading("Model", "pyneedle, ms", "Eager", "Inductor", "Against eager", "Against Inductor")
    starts = []
    for name in names:
        try:
            speed, start = _measure(name, ways, arguments.rounds, not arguments.warm)
        except ValueError as error:
            sys.exit(f"{name}: {error}")
        print_row(*speed)
        starts.append(start)
    first, memory = "First step: pyneedle, s", "Rise of peak RSS: pyneedle, MB"
    print_heading("Model", first, "Eager", "Inductor", memory, "Eager", "Inductor")
    for row in starts:
        print_row(*row)
    _thread_pools(arguments.rounds)


if __name__ == "__main__":
    main()
