"""The classifiers that `pyneedle train` offers, for images of any size."""

from __future__ import annotations

from pyneedle import nn
from pyneedle.backend import Device


def mlp(height: int, width: int, classes: int, device: Device, channels: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(channels * height * width, 256, bias=False, device=device),
        nn.BatchNorm1d(256, device=device),
        nn.ReLU(),
        nn.Dropout(0.2),
        nn.Linear(256, 128, device=device),
        nn.ReLU(),
        nn.Linear(128, classes, device=device),
    )


def convnet(height: int, width: int, classes: int, device: Device, channels: int = 1) -> nn.Module:
    if min(height, width) < 4:
        raise ValueError(
            f"the conv net needs images of at least 4 x 4, not {height} x {width}: save them with "
            "their height and width, or use --model mlp"
        )

    def stage(inputs: int, filters: int) -> nn.Module:
        return nn.Sequential(
            nn.Conv(inputs, filters, 3, bias=False, device=device),
            nn.BatchNorm2d(filters, device=device),
            nn.ReLU(),
            nn.MaxPool2d(2),
        )

    return nn.Sequential(
        stage(channels, 32),
        stage(32, 64),
        nn.Flatten(),
        nn.Dropout(0.25),
        nn.Linear(64 * (height // 4) * (width // 4), 128, bias=False, device=device),
        nn.BatchNorm1d(128, device=device),
        nn.ReLU(),
        nn.Linear(128, classes, device=device),
    )


MODELS = {"conv": convnet, "mlp": mlp}
