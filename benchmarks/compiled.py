"""Published PyTorch models under `torch.compile`: our back end, beside eager mode and Inductor."""

from __future__ import annotations

import argparse
import contextlib
import importlib
import multiprocessing
import os
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.cases import Values
from benchmarks.sides import ask, compare, milliseconds, print_heading, print_row, ratio

MODELS = {
    "distilgpt2": "distilbert/distilgpt2",
    "MiniLM": "sentence-transformers/all-MiniLM-L6-v2",
    "resnet-50": "microsoft/resnet-50",
}
WAYS = "pyneedle", "eager", "inductor"
STEPS_IN_A_ROUND = 3

_model: Any
_batch: dict[str, Any]
_loss_of: Callable[..., Any]
_optimizer: Any
_resident_when_loaded: int


def _resident_bytes(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s+(\d+)", status)[0]) << 10


def _load(name: str) -> None:
    global _model, _batch
    import torch

    transformers = importlib.import_module("transformers")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    if name == "distilgpt2":
        _model = transformers.AutoModelForCausalLM.from_pretrained(MODELS[name])
        ids = torch.randint(_model.config.vocab_size, (4, 256))
        _batch = {"input_ids": ids, "labels": ids}
    elif name == "MiniLM":
        _model = transformers.AutoModelForSequenceClassification.from_pretrained(MODELS[name])
        mask = (torch.arange(128) < torch.randint(64, 129, (16, 1))).long()
        ids = torch.randint(1000, _model.config.vocab_size, (16, 128)) * mask
        _batch = {"input_ids": ids, "attention_mask": mask, "labels": torch.randint(2, (16,))}
    else:
        _model = transformers.AutoModelForImageClassification.from_pretrained(MODELS[name])
        _model.to(memory_format=torch.channels_last)
        images = torch.randn(8, 3, 224, 224).contiguous(memory_format=torch.channels_last)
        _batch = {"pixel_values": images, "labels": torch.randint(1000, (8,))}
    for parameter in _model.parameters():  # or the weights stay in their file's pages
        parameter.data = parameter.data.clone()
    _model.train()


def _step() -> float:
    begin = time.perf_counter()
    loss = _loss_of(_batch)
    loss.backward()
    _optimizer.step()
    _optimizer.zero_grad()
    loss.item()
    return time.perf_counter() - begin


def _start(name: str, way: str, caches: str | None) -> float:
    """Returns the seconds of the first step, with all that compiling takes."""
    global _loss_of, _optimizer, _resident_when_loaded
    if caches is not None:
        os.environ.update(TORCHINDUCTOR_CACHE_DIR=f"{caches}/inductor", PYNEEDLE_CACHE_DIR=caches)
    import torch

    _load(name)
    _optimizer = torch.optim.AdamW(_model.parameters(), lr=1e-5, fused=True)
    Path("/proc/self/clear_refs").write_text("5")  # forgets the earlier peak
    _resident_when_loaded = _resident_bytes("VmRSS")
    begin = time.perf_counter()

    def loss_of(batch: dict[str, Any]) -> Any:
        return _model(**batch).loss

    options: dict[str, Any] | None = {"strict": True} if way == "pyneedle" else None
    _loss_of = loss_of if way == "eager" else torch.compile(loss_of, backend=way, options=options)
    _step()
    return time.perf_counter() - begin


def _seconds() -> float:
    return statistics.median(_step() for _ in range(STEPS_IN_A_ROUND))


def _memory() -> int:
    return _resident_bytes("VmHWM") - _resident_when_loaded


def _evidence(name: str) -> list[Values]:
    """The published weights' loss and gradient norms, without dropout, whose masks would differ."""
    _load(name)
    _model.eval()
    loss = _loss_of(_batch)
    loss.backward()
    norms = [each.grad.double().norm().item() for each in _model.parameters()]
    return [np.array([loss.item()]), np.array(norms)]


def _measure(name: str, ways: list[str], rounds: int, is_cold: bool) -> list[list[str]]:
    """A row for each of the two tables."""
    spawn = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        caches = stack.enter_context(tempfile.TemporaryDirectory()) if is_cold else None
        sides = {way: stack.enter_context(ProcessPoolExecutor(1, spawn)) for way in ways}
        first = {way: ask(side, _start, name, way, caches) for way, side in sides.items()}
        times: dict[str, list[float]] = {way: [] for way in WAYS}
        for side in sides.values():
            ask(side, _step)
        for _ in range(rounds):
            for way, side in sides.items():
                times[way].append(ask(side, _seconds))
        memory = {way: ask(side, _memory) for way, side in sides.items()}
        ours, theirs = (ask(sides[way], _evidence, name) for way in WAYS[:2])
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
