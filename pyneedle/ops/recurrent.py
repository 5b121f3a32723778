"""The LSTM's recurrence."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pyneedle import _core
from pyneedle._core import Array
from pyneedle.autograd.node import OUTPUT, Node
from pyneedle.autograd.op import Gradients, Op, first_order

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

__all__ = ["lstm"]


class LSTM(Op):
    """Gives (T + 2, B, H): the hidden state before and after each step, then the last cell."""

    reads = ((1,), (1, OUTPUT), (1,), (1,))

    def compute(self, projected: Array, weight: Array, h: Array, c: Array) -> tuple[Array, Array]:
        return _core.lstm(projected, weight, h, c)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        assert node.extra is not None
        for_gates, for_h, for_c = _core.lstm_backward(grad._array, node.array(1), node.extra)
        for_weight = None
        if node.needs(1):
            steps, batch, width = for_gates.shape
            before = node.array(OUTPUT).slice(0, 0, steps, 1).reshape((steps * batch, width // 4))
            rows = for_gates.reshape((steps * batch, width))
            for_weight = _core.matmul(before.swap_axes(0, 1), rows)
        return [
            None if result is None else first_order(result, grad, node)
            for result in (for_gates, for_weight, for_h, for_c)
        ]


def lstm(
    projected: Tensor, weight: Tensor, h: Tensor, c: Tensor
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """Run the LSTM cell over T steps, and return every hidden state and the last (h, c).

    `projected` is (T, B, 4H): `x @ W_ih` plus both biases, with the gates in the order i, f, g, o.
    `weight` is `W_hh`, of shape (H, 4H). `h` and `c` are (B, H).
    """
    states = LSTM()(projected, weight, h, c)
    return states[1:-1], (states[-2], states[-1])
