"""The cases, as data that both sides read."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float32]
Weights = dict[str, Values]
"""A model's state, in PyTorch's names and shapes."""
Run = Callable[[], list[Any]]
"""Does the work once, and returns tensors that the two sides must agree on."""


def normal(seed: int, *shape: int) -> Values:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def _suffix(precision: str) -> str:
    return "" if precision == "float32" else f" {precision}"


@dataclass(frozen=True)
class Matmul:
    m: int
    k: int
    n: int
    transposed: str = ""
    precision: str = "float32"

    @property
    def name(self) -> str:
        suffix = f" {self.transposed}.T" if self.transposed else ""
        return f"matmul {self.m}x{self.k}x{self.n}{suffix}{_suffix(self.precision)}"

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
    precision: str = "float32"

    @property
    def name(self) -> str:
        sizes = f"{self.channels}-{self.filters} {self.side}x{self.side}"
        return f"conv {sizes} stride {self.stride}{_suffix(self.precision)}"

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
    state_dtype: str | None = None
    """Ours alone: PyTorch's state is always float32."""
    flops = 0

    @property
    def name(self) -> str:
        name = f"adam {self.tensors}x{self.elements}"
        return f"{name} {self.state_dtype}" if self.state_dtype else name

    @property
    def moved_bytes(self) -> int:
        """It reads a gradient, and reads and writes a parameter and two moments."""
        moment = 1 if self.state_dtype == "int8" else 4
        return (3 * 4 + 4 * moment) * self.tensors * self.elements

    def stored(self) -> list[tuple[Values, Values]]:
        """Each parameter and its gradient."""
        size = self.elements
        return [(normal(2 * i, size), normal(2 * i + 1, size)) for i in range(self.tensors)]


@dataclass(frozen=True)
class Step:
    """A whole training step. The input is random ids if there is a vocabulary, else floats."""

    model: str
    shape: tuple[int, ...]
    vocabulary: int = 0
    is_padded: bool = False
    """Then the sequences' lengths fall evenly, from the whole to five eighths."""
    is_regression: bool = False
    """Then the loss is the squared error against an image like the input."""
    precision: str = "float32"
    """A 16-bit one is autocast's."""
    flops = 0

    @property
    def name(self) -> str:
        return f"step {self.model}{_suffix(self.precision)}"

    def stored(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """The input and its labels."""
        random = np.random.default_rng(0)
        if self.is_regression:
            return normal(1, *self.shape), normal(2, *self.shape)
        if not self.vocabulary:
            return normal(1, *self.shape), random.integers(10, size=self.shape[0])
        ids = random.integers(self.vocabulary, size=self.shape)
        if self.is_padded:
            ids[ids == PADDING] += 1
            for row, share in zip(ids, np.linspace(1, 5 / 8, len(ids)), strict=True):
                row[int(share * len(row)) :] = PADDING
        return ids, random.integers(self.vocabulary, size=ids.size)


@dataclass(frozen=True)
class Way:
    """How a side runs a step."""

    name: str
    budget: int | None = None

    def __str__(self) -> str:
        return (
            self.name if self.budget is None else f"{self.name} within {self.budget / 1e6:.4g} MB"
        )


EAGER, CAPTURED, STATIC = Way("eager"), Way("captured"), Way("static")
COMPILED, CHECKPOINTED = Way("compiled"), Way("checkpointed")
GRAPHED, COMPILED_GRAPHED = Way("eager in a CUDA graph"), Way("compiled in a CUDA graph")
CHUNKED = Way("checkpointed, linear_cross_entropy")
PARTITIONED = Way("compiled, activation_memory_budget")
ACTIVATION_SHARE = 0.2
"""Inductor's `activation_memory_budget`."""
SMALLEST = Way("captured at its smallest")
WITHOUT_AUTOCAST = Way("captured in float32")


@dataclass(frozen=True)
class Memory:
    """Peaks in bytes: of live memory over what lasts between steps, and of reserved memory."""

    step: int
    reserved: int | None
    live: int | None = None
    """With what lasts between steps."""
    arena: int = 0
    arena_bound: int = 0
    """The most bytes of temporaries that are live at once, by the placement's checker."""


Case = Matmul | Conv | Adam | Step

VOCABULARY, WIDE_VOCABULARY = 2048, 50257
PADDING = 0
STEPS = {
    step.model: step
    for step in (
        Step("mlp", (100, 784)),
        Step("resnet9", (128, 3, 32, 32)),
        Step("resnet18", (64, 3, 32, 32)),
        Step("transformer", (16, 128), VOCABULARY),
        Step("wide-head", (16, 128), WIDE_VOCABULARY),
        Step("lstm", (35, 32), VOCABULARY),
        Step("mobilenet", (16, 3, 96, 96)),
        Step("convnext", (16, 3, 96, 96)),
        Step("unet", (16, 3, 32, 32), is_regression=True),
        Step("llama", (4, 256), VOCABULARY, is_padded=True),
    )
}

_SIDES = [(256,) * 3, (1024,) * 3, (2048,) * 3, (4096,) * 3, (100, 784, 100), (2048, 256, 1024)]
_FLOAT32_CASES: list[Case] = [
    *(Matmul(m, k, n, transposed) for m, k, n in _SIDES for transposed in ("", "a", "b")),
    Conv(64, 64, 32),
    Conv(128, 128, 16),
    Conv(256, 256, 8),
    Conv(64, 128, 32, stride=2),
    Adam(1, 2**24),
    Adam(1, 2**24, "int8"),
    Adam(200, 1000),
    *(step for step in STEPS.values() if step.vocabulary != WIDE_VOCABULARY),
]


def cases_in(precision: str) -> list[Case]:
    """Adam is float32 under autocast too, so it is only among those cases."""
    if precision == "float32":
        return _FLOAT32_CASES
    return [replace(c, precision=precision) for c in _FLOAT32_CASES if not isinstance(c, Adam)]
