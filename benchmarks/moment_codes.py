"""How far Adam's updates stray under several 8-bit codes for its moments, simulated in NumPy.

`python -m benchmarks.moment_codes` prints the table in docs/training.md. It times nothing.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]
Code = Callable[[Values, Values, int], tuple[Values, Values]]
"""Takes both moments and the step's number, and gives the moments as they would be read back."""

SHAPE = (4, 256)  # blocks, and elements in each
STEPS = 4000
random = np.random.default_rng(0)
_PHASES = random.random(SHAPE)


def nearest(_step: int) -> Values:
    return np.full(SHAPE, 0.5)


def independent(_step: int) -> Values:
    return random.random(SHAPE)


def golden(step: int) -> Values:
    return (_PHASES + step * (5**0.5 - 1) / 2) % 1


def _largest(x: Values) -> Values:
    largest: Values = np.abs(x).max(axis=1, keepdims=True) + 1e-300
    return largest


def _linear(x: Values, levels: int, dither: Values) -> Values:
    spacing = _largest(x) / levels
    return np.floor(x / spacing + dither) * spacing


def _floating(x: Values, digits: Values | int, dither: Values) -> Values:
    spacing = 2.0 ** (np.frexp(x)[1] - 1 - digits)
    rounded: Values = np.floor(x / spacing + dither) * spacing
    return rounded


def linear(m: Values, v: Values, step: int) -> tuple[Values, Values]:
    return _linear(m, 127, nearest(step)), _linear(v, 255, nearest(step))


def small_floats(
    dither: Callable[[int], Values], m: Values, v: Values, step: int
) -> tuple[Values, Values]:
    """Three digits each, which span 2^16 in the signed moment and 2^32 in the other."""
    m = np.where(np.abs(m) < _largest(m) / 2**16, 0, m)
    v = np.maximum(v, _largest(v) / 2**32)
    return _floating(m, 3, dither(step)), _floating(v, 3, dither(step))


def root_and_ratio(
    for_ratio: Callable[[int], Values],
    for_root: Callable[[int], Values],
    m: Values,
    v: Values,
    step: int,
) -> tuple[Values, Values]:
    root = np.sqrt(v)
    ratio = np.divide(m, root, out=np.zeros(SHAPE), where=root > 0)
    least = np.where(root > 0, root, _largest(root)).min(axis=1, keepdims=True)
    digits = np.clip(np.floor(np.log2(251 / (np.log2(_largest(root) / least) + 1e-9))), 3, 15)
    root = _floating(root, digits, for_root(step))
    return _linear(ratio, 127, for_ratio(step)) * root, root**2


CODES: dict[str, Code] = {
    "Linear, to nearest": linear,
    "Small floats, to nearest": partial(small_floats, nearest),
    "Small floats, stochastic": partial(small_floats, independent),
    "Root and ratio, to nearest": partial(root_and_ratio, nearest, nearest),
    "Root and ratio, stochastic": partial(root_and_ratio, independent, independent),
    "Root and ratio, golden for roots": partial(root_and_ratio, independent, golden),
}
_RATES = np.logspace(0, -3, SHAPE[1])
GRADIENT_SIZES: dict[str, Callable[[int], Values | float]] = {
    "Steady": lambda _: 1.0,
    "Falls 10x": lambda step: 1.0 if step < STEPS // 4 else 0.1,
    "Spans 10^6": lambda _: np.logspace(0, -6, SHAPE[1]),
    "Rare rows": lambda _: (random.random(SHAPE) < _RATES).astype(np.float64),
}


def error(code: Code, size: Callable[[int], Values | float]) -> float:
    """The norm of the updates' errors over that of the updates, in the run's second half."""
    m, v = np.zeros((2, 2, *SHAPE))  # exact, and coded
    wrong = whole = 0.0
    for step in range(1, STEPS + 1):
        gradient = random.standard_normal(SHAPE) * size(step)
        m, v = 0.9 * m + 0.1 * gradient, 0.999 * v + 0.001 * gradient**2
        exact, coded = m / (1 - 0.9**step) / (np.sqrt(v / (1 - 0.999**step)) + 1e-8)
        if step > STEPS // 2:
            wrong, whole = wrong + np.sum((coded - exact) ** 2), whole + np.sum(exact**2)
        m[1], v[1] = code(m[1], v[1], step)
    return float(np.sqrt(wrong / whole))


if __name__ == "__main__":
    print("| Code |", " | ".join(GRADIENT_SIZES), "|")
    for name, code in CODES.items():
        errors = (f"{error(code, size):.1%}" for size in GRADIENT_SIZES.values())
        print(f"| {name} |", " | ".join(errors), "|")
