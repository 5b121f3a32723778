"""Train a classifier on IDX images: by default, a conv net on a sample of Fashion-MNIST."""

from __future__ import annotations

import argparse
import json
import math
import time
from typing import TYPE_CHECKING

import numpy as np

from pyneedle import backend, memory, nn, optim
from pyneedle.autograd import no_grad
from pyneedle.cli.models import MODELS
from pyneedle.data import FASHION_MNIST_SAMPLE, DataLoader, IDXDataset
from pyneedle.random import manual_seed

if TYPE_CHECKING:
    from rich.progress import Progress


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", choices=MODELS, default="conv", help="default: %(default)s")
    add("--data", metavar="DIR", default=FASHION_MNIST_SAMPLE, help="a folder of four IDX files")
    add("--device", help="cpu, gpu:1 and so on")
    add("--epochs", type=_positive, default=5, help="default: %(default)s")
    add("--batch-size", type=_positive, default=64, help="default: %(default)s")
    add("--lr", type=float, default=0.002, help="Adam's first rate; default: %(default)s")
    add("--seed", type=int, default=0, help="default: %(default)s")


def _load(folder: str) -> tuple[IDXDataset, IDXDataset, int]:
    """The training set, the test set and the number of classes."""
    train, test = (IDXDataset.from_folder(folder, is_train) for is_train in (True, False))
    if not len(train) or not len(test) or train.images.shape[1:] != test.images.shape[1:]:
        raise ValueError(
            f"{folder} must have training and test images of one size, but has shapes "
            f"{train.images.shape} and {test.images.shape}"
        )
    labels = np.concatenate([train.labels, test.labels])
    bad = labels[(labels < 0) | (labels >= 2**16) | (labels != np.floor(labels))]
    if bad.size:
        raise ValueError(f"{folder} has the label {bad[0]}; labels must be 0, 1, ... below 65536")
    return train, test, int(labels.max()) + 1


def _progress_bar() -> Progress:
    from rich import progress
    from rich.console import Console

    return progress.Progress(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True, highlight=False),
        refresh_per_second=4,
    )


def _fit(model: nn.Module, loader: DataLoader, epochs: int, lr: float) -> float:
    """Train with a cosine schedule. Returns images a second, not counting the first step."""
    optimizer, loss_fn = optim.Adam(model.parameters(), lr=lr), nn.SoftmaxLoss()
    steps, step, images, start = epochs * len(loader), 0, 0, time.perf_counter()
    with _progress_bar() as bar:
        task = bar.add_task("compiling kernels", total=steps)
        for epoch in range(1, epochs + 1):
            total = 0.0
            for x, y in loader:
                optimizer.lr = lr * (1 + math.cos(math.pi * step / steps)) / 2
                loss = loss_fn(model(x), y)
                loss.backward()
                optimizer.step()
                optimizer.reset_grad()
                total += loss.item() * x.shape[0]
                step, images = step + 1, images + x.shape[0]
                if step == 1 and steps > 1:
                    images, start = 0, time.perf_counter()
                bar.update(task, advance=1, description=f"epoch {epoch}/{epochs}")
            bar.console.print(f"epoch {epoch}: loss {total / len(loader.dataset):.4f}")
    return images / (time.perf_counter() - start)


def _accuracy(model: nn.Module, loader: DataLoader) -> float:
    model.eval()
    with no_grad():
        right = sum(int((model(x).argmax(1).numpy() == y.numpy()).sum()) for x, y in loader)
    return right / len(loader.dataset)


def _train_and_test(arguments: argparse.Namespace, device: backend.Device) -> tuple[float, float]:
    train, test, classes = _load(arguments.data)
    _, height, width = train.images.shape
    print(f"Training {arguments.model} on {len(train):,} images, on {device.id} ({device.name})")
    manual_seed(arguments.seed)
    model = MODELS[arguments.model](height, width, classes, device)
    batches = DataLoader(train, arguments.batch_size, shuffle=True, device=device)
    speed = _fit(model, batches, arguments.epochs, arguments.lr)
    return _accuracy(model, DataLoader(test, arguments.batch_size, device=device)), speed


def run(arguments: argparse.Namespace) -> int:
    device = backend.device(arguments.device)
    memory.reset_peak(device)
    before = memory.stats(device).live_bytes
    accuracy, speed = _train_and_test(arguments, device)
    after = memory.stats(device)
    result = {
        "device": device.id,
        "model": arguments.model,
        "epochs": arguments.epochs,
        "test_accuracy": accuracy,
        "images_per_second": speed,
        "peak_live_bytes": after.peak_live_bytes,
        "peak_reserved_bytes": after.peak_reserved_bytes,
        "leaked_bytes": after.live_bytes - before,
    }
    print(f"Test accuracy  {accuracy:.1%}")
    print(f"Speed          {speed:,.0f} images a second")
    live, reserved = map(memory.format_bytes, (after.peak_live_bytes, after.peak_reserved_bytes))
    print(f"Peak memory    {live} live, {reserved} reserved")
    print(f"Leaked         {result['leaked_bytes']} bytes")
    if arguments.json:
        print(json.dumps(result))
    return 0
