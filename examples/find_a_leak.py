"""An evaluation loop whose memory grows: find the line, fix it, and prove the fix.

python examples/find_a_leak.py [report.html]
"""

from __future__ import annotations

import sys

import numpy as np

import pyneedle as ndl
from pyneedle import nn

Batch = tuple[ndl.Tensor, ndl.Tensor]


class Classifier(nn.Module):
    def __init__(self, width: int = 256) -> None:
        super().__init__()
        self.stem = nn.Linear(784, width)
        self.blocks = [
            nn.Sequential(nn.Linear(width, width), nn.BatchNorm1d(width), nn.ReLU())
            for _ in range(3)
        ]
        self.head = nn.Linear(width, 10)

    def forward(self, x: ndl.Tensor) -> ndl.Tensor:
        x = self.stem(x)
        for block in self.blocks:
            x = x + block(x)
        logits: ndl.Tensor = self.head(x)
        return logits


def next_batch(size: int = 256) -> Batch:
    images = ndl.Tensor(np.random.rand(size, 784), dtype="float32", requires_grad=False)
    return images, ndl.Tensor(np.random.randint(10, size=size), requires_grad=False)


def loss_on(model: nn.Module, batch: Batch) -> ndl.Tensor:
    images, labels = batch
    loss: ndl.Tensor = nn.SoftmaxLoss()(model(images), labels)
    return loss


def main() -> None:
    with ndl.memory.trace() as trace:
        model = Classifier()
        optimiser = ndl.optim.Adam(model.parameters(), lr=0.001)
        for _ in range(6):
            loss_on(model, next_batch()).backward()
            optimiser.step()
            optimiser.reset_grad()

        losses = []
        for _ in range(6):
            loss = loss_on(model, next_batch())
            losses.append(loss)  # The leak: with no backward(), each loss keeps its graph.
    print(trace.summary())
    if len(sys.argv) > 1:
        trace.report(sys.argv[1])

    with ndl.memory.assert_no_leaks():
        numbers = [loss_on(model, next_batch()).item() for _ in range(6)]
    print(f"\nWith .item(), {len(numbers)} steps leak nothing.")


if __name__ == "__main__":
    main()
