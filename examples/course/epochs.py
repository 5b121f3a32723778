"""The pass over a dataset that the course's applications share."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable

import numpy as np

import needle as ndl
from needle import Tensor, nn, optim

Loss = Callable[[Tensor, Tensor], Tensor]
Scores = tuple[float, float]


def reseed() -> None:
    """The course's expected values assume this seed at the start of every pass."""
    np.random.seed(4)


def run_epoch(
    model: nn.Module,
    predictions: Iterable[tuple[Tensor, Tensor]],
    loss_fn: Loss,
    opt: optim.Optimizer | None,
    clip: float | None = None,
) -> Scores:
    """Train if there is an optimiser, else evaluate. Returns the accuracy and the mean loss.

    `predictions` must be lazy: it runs the model, and yields each batch's logits and labels.
    """
    reseed()
    model.train(opt is not None)
    seen, right, total_loss = 0, 0, 0.0
    with ndl.no_grad() if opt is None else contextlib.nullcontext():
        for logits, labels in predictions:
            loss = loss_fn(logits, labels.to(logits.device))
            if opt is not None:
                opt.reset_grad()
                loss.backward()
                if clip is not None:
                    opt.clip_grad_norm(clip)
                opt.step()
            seen += labels.size
            right += int((logits.argmax(1).numpy() == labels.numpy()).sum())
            total_loss += loss.item() * labels.size
            # Else this batch's graph would live through the next forward pass.
            del logits, loss
    if seen == 0:
        raise ValueError("the data holds no batch")
    return right / seen, total_loss / seen


def check_epochs(count: int) -> int:
    if count < 1:
        raise ValueError(f"training needs at least 1 epoch, not {count}")
    return count
