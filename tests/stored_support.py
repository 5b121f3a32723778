"""Files that earlier versions wrote, which are never rewritten, and the run behind them."""

from pathlib import Path

import numpy as np

from pyneedle import data, nn, optim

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
