"""Files that earlier versions wrote, which are never rewritten, and the run behind them."""

from pathlib import Path

import numpy as np

from pyneedle import data, init, nn, optim

STORED = Path(__file__).parent / "reliability" / "stored"


def small_run():
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.ReLU(), nn.Dropout(0.25))
    optimizer = optim.Adam(model.parameters(), lr=0.1)
    items = data.NDArrayDataset(np.sin(np.arange(60, dtype="float32") ** 2).reshape(20, 3))
    return {
        "model": model,
        "optimizer": optimizer,
        "schedule": optim.CosineAnnealingLR(optimizer, T_max=10),
        "loader": data.DataLoader(items, batch_size=4, shuffle=True),
    }


class Centred(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(3, 3, bias=False), nn.Linear(3, 3, bias=False)
        self._centre = init.ones(3)

    def forward(self, x):
        return self.second(self.first(x - self._centre).tanh())


def momentum_run():
    model = Centred()
    optimizer = optim.SGD([model.first.weight], lr=0.1, momentum=0.9)
    items = data.NDArrayDataset(np.sin(np.arange(60, dtype="float32") ** 2).reshape(20, 3))
    return {
        "model": model,
        "optimizer": optimizer,
        "dampened": optim.SGD([model.second.weight], lr=0.1, momentum=0.9, dampening=0.5),
        "schedule": optim.ExponentialLR(optimizer, 0.9),
        "loader": data.DataLoader(items, batch_size=4, shuffle=True),
    }


def momentum_steps(run, steps):
    losses = []
    while len(losses) < steps:
        for (x,) in run["loader"]:
            (loss := (run["model"](x) ** 2).mean()).backward()
            for name in ("optimizer", "dampened", "schedule"):
                run[name].step()
            losses.append(loss.item())
            if len(losses) == steps:
                break
    return losses
