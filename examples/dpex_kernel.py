"""A differentiable op from two kernels written in Python. It needs the build for numba-dpex."""

import math
from typing import Any

import numpy as np

import pyneedle as ndl
from pyneedle import nn


@ndl.dpex.kernel
def snake(item: Any, x: Any, out: Any) -> None:
    i, j = item.get_id(0), item.get_id(1)
    out[i, j] = x[i, j] + math.sin(x[i, j]) ** 2


@ndl.dpex.kernel
def snake_backward(item: Any, x: Any, out: Any, out_grad: Any, x_grad: Any) -> None:
    i, j = item.get_id(0), item.get_id(1)
    x_grad[i, j] = out_grad[i, j] * (1 + math.sin(2 * x[i, j]))


def main() -> None:
    ndl.manual_seed(0)
    activation = ndl.dpex.KernelOp(snake, snake_backward)
    hidden, output = nn.Linear(1, 64), nn.Linear(64, 1)
    optimizer = ndl.optim.Adam([*hidden.parameters(), *output.parameters()], lr=0.02)
    points = np.linspace(-3, 3, 256, dtype="float32")[:, None]
    x, y = ndl.asarray(points), ndl.asarray(np.sin(2 * points))

    @ndl.capture
    def step(x: ndl.Tensor, y: ndl.Tensor) -> ndl.Tensor:
        loss: ndl.Tensor = ((output(activation(hidden(x))) - y) ** 2).mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    for number in range(201):
        loss = step(x, y)
        if number % 50 == 0:
            print(f"step {number}: loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
