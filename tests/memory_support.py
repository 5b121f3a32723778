"""What the tests of the memory diagnostics share."""

import sys
from pathlib import Path

import numpy as np

import pyneedle as ndl
from pyneedle import nn

KIB, MIB = 2**10, 2**20
floats = ndl.ones


def line_of(mark, file=None):
    """The one line of `file`, by default the caller's, that ends in the comment `mark`."""
    lines = Path(file or sys._getframe(1).f_code.co_filename).read_text().splitlines()
    (number,) = [n for n, line in enumerate(lines, 1) if line.endswith(f"  # {mark}")]
    return number


def only_finding(tr):
    assert len(tr.findings()) == 1, tr.summary()
    return tr.findings()[0]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Linear(20, 48)
        self.blocks = [
            nn.Sequential(nn.Linear(48, 48), nn.BatchNorm1d(48), nn.ReLU()) for _ in range(3)
        ]
        self.head = nn.Linear(48, 5)

    def forward(self, x):
        x = self.stem(x)
        for block in self.blocks:
            x = x + block(x)
        return self.head(x)


def batch():
    x = ndl.Tensor(np.random.rand(16, 20), dtype="float32", requires_grad=False)
    return x, ndl.Tensor(np.random.randint(5, size=16), requires_grad=False)


def loss_of(model):
    x, y = batch()
    return nn.SoftmaxLoss()(model(x), y)


def train(model, steps):
    optimiser = ndl.optim.Adam(model.parameters())
    for _ in range(steps):
        loss_of(model).backward()
        optimiser.step()
