"""Whole training steps on random data, for models written from ordinary layers."""

from __future__ import annotations

import itertools
from collections.abc import Callable

import numpy as np

import pyneedle as ndl
from pyneedle import nn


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


WORKLOADS = {
    "mlp": (_mlp, (100, 784)),
    "resnet9": (_resnet9, (128, 3, 32, 32)),
    "resnet18": (_resnet18, (64, 3, 32, 32)),
}


def build(name: str) -> Callable[[], float]:
    """One step of that workload: forward, loss, backward, Adam, and reading the loss."""
    ndl.manual_seed(0)
    make_model, shape = WORKLOADS[name]
    model, loss_fn = make_model(), nn.SoftmaxLoss()
    optimizer = ndl.optim.Adam(model.parameters(), lr=0.001)
    x = ndl.init.randn(shape)
    y = ndl.Tensor(np.random.randint(10, size=shape[0]), requires_grad=False)

    def step() -> float:
        loss = loss_fn(model(x), y)
        loss.backward()
        optimizer.step()
        optimizer.reset_grad()
        return float(loss)

    return step
