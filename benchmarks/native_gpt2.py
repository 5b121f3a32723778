"""distilgpt2's training step in pyneedle alone. These functions run in a process of its own."""

from __future__ import annotations

import importlib
import os
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks import published
from benchmarks.cases import Values

_model: Any
_update: Callable[[NDArray[np.int64]], float]
_resident_when_loaded: int


def _load() -> Any:
    importlib.import_module("huggingface_hub.utils").disable_progress_bars()
    return importlib.import_module("examples.gpt2").load(published.MODELS["distilgpt2"])


def _loss_on(model: Any, ids: Any) -> Any:
    import pyneedle as ndl

    logits = model(ids)[:, :-1]
    return ndl.cross_entropy(logits.reshape(-1, logits.shape[-1]), ids[:, 1:].reshape(-1))


def start(state: str, caches: str | None, budget: str | None, lr: float = 1e-5) -> None:
    global _model, _update, _resident_when_loaded
    if caches is not None:
        os.environ["PYNEEDLE_CACHE_DIR"] = caches
    import pyneedle as ndl

    ndl.manual_seed(0)
    _model = _load()
    _resident_when_loaded = published.resident_bytes("VmRSS")
    optimizer = ndl.optim.AdamW(_model.parameters(), lr=lr, state_dtype=state)

    def update(ids: ndl.Tensor) -> Any:
        loss = _loss_on(_model, ids)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    captured = ndl.capture(update, budget)
    _update = lambda ids: float(captured(ndl.asarray(ids)))  # noqa: E731


def step() -> float:
    ids, begin = published.random_ids(), time.perf_counter()
    _update(ids)
    return time.perf_counter() - begin


def seconds() -> float:
    return statistics.median(step() for _ in range(published.STEPS_IN_A_ROUND))


def memory() -> tuple[int, int]:
    peak = published.resident_bytes("VmHWM")
    return peak - _resident_when_loaded, peak


def losses_on(batches: NDArray[np.int64]) -> list[float]:
    return [_update(ids) for ids in batches]


def evidence(budget: str | None) -> list[Values]:
    """As `published.evidence`. The gradients are results here, so they add to the budget."""
    import pyneedle as ndl
    from pyneedle.memory.sizes import as_bytes

    model = _load().eval()
    weights = model.parameters()

    def gradients(ids: ndl.Tensor) -> Any:
        loss = _loss_on(model, ids)
        return loss, ndl.autograd.grad(loss, weights)

    room = None if budget is None else as_bytes(budget, "") + sum(4 * w.size for w in weights)
    loss, found = ndl.capture(gradients, room)(ndl.asarray(published.random_ids()))
    norms = [np.linalg.norm(each.numpy().astype(np.float64)) for each in found]
    return [np.array([loss.item()]), np.array(norms)]
