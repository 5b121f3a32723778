"""The course's last two models: a small ResNet for CIFAR-10, and a language model."""

from __future__ import annotations

from typing import Any

import numpy as np

from needle import Tensor, nn
from pyneedle.backend import DeviceLike

# The course's expected values assume this seed at import.
np.random.seed(0)


class ResNet9(nn.Module):
    """(batch, 3, 32, 32) images to 10 logits."""

    def __init__(self, device: DeviceLike = None, dtype: str = "float32") -> None:
        super().__init__()
        where: dict[str, Any] = {"device": device, "dtype": dtype}

        def unit(channels_in: int, channels: int, size: int = 3, stride: int = 1) -> nn.Module:
            conv = nn.Conv(channels_in, channels, size, stride, **where)
            return nn.Sequential(conv, nn.BatchNorm2d(channels, **where), nn.ReLU())

        def skip(channels: int) -> nn.Module:
            return nn.Residual(nn.Sequential(unit(channels, channels), unit(channels, channels)))

        self.layers = nn.Sequential(
            unit(3, 16, size=7, stride=4),
            unit(16, 32, stride=2),
            skip(32),
            unit(32, 64, stride=2),
            unit(64, 128, stride=2),
            skip(128),
            nn.Flatten(),
            nn.Linear(128, 128, **where),
            nn.ReLU(),
            nn.Linear(128, 10, **where),
        )

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.layers(x)
        return logits


class LanguageModel(nn.Module):
    """Predicts each next token with an "rnn", an "lstm" or a "transformer"."""

    def __init__(
        self,
        embedding_size: int,
        output_size: int,
        hidden_size: int,
        num_layers: int = 1,
        seq_model: str = "rnn",
        seq_len: int = 40,
        device: DeviceLike = None,
        dtype: str = "float32",
    ) -> None:
        super().__init__()
        where: dict[str, Any] = {"device": device, "dtype": dtype}
        sizes = (embedding_size, hidden_size, num_layers)
        self.embedding = nn.Embedding(output_size, embedding_size, **where)
        self.sequence: nn.Module
        if seq_model == "rnn":
            self.sequence = nn.RNN(*sizes, **where)
        elif seq_model == "lstm":
            self.sequence = nn.LSTM(*sizes, **where)
        elif seq_model == "transformer":
            self.sequence = nn.Transformer(*sizes, sequence_len=seq_len, **where)
        else:
            raise ValueError(f'seq_model must be "rnn", "lstm" or "transformer", not {seq_model!r}')
        width = embedding_size if seq_model == "transformer" else hidden_size
        self.head = nn.Linear(width, output_size, **where)

    def forward(self, x: Tensor, h: Any = None) -> tuple[Tensor, Any]:
        """(time, batch) token ids to (time * batch, vocabulary) logits, and the next state."""
        features, state = self.sequence(self.embedding(x), h)
        return self.head(features.reshape((x.size, features.shape[-1]))), state
