"""Define an op, check its gradient against finite differences, and train through it."""

from __future__ import annotations

import numpy as np

import pyneedle as ndl
from pyneedle import Tensor
from pyneedle.ndarray import NDArray


class Softplus(ndl.TensorOp):
    """log(1 + exp(beta * x)) / beta, in a form that cannot overflow."""

    def __init__(self, beta: float = 1.0) -> None:
        self.beta = beta

    def compute(self, x: NDArray) -> NDArray:
        magnitude = x.maximum(-x)
        return x.maximum(0) + ((magnitude * -self.beta).exp() + 1).log() / self.beta

    def gradient(self, out_grad: Tensor, node: Tensor) -> Tensor:
        (x,) = node.inputs
        return out_grad * ndl.sigmoid(x * self.beta)


def gradient_error(op: ndl.TensorOp, step: float = 1e-2) -> float:
    x = Tensor(np.linspace(-4, 4, 33), dtype="float32")
    op(x).sum().backward()
    assert x.grad is not None
    with ndl.no_grad():
        slopes = (op(x + step) - op(x - step)) / (2 * step)
        return float(abs(slopes - x.grad).max())


def fit_scale(op: ndl.TensorOp, scale: float, steps: int = 100) -> float:
    """Recover `scale` from samples of op(scale * x), by gradient descent."""
    x = ndl.init.randn(256)
    target = op(scale * x)
    guess = Tensor(0.5, dtype="float32")
    for _ in range(steps):
        ((op(guess * x) - target) ** 2).mean().backward()
        assert guess.grad is not None
        with ndl.no_grad():
            guess -= 0.5 * guess.grad
    return float(guess)


def main() -> None:
    ndl.manual_seed(0)
    softplus = Softplus(beta=2)
    print(f"largest gradient error: {gradient_error(softplus):.1e}")
    print(f"fitted scale: {fit_scale(softplus, 3.0):.3f}")


if __name__ == "__main__":
    main()
