"""Dropout."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from pyneedle import _core
from pyneedle._core import Array
from pyneedle.autograd.node import Node
from pyneedle.autograd.op import Gradients, Op
from pyneedle.autograd.value import require_tensors, wrap
from pyneedle.runtime import arrays, generators
from pyneedle.runtime.habits import habits

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

__all__ = ["dropout"]


class Dropout(Op):
    """The mask is drawn again from the key in backward, so only the key is kept."""

    reads = ((1,),)

    def __init__(self, p: float, order: tuple[int, ...]) -> None:
        self.p, self.order = p, order

    def compute(self, x: Array, key: Array) -> Array:
        return _core.dropout(x, key, self.p, self.order)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (self(grad, node.input(1)),)


def check_probability(p: float) -> float:
    if not 0 <= p <= 1:
        raise ValueError(f"dropout's probability must be between 0 and 1, but is {p}")
    return p


def dropout(x: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """Zero each element with probability `p`, and scale the rest by 1 / (1 - p)."""
    require_tensors("dropout", x)
    check_probability(p)
    if training and habits.numpy_dropout:
        kept = wrap(arrays.from_numpy(np.random.rand(*x.shape) <= 1 - p, x.device))
        return x * kept / (1 - p if p < 1 else 1)
    if not training or p == 0:
        return x
    key = generators.draw_key(x.device)
    return Dropout(p, x._array.order)(x, wrap(key))
