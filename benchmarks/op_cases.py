"""What a row of the op table is, and how either library runs it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Operand:
    shape: tuple[int, ...]
    """As PyTorch sees it."""
    values: str = "normal"
    """"normal", "positive", "mask", "ids" below `bound`, or "constant", which has no gradient."""
    layout: str = "plain"
    """"plain", "image" (channels-last), or "filters" (a conv's weight, in each library's order)."""
    bound: int = 0

    @property
    def has_gradient(self) -> bool:
        return self.values in ("normal", "positive")

    def stored(self, seed: int) -> NDArray[Any]:
        random = np.random.default_rng(seed)
        if self.values == "ids":
            return random.integers(self.bound, size=self.shape)
        if self.values == "mask":
            return np.asarray(random.random(self.shape) < 0.7)
        drawn = random.standard_normal(self.shape, np.float32)
        return np.abs(drawn) + np.float32(0.1) if self.values == "positive" else drawn

    def __str__(self) -> str:
        return "x".join(map(str, self.shape)) + (" NHWC" if self.layout == "image" else "")


def _shrunk(extent: int) -> int:
    """Below 48. Equal extents stay equal, and multiples of 2, 3, 4 and 8 stay so."""
    return extent if extent < 48 else 24 + extent % 24


@dataclass(frozen=True)
class OpCase:
    kind: str
    code: str
    """PyTorch's spelling. The operands are x, y, z and w, and `F` has the library's functions."""
    operands: tuple[Operand, ...]
    is_random: bool = False
    """Then the libraries agree only in distribution."""
    has_gradient: bool = True
    launch_bound: tuple[bool, bool] = (False, False)
    """Whether it is a loop of tiny ops, whose time is that of their launches: forward, backward."""
    backward: bool = False
    """Whether this run of it goes on through the backward pass."""

    @property
    def name(self) -> str:
        shapes = ", ".join(map(str, self.operands))
        return f"{self.code} on {shapes}" if shapes else self.code

    def small(self) -> OpCase:
        """The same case with short axes, for quick tests."""
        operands = (
            replace(each, shape=tuple(map(_shrunk, each.shape)), bound=_shrunk(each.bound))
            for each in self.operands
        )
        return replace(self, operands=tuple(operands))


def _add_to_rows(x: Any) -> Any:
    """Writes through views that are all alive."""
    base = x * 1
    rows = [base[i] for i in range(len(base))]
    for row in rows:
        row += 1
    return base


def _fill_rows(x: Any) -> Any:
    base = x * 0
    for i in range(len(base)):
        base[i] = x[i] * 2
    return base


def _chain(x: Any, length: int) -> Any:
    for _ in range(length):
        x = x * 0.5 + 1
    return x


def _rotate_halves(functions: Any, x: Any, cos: Any, sin: Any) -> Any:
    """Rotary position embedding, as transformers writes it."""
    half = x.shape[-1] // 2
    return x * cos + functions.cat([-x[..., half:], x[..., :half]], dim=-1) * sin


class Library:
    """What differs between pyneedle and PyTorch, for the table."""

    functions: Any

    def tensor(self, values: NDArray[Any], layout: str, requires_grad: bool) -> Any:
        raise NotImplementedError

    def gradient(self, leaf: Any, layout: str) -> Any:
        """A leaf's gradient, in PyTorch's shape."""
        return leaf.grad

    def prepare(self, case: OpCase) -> Callable[[], list[Any]]:
        """A function that runs the case, and returns its value and then any gradients."""
        tensors = [
            self.tensor(each.stored(seed), each.layout, case.backward and each.has_gradient)
            for seed, each in enumerate(case.operands)
        ]
        names = {
            "F": self.functions,
            "inf": math.inf,
            "add_to_rows": _add_to_rows,
            "fill_rows": _fill_rows,
            "chain": _chain,
            "rotate_halves": _rotate_halves,
            **dict(zip("xyzw", tensors, strict=False)),
        }
        forward = eval(f"lambda: {case.code}", names)
        if not case.backward:
            return lambda: [forward()]
        shape = tuple(forward().shape)
        layout = "image" if len(shape) == 4 and case.operands[0].layout == "image" else "plain"
        seed = self.tensor(Operand(shape).stored(99), layout, False)
        leaves = [pair for pair in zip(tensors, case.operands, strict=True) if pair[1].has_gradient]

        def both_ways() -> list[Any]:
            for leaf, _ in leaves:
                leaf.grad = None
            value = forward()
            value.backward(seed)
            return [value, *(self.gradient(leaf, each.layout) for leaf, each in leaves)]

        return both_ways


def require_same_distribution(got: NDArray[Any], expected: NDArray[Any]) -> None:
    """Means and deviations within six standard errors of each other."""
    allowed = 6 * expected.std() * math.sqrt(2 / expected.size)
    gaps = abs(got.mean() - expected.mean()), abs(got.std() - expected.std())
    if got.shape != expected.shape or not max(gaps) <= allowed:
        raise ValueError(f"the means and deviations differ by {gaps}; {allowed:.2g} is allowed")
