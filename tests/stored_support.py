"""Files that earlier versions wrote, which are never rewritten, and the run behind them."""

from pathlib import Path

import numpy as np

import pyneedle as ndl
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


def pickled_run():
    """Version 0.1.0 made this on the CPU, ran `pickled_steps` once, and pickled it."""
    np.random.seed(0)
    device = ndl.device("cpu")
    model = nn.Sequential(
        *(nn.Conv2d(1, 2, 3, bias=False), nn.BatchNorm2d(2), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(8, 4), nn.Residual(nn.LayerNorm(4)), nn.GELU()),
    ).to(device)
    embedding, lstm = nn.Embedding(3, 4).to(device), nn.LSTM(4, 4).to(device)
    adam = optim.Adam(model.parameters(), lr=0.01)
    images = np.sin(np.arange(432, dtype="float32") ** 2).reshape(12, 1, 6, 6)
    return {
        "device": device,
        "layers": [model, embedding, lstm],
        "optimizers": [
            adam,
            optim.SGD(embedding.parameters(), lr=0.1, momentum=0.9),
            optim.SGD(lstm.parameters(), lr=0.1, momentum=0.9, dampening=0.5),
        ],
        "schedule": optim.CosineAnnealingLR(adam, T_max=10),
        "loader": data.DataLoader(data.NDArrayDataset(images, np.arange(12) % 3), 4, device=device),
    }


def pickled_steps(run):
    model, embedding, lstm = run["layers"]
    losses = []
    for x, y in run["loader"]:
        outputs, _ = lstm((model(x) + embedding(y)).reshape((4, 1, 4)))
        (loss := ndl.cross_entropy(outputs.reshape((4, 4)), y)).backward()
        for each in (*run["optimizers"], run["schedule"]):
            each.step()
        losses.append(loss.item())
    return losses
