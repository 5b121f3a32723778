"""Train an image classifier: by default, a conv net on a sample of Fashion-MNIST."""

from __future__ import annotations

import argparse
import functools
import json
import math
import os
import time
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from pyneedle import backend, memory, nn, optim
from pyneedle.autograd import autocast, no_grad
from pyneedle.capture import capture
from pyneedle.cli import outputs, sanity
from pyneedle.cli.image_sets import load_image_sets
from pyneedle.cli.jobs import Alone, job_of_this_process
from pyneedle.cli.models import MODELS
from pyneedle.cli.options import size
from pyneedle.data import FASHION_MNIST_SAMPLE, DataLoader
from pyneedle.distributed import DataParallel, ShardedLoader
from pyneedle.runtime.generators import manual_seed
from pyneedle.serialization.nested import load_on_host
from pyneedle.tensor import Tensor

if TYPE_CHECKING:
    from rich.progress import Progress


_SAVED_OPTIONS = {
    "model": str,
    "data": str,
    "epochs": int,
    "batch_size": int,
    "lr": float,
    "seed": int,
    "precision": str,
}
_PRECISIONS = ("float32", "bfloat16")
# The data may have moved, and a run may be given more epochs.
_MAY_CHANGE = ("data", "epochs")


class _Given(argparse.Action):
    """Notes that the user gave the option, for a resumed run takes the others from its file."""

    def __call__(
        self, parser: object, namespace: argparse.Namespace, value: Any, option: object = None
    ) -> None:
        setattr(namespace, self.dest, value)
        namespace.given = {*namespace.given, self.dest}


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _rate(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")
    return float(text)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(given=set())
    add = functools.partial(parser.add_argument, action=_Given)
    add("--model", choices=MODELS, default="conv", help="default: %(default)s")
    add("--data", metavar="PATH", help="a folder of four IDX files or of CIFAR-10, or an .npz file")
    add("--device", help="cpu, gpu:1 and so on")
    add("--epochs", type=_positive, default=5, help="default: %(default)s")
    add("--batch-size", type=_positive, default=64, help="default: %(default)s")
    add("--lr", type=_rate, default=0.002, help="Adam's first rate; default: %(default)s")
    add("--seed", type=int, default=0, help="default: %(default)s")
    add(
        "--precision",
        choices=_PRECISIONS,
        default=_PRECISIONS[0],
        help="of activations and products; parameters stay float32; default: %(default)s",
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--memory-budget",
        type=size,
        metavar="SIZE",
        help="such as 200MB, for a step; parameters, Adam's state and the batch come on top",
    )
    mode.add_argument("--eager", action="store_true", help="do not capture the step")
    add("--save", metavar="FILE", help="write a checkpoint after every epoch")
    add(
        "--resume",
        metavar="FILE",
        nargs="?",
        help="go on from a checkpoint, with its options; without FILE, from --save's if it exists",
    )


def _adopt_saved_options(arguments: argparse.Namespace) -> None:
    path = arguments.resume
    saved = load_on_host(path)
    options, done = saved.get("options"), saved.get("epoch")
    if isinstance(options, dict):
        options.setdefault("precision", "float32")  # a file of version 0.2 has none
    if not (
        isinstance(options, dict)
        and isinstance(done, int)
        and all(isinstance(options.get(name), kind) for name, kind in _SAVED_OPTIONS.items())
        and options["model"] in MODELS
        and options["precision"] in _PRECISIONS
    ):
        raise ValueError(f"{path} is no checkpoint of `pyneedle train --save`")
    for name in _SAVED_OPTIONS:
        if name not in arguments.given:
            setattr(arguments, name, options[name])
        elif name not in _MAY_CHANGE and getattr(arguments, name) != options[name]:
            option = "--" + name.replace("_", "-")
            raise ValueError(
                f"{path} was trained with {option} {options[name]}, not {getattr(arguments, name)}"
            )
    if arguments.epochs < done:
        raise ValueError(f"{path} has had {done} epochs, more than --epochs {arguments.epochs}")


def _settle_options(arguments: argparse.Namespace, job: Alone) -> None:
    arguments.data = os.path.abspath(arguments.data) if arguments.data else ""
    if "resume" in arguments.given and arguments.resume is None:
        if arguments.save is None:
            raise ValueError("--resume needs a file, or --save")
        arguments.resume = arguments.save if os.path.exists(arguments.save) else None
    if arguments.resume is not None:
        _adopt_saved_options(arguments)
    files = arguments.save or "", arguments.data
    if all(map(os.path.isfile, files)) and os.path.samefile(*files):
        raise ValueError(f"--save would overwrite the data in {arguments.data}")
    if arguments.save is not None and job.leads:
        outputs.claim(arguments.save, outputs.CHECKPOINT)
    shared = {name: getattr(arguments, name) for name in _SAVED_OPTIONS if name != "data"}
    shared["resume"] = arguments.resume is not None
    job.require_same("options", [f"{name}={value}" for name, value in shared.items()])


def _progress_bar(is_shown: bool) -> Progress:
    from rich import progress
    from rich.console import Console

    return progress.Progress(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True, highlight=False, quiet=not is_shown),
        refresh_per_second=4,
    )


def _diverged(what: str, epoch: int, arguments: argparse.Namespace) -> ValueError:
    has_file = arguments.save is not None and os.path.exists(arguments.save)
    kept = f"; {arguments.save} is kept as it was" if has_file else ""
    return ValueError(
        f"{what} NaN or infinite in epoch {epoch}: lower --lr, or scale the pixels{kept}"
    )


def _own_items(loader: DataLoader, batch: Tensor) -> int:
    return loader.own_items if isinstance(loader, ShardedLoader) else len(batch)


def _fit(model: nn.Module, loader: DataLoader, arguments: argparse.Namespace, job: Alone) -> float:
    """Train with a cosine schedule. Returns images a second, not counting the first step."""
    epochs, done = arguments.epochs, 0
    optimizer, loss_fn = optim.Adam(model.parameters(), lr=arguments.lr), nn.SoftmaxLoss()
    schedule = optim.CosineAnnealingLR(optimizer, epochs * len(loader))
    parts: dict[str, Any] = {
        "model": model,
        "optimizer": optimizer,
        "schedule": schedule,
        "loader": loader,
    }
    options = {name: getattr(arguments, name) for name in _SAVED_OPTIONS}
    if arguments.resume is not None:
        done = job.load_checkpoint(arguments.resume, **parts)["epoch"]
        optimizer.lr = schedule.rate(schedule.steps)  # --epochs may have stretched the cosine
        job.say(f"Resuming {arguments.resume} after epoch {done} of {epochs}")
    if done == epochs and arguments.save is not None:
        job.save_checkpoint(arguments.save, **parts, epoch=done, options=options)

    weight = loader.weight if isinstance(loader, ShardedLoader) else None

    def update(x: Tensor, y: Tensor) -> Tensor:
        loss: Tensor = loss_fn(model(x), y)
        loss.backward(weight)
        optimizer.step()
        optimizer.reset_grad()
        return loss

    step = update if arguments.eager else capture(update, arguments.memory_budget, static=True)
    first_step, images, start = schedule.steps + 1, 0, time.perf_counter()
    with _progress_bar(job.leads) as bar:
        task = bar.add_task("compiling kernels", total=schedule.T_max, completed=schedule.steps)
        for epoch in range(done + 1, epochs + 1):
            total, seen = 0.0, 0
            for x, y in loader:
                loss = step(x, y)
                schedule.step()
                if not math.isfinite(value := loss.item()):
                    raise _diverged("the loss became", epoch, arguments)
                own = _own_items(loader, x)
                total += value * own
                seen += own
                images += own
                if schedule.steps == first_step < schedule.T_max:
                    images, start = 0, time.perf_counter()
                bar.update(task, advance=1, description=f"epoch {epoch}/{epochs}")
            if job.total(int(not sanity.has_finite_state(model))):
                raise _diverged("the weights became", epoch, arguments)
            if arguments.save is not None:
                job.save_checkpoint(arguments.save, **parts, epoch=epoch, options=options)
            bar.console.print(f"epoch {epoch}: loss {job.total(total) / job.total(seen):.4f}")
    return job.total(images) / (time.perf_counter() - start)


def _test(model: nn.Module, loader: DataLoader, classes: int, job: Alone) -> NDArray[np.int64]:
    """For each class: its images, its predictions, and those that are right."""
    if isinstance(model, DataParallel):
        model.broadcast_state()  # every rank tests the running statistics that a checkpoint holds
    model.eval()
    counts = np.zeros((3, classes), np.int64)
    with no_grad():
        for x, y in loader:
            if _own_items(loader, x):
                labels, predicted = y.numpy(), model(x).argmax(1).numpy()
                rows = labels, predicted, labels[labels == predicted]
                counts += [np.bincount(row, minlength=classes) for row in rows]
    return job.total(counts)


def _train_and_test(
    arguments: argparse.Namespace, device: backend.Device, job: Alone
) -> tuple[NDArray[np.int64], int, float]:
    """The test's counts, the number of steps, and the images a second."""
    train, test, classes = load_image_sets(arguments.data or str(FASHION_MNIST_SAMPLE))
    sizes = arguments.batch_size, len(train), job.size
    sanity.check_batch(*sizes)
    channels, height, width = train[0][0].shape
    where = f"{device.id} ({device.name})" + (f", as {job.size} ranks" if job.size > 1 else "")
    job.say(f"Training {arguments.model} on {len(train):,} images, on {where}")
    manual_seed(arguments.seed)
    model = job.share(MODELS[arguments.model](height, width, classes, device, channels))
    batches = job.loader(train, arguments.batch_size, True, device, sanity.drops_last(*sizes))
    with autocast(arguments.precision):
        speed = _fit(model, batches, arguments, job)
        counts = _test(model, job.loader(test, arguments.batch_size, device=device), classes, job)
    return counts, arguments.epochs * len(batches), speed


def run(arguments: argparse.Namespace) -> int:
    job = job_of_this_process()
    _settle_options(arguments, job)
    device = backend.device(arguments.device)
    memory.reset_peak(device)
    before = memory.stats(device).live_bytes
    counts, steps, speed = _train_and_test(arguments, device, job)
    accuracy = float(counts[2].sum() / counts[0].sum())
    after = memory.stats(device)
    result = {
        "device": device.id,
        "model": arguments.model,
        "epochs": arguments.epochs,
        "precision": arguments.precision,
        "test_accuracy": accuracy,
        "images_per_second": speed,
        "peak_live_bytes": after.peak_live_bytes,
        "peak_reserved_bytes": after.peak_reserved_bytes,
        "leaked_bytes": job.total(after.live_bytes - before),
        "ranks": job.size,
    }
    if not job.leads:
        return 0
    print(f"Test accuracy  {accuracy:.1%}")
    print(f"Speed          {speed:,.0f} images a second")
    live, reserved = map(memory.format_bytes, (after.peak_live_bytes, after.peak_reserved_bytes))
    print(f"Peak memory    {live} live, {reserved} reserved")
    print(f"Leaked         {result['leaked_bytes']} bytes")
    if arguments.json:
        print(json.dumps(result))
    sanity.check_better_than_chance(counts, steps)
    return 0
