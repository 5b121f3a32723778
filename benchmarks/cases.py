"""The kernel cases, as data that both sides read."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float32]
Run = Callable[[], list[Any]]
"""Does the work once, and returns tensors that the two sides must agree on."""


def normal(seed: int, *shape: int) -> Values:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@dataclass(frozen=True)
class Matmul:
    m: int
    k: int
    n: int
    transposed: str = ""

    @property
    def name(self) -> str:
        suffix = f" {self.transposed}.T" if self.transposed else ""
        return f"matmul {self.m}x{self.k}x{self.n}{suffix}"

    @property
    def flops(self) -> int:
        return 2 * self.m * self.k * self.n

    def stored(self) -> tuple[Values, Values]:
        """The operands as they lie in memory."""
        a = (self.k, self.m) if self.transposed == "a" else (self.m, self.k)
        b = (self.n, self.k) if self.transposed == "b" else (self.k, self.n)
        return normal(0, *a), normal(1, *b)


@dataclass(frozen=True)
class Conv:
    """A 3x3 conv over a batch of 64, forward and both gradients."""

    channels: int
    filters: int
    side: int
    stride: int = 1

    @property
    def name(self) -> str:
        return f"conv {self.channels}-{self.filters} {self.side}x{self.side} stride {self.stride}"

    @property
    def flops(self) -> int:
        return 3 * 2 * 64 * (self.side // self.stride) ** 2 * 9 * self.channels * self.filters

    def stored(self) -> tuple[Values, Values, Values]:
        """The NHWC input, the (3, 3, in, out) weight, and the NHWC gradient of the output."""
        out = self.side // self.stride
        return (
            normal(0, 64, self.side, self.side, self.channels),
            normal(1, 3, 3, self.channels, self.filters),
            normal(2, 64, out, out, self.filters),
        )


@dataclass(frozen=True)
class Adam:
    tensors: int
    elements: int
    flops = 0

    @property
    def name(self) -> str:
        return f"adam {self.tensors}x{self.elements}"

    def stored(self) -> list[tuple[Values, Values]]:
        """Each parameter and its gradient."""
        size = self.elements
        return [(normal(2 * i, size), normal(2 * i + 1, size)) for i in range(self.tensors)]


Case = Matmul | Conv | Adam

_SIDES = [(256,) * 3, (1024,) * 3, (2048,) * 3, (100, 784, 100), (2048, 256, 1024)]
CASES: list[Case] = [
    *(Matmul(m, k, n, transposed) for m, k, n in _SIDES for transposed in ("", "a", "b")),
    Conv(64, 64, 32),
    Conv(128, 128, 16),
    Conv(256, 256, 8),
    Conv(64, 128, 32, stride=2),
    Adam(1, 2**24),
    Adam(200, 1000),
]
