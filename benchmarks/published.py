"""A published PyTorch model's training step. These functions run in a process of its own."""

from __future__ import annotations

import importlib
import os
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.cases import ACTIVATION_SHARE, WIDE_VOCABULARY, Values

MODELS = {
    "distilgpt2": "distilbert/distilgpt2",
    "MiniLM": "sentence-transformers/all-MiniLM-L6-v2",
    "resnet-50": "microsoft/resnet-50",
}
STEPS_IN_A_ROUND = 3

_model: Any
_batch: dict[str, Any]
_loss_of: Callable[..., Any]
_optimizer: Any
_resident_when_loaded: int
_is_one_graph = False


def resident_bytes(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s+(\d+)", status)[0]) << 10


def random_ids() -> NDArray[np.int64]:
    return np.random.default_rng(0).integers(WIDE_VOCABULARY, size=(4, 256))


def _load(name: str) -> None:
    global _model, _batch
    import torch

    transformers = importlib.import_module("transformers")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    if name == "distilgpt2":
        _model = transformers.AutoModelForCausalLM.from_pretrained(MODELS[name])
        if _is_one_graph:
            _model.loss_type = "ForCausalLM"  # or a warning about it breaks the graph
        ids = torch.from_numpy(random_ids())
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


def step() -> float:
    begin = time.perf_counter()
    loss = _loss_of(_batch)
    loss.backward()
    _optimizer.step()
    _optimizer.zero_grad()
    loss.item()
    return time.perf_counter() - begin


def keep_graph_whole() -> None:
    """For the models that are loaded from now on. No budget spans a graph break."""
    global _is_one_graph
    _is_one_graph = True


def _chunked_loss(batch: dict[str, Any]) -> Any:
    """GPT-2's, as a user would write it by hand."""
    import torch

    features = _model.transformer(batch["input_ids"], use_cache=False).last_hidden_state
    labels = torch.nn.functional.pad(batch["labels"][:, 1:], (0, 1), value=-100)
    return torch.nn.functional.linear_cross_entropy(
        features.flatten(0, 1),
        _model.lm_head.weight,
        labels.flatten(),
        options=torch.nn.LinearCrossEntropyOptions(),
    )


def _loss_for(way: str, budget: str | None) -> Callable[..., Any]:
    import torch

    def loss_of(batch: dict[str, Any]) -> Any:
        return _model(**batch).loss

    if way == "chunked":
        _model.gradient_checkpointing_enable()
        return _chunked_loss
    if way == "partitioned":
        config: Any = importlib.import_module("torch._functorch.config")
        config.activation_memory_budget, way = ACTIVATION_SHARE, "inductor"
    options: dict[str, Any] = {"strict": True, "memory_budget": budget}
    if way == "eager":
        return loss_of
    return torch.compile(loss_of, backend=way, options=options if way == "pyneedle" else None)


def start(name: str, way: str, caches: str | None, budget: str | None = None) -> float:
    """Returns the seconds of the first step, with all that compiling takes."""
    global _loss_of, _optimizer, _resident_when_loaded
    if caches is not None:
        os.environ.update(TORCHINDUCTOR_CACHE_DIR=f"{caches}/inductor", PYNEEDLE_CACHE_DIR=caches)
    import torch

    _load(name)
    _optimizer = torch.optim.AdamW(_model.parameters(), lr=1e-5, fused=True)
    Path("/proc/self/clear_refs").write_text("5")  # forgets the earlier peak
    _resident_when_loaded = resident_bytes("VmRSS")
    begin = time.perf_counter()
    _loss_of = _loss_for(way, budget)
    step()
    return time.perf_counter() - begin


def seconds() -> float:
    return statistics.median(step() for _ in range(STEPS_IN_A_ROUND))


def memory() -> tuple[int, int]:
    """The rise of the peak of resident bytes over the loaded model, and that peak."""
    return resident_bytes("VmHWM") - _resident_when_loaded, resident_bytes("VmHWM")


def evidence(name: str) -> list[Values]:
    """The published weights' loss and gradient norms, without dropout, whose masks would differ."""
    _load(name)
    _model.eval()
    loss = _loss_of(_batch)
    loss.backward()
    norms = [each.grad.double().norm().item() for each in _model.parameters()]
    return [np.array([loss.item()]), np.array(norms)]
