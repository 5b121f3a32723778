"""The memory of fine-tuning distilgpt2: through `torch.compile`, natively, and in PyTorch alone."""

from __future__ import annotations

import argparse
import contextlib
import importlib
import multiprocessing
import statistics
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks import native_gpt2, published
from benchmarks.cases import Values
from benchmarks.sides import ask, compare, milliseconds, print_heading, print_row, ratio

MODEL = "distilgpt2"
COMPILED_BUDGET, NATIVE_BUDGET = "372MB", "400MB"
RISE_GOAL, PEAK_GOAL, MOST_SLOW_DOWN, MOST_LOSS_GAP = 0.55, 0.4, 1.25, 0.02
LAST_STEPS = 10
TEXTS = Path(__file__).parents[1] / "docs"


@dataclass
class Run:
    title: str
    way: str
    """One of `published`'s, or natively the dtype of the optimiser's state."""
    budget: str | None = None
    times: list[float] = field(default_factory=list)
    rise: int = 0
    peak: int = 0
    evidence: list[Values] = field(default_factory=list)

    @property
    def is_native(self) -> bool:
        return self.way in ("float32", "int8")


def _process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _measure(runs: list[Run], rounds: int, is_cold: bool) -> None:
    """They take turns, each in its own process. The later ones are timed against the first."""
    with contextlib.ExitStack() as stack:
        sides = [(run, stack.enter_context(_process())) for run in runs]
        for run, side in sides:
            caches = stack.enter_context(tempfile.TemporaryDirectory()) if is_cold else None
            if run.is_native:
                ask(side, native_gpt2.start, run.way, caches, run.budget)
                ask(side, native_gpt2.step)
            else:
                ask(side, published.keep_graph_whole)
                ask(side, published.start, MODEL, run.way, caches, run.budget)
        for _ in range(rounds):
            for run, side in sides:
                run.times.append(ask(side, (native_gpt2 if run.is_native else published).seconds))
        for run, side in sides:
            run.rise, run.peak = ask(side, (native_gpt2 if run.is_native else published).memory)
            if run.is_native:
                run.evidence = ask(side, native_gpt2.evidence, run.budget)
            elif run.way != "partitioned":  # which would compile again
                run.evidence = ask(side, published.evidence, MODEL)


def _report(runs: list[Run], eager: Run) -> None:
    for run in runs:
        for got, expected in zip(run.evidence, eager.evidence, strict=False):
            compare(got, expected, 1e-3)
        print_row(
            run.title + (f", within {run.budget}" if run.budget else ""),
            *(f"{run.rise / 1e6:.0f}", f"{run.rise / eager.rise:.2f}x"),
            *(f"{run.peak / 1e6:.0f}", f"{run.peak / eager.peak:.2f}x"),
            milliseconds(run.times),
            "-" if run is runs[0] else ratio(run.times, runs[0].times),
        )


def _misses(plain: Run, small: Run, share: float, goal: float) -> Iterator[str]:
    if share > goal:
        yield f"{small.title}: {share:.3f}x of eager PyTorch's memory, above {goal}x"
    slow_down = statistics.median(a / b for a, b in zip(small.times, plain.times, strict=True))
    if slow_down > MOST_SLOW_DOWN:
        yield f"{small.title}: {slow_down:.2f}x the time, above {MOST_SLOW_DOWN}x"


def _windows(steps: int) -> NDArray[np.int64]:
    """Of this project's own manual, which the model has never seen."""
    text = "".join(path.read_text("utf-8") for path in sorted(TEXTS.glob("*.md")))
    transformers = importlib.import_module("transformers")
    tokenizer = transformers.AutoTokenizer.from_pretrained(published.MODELS[MODEL])
    ids = np.array(tokenizer.encode(text, verbose=False), np.int64)
    batch, length = published.random_ids().shape
    starts = np.random.default_rng(0).integers(len(ids) - length, size=(steps, batch, 1))
    return np.asarray(ids[starts + np.arange(length)])


def _compare_states(steps: int) -> Iterator[str]:
    """Both see the same windows, and draw the same masks."""
    batches, last = _windows(steps), {}
    print_heading("State", "First loss", f"Mean of the last {LAST_STEPS} of {steps} steps")
    for state in "float32", "int8":
        with _process() as side:
            ask(side, native_gpt2.start, state, None, NATIVE_BUDGET, 1e-4)
            losses = ask(side, native_gpt2.losses_on, batches)
        last[state] = statistics.mean(losses[-LAST_STEPS:])
        print_row(state, f"{losses[0]:.4f}", f"{last[state]:.4f}")
    if not (gap := abs(last["int8"] / last["float32"] - 1)) <= MOST_LOSS_GAP:
        yield f"8-bit state's loss is {gap:.1%} from float32's, above {MOST_LOSS_GAP:.0%}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.finetune", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=100, help="with each state; 0 for none")
    parser.add_argument("--warm", action="store_true", help="keep both compilers' caches")
    parser.add_argument("--no-inductor", action="store_true")
    arguments = parser.parse_args()
    if arguments.rounds < 1 or arguments.steps < 0:
        parser.error("--rounds must be at least 1, and --steps at least 0")
    theirs = [
        eager := Run("PyTorch eager", "eager"),
        Run("PyTorch checkpointed, linear_cross_entropy", "chunked"),
        Run("Inductor, activation_memory_budget", "partitioned"),
    ][: 2 if arguments.no_inductor else 3]
    compiled = [Run("Our back end", "pyneedle", budget) for budget in (None, COMPILED_BUDGET)]
    native = [Run("Native, 8-bit state", "int8", budget) for budget in (None, NATIVE_BUDGET)]
    print_heading(
        *("Way", "Rise of peak RSS, MB", "Of eager's", "Peak RSS, MB", "Of eager's"),
        *("ms", "Slow-down"),
    )
    for runs in theirs, compiled, native:
        _measure(runs, arguments.rounds, not arguments.warm)
        _report(runs, eager)
    misses = [
        *_misses(compiled[0], compiled[1], compiled[1].rise / eager.rise, RISE_GOAL),
        *_misses(native[0], native[1], native[1].peak / eager.peak, PEAK_GOAL),
        *(_compare_states(arguments.steps) if arguments.steps else ()),
    ]
    sys.exit("\n".join(f"FAILED: {miss}" for miss in misses) or None)


if __name__ == "__main__":
    main()
