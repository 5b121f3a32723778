"""Whole training steps on random data, for models written from ordinary layers."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import pyneedle as ndl
from benchmarks.cases import (
    EAGER,
    SMALLEST,
    STATIC,
    STEPS,
    VOCABULARY,
    WIDE_VOCABULARY,
    WITHOUT_AUTOCAST,
    Way,
    Weights,
)
from benchmarks.shared_models import Toolkit, models_for
from pyneedle import nn
from pyneedle.capture import CapturedStep


def _mlp() -> nn.Module:
    def block() -> nn.Module:
        inner = nn.Linear(100, 50), nn.BatchNorm1d(50), nn.ReLU(), nn.Dropout(0.1)
        body = nn.Sequential(*inner, nn.Linear(50, 100), nn.BatchNorm1d(100))
        return nn.Sequential(nn.Residual(body), nn.ReLU())

    blocks = [block() for _ in range(3)]
    return nn.Sequential(nn.Linear(784, 100), nn.ReLU(), *blocks, nn.Linear(100, 10))


def _conv_norm(channels: int, filters: int, size: int, stride: int) -> list[nn.Module]:
    return [nn.Conv(channels, filters, size, stride, bias=False), nn.BatchNorm2d(filters)]


def _unit(channels: int, filters: int, size: int, stride: int) -> nn.Module:
    return nn.Sequential(*_conv_norm(channels, filters, size, stride), nn.ReLU())


def _resnet9() -> nn.Module:
    def skip(width: int) -> nn.Module:
        return nn.Residual(nn.Sequential(_unit(width, width, 3, 1), _unit(width, width, 3, 1)))

    first = _unit(3, 16, 7, 4), _unit(16, 32, 3, 2), skip(32)
    second = _unit(32, 64, 3, 2), _unit(64, 128, 3, 2), skip(128)
    head = nn.Flatten(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 10)
    return nn.Sequential(*first, *second, *head)


class BasicBlock(nn.Module):
    def __init__(self, channels: int, filters: int) -> None:
        super().__init__()
        stride = filters // channels
        self.body = nn.Sequential(
            _unit(channels, filters, 3, stride), *_conv_norm(filters, filters, 3, 1)
        )
        projection = _conv_norm(channels, filters, 1, stride) if stride > 1 else []
        self.shortcut = nn.Sequential(*projection)

    def forward(self, x: ndl.Tensor) -> ndl.Tensor:
        return ndl.relu(self.body(x) + self.shortcut(x))


def _resnet18() -> nn.Module:
    widths = (64, 64, 64, 128, 128, 256, 256, 512, 512)
    blocks = [BasicBlock(*pair) for pair in itertools.pairwise(widths)]
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 10)
    return nn.Sequential(_unit(3, 64, 3, 1), *blocks, *head)


class LanguageModel(nn.Module):
    def __init__(self, body: nn.Module, words: int = VOCABULARY) -> None:
        super().__init__()
        self.embedding, self.body = nn.Embedding(words, 256), body
        self.head = nn.Linear(256, words)

    def forward(self, ids: ndl.Tensor) -> ndl.Tensor:
        features, _ = self.body(self.embedding(ids))
        logits: ndl.Tensor = self.head(features.reshape((-1, 256)))
        return logits


_TOOLKIT = Toolkit(
    nn,
    ndl.cat,
    attend=lambda q, k, v, mask: ndl.attention(q, k, v, causal=True, mask=mask),
    constant=lambda values: ndl.Tensor(values, requires_grad=False),
    in_place={},
)

WORKLOADS: dict[str, Callable[[], nn.Module]] = {
    "mlp": _mlp,
    "resnet9": _resnet9,
    "resnet18": _resnet18,
    "transformer": lambda: LanguageModel(nn.Transformer(256, 1024, 4, batch_first=True)),
    "wide-head": lambda: LanguageModel(
        nn.Transformer(256, 1024, 4, batch_first=True), WIDE_VOCABULARY
    ),
    "lstm": lambda: LanguageModel(nn.LSTM(256, 256, 2)),
    **models_for(_TOOLKIT),
}


def _autocast(precision: str) -> AbstractContextManager[Any]:
    return nullcontext() if precision == "float32" else ndl.autocast(precision)


def smallest_budget(fn: Callable[..., object], *arguments: object) -> int:
    try:
        return ndl.capture(fn, 0).prepare(*arguments).step_bytes
    except ndl.OutOfMemoryError as error:
        return error.requested_bytes


class Training:
    def __init__(self, name: str, precision: str = "float32") -> None:
        self.precision = precision
        ndl.manual_seed(0)
        self.model = WORKLOADS[name]()
        self.loss = nn.MSELoss() if STEPS[name].is_regression else nn.SoftmaxLoss()
        self.optimizer = ndl.optim.Adam(self.model.parameters(), lr=0.001)
        self.x, self.y = (ndl.Tensor(part, requires_grad=False) for part in STEPS[name].stored())
        self.captured: dict[Way, CapturedStep[[ndl.Tensor, ndl.Tensor], ndl.Tensor]] = {}

    def _update(self, precision: str, x: ndl.Tensor, y: ndl.Tensor) -> ndl.Tensor:
        with _autocast(precision):
            loss: ndl.Tensor = self.loss(self.model(x), y)
        loss.backward()
        self.optimizer.step()
        self.optimizer.reset_grad()
        return loss

    def step(self) -> float:
        """Forward, loss, backward, Adam, clearing the gradients, and reading the loss."""
        return float(self._update(self.precision, self.x, self.y))

    def runner(self, way: Way) -> Callable[[], float]:
        if way == EAGER:
            return self.step
        if way not in self.captured:
            precision = "float32" if way == WITHOUT_AUTOCAST else self.precision
            update = functools.partial(self._update, precision)
            budget = smallest_budget(update, self.x, self.y) if way == SMALLEST else way.budget
            self.captured[way] = ndl.capture(update, budget, static=way == STATIC)
        step = self.captured[way]
        step.prepare(self.x, self.y)
        return lambda: float(step(self.x, self.y))

    def logits(self) -> ndl.Tensor:
        with _autocast(self.precision):
            logits: ndl.Tensor = self.model(self.x)
        return logits

    def restart(self, weights: Weights) -> None:
        self.model.load_state_dict(weights, layout="torch")
        fresh = ndl.optim.Adam(self.model.parameters(), lr=0.001)
        self.optimizer.load_state_dict(fresh.state_dict())

    def weights(self) -> Weights:
        state = self.model.state_dict(layout="torch")
        return {name: tensor.numpy() for name, tensor in state.items()}

    def set_dropout(self, on: bool) -> None:
        for _, module in self.model.named_modules():
            if isinstance(module, nn.Dropout):
                module.training = on


def build(name: str) -> Callable[[], float]:
    return Training(name).step
