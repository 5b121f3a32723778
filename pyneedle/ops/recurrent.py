"""The LSTM's recurrence."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pyneedle import _core
from pyneedle._core import Array
from pyneedle.autograd import autocasting, modes
from pyneedle.autograd.gradients import gradients_of
from pyneedle.autograd.node import OUTPUT, Node
from pyneedle.autograd.op import Gradients, Op
from pyneedle.autograd.value import wrap
from pyneedle.ops.casts import widened
from pyneedle.ops.joining import chunk, stack, unbind
from pyneedle.ops.linalg import MatMul, precision_of
from pyneedle.ops.tuples import TensorTuple, TupleOp
from pyneedle.runtime.dtypes import FLOAT32, DType

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

__all__ = ["lstm"]


class LSTM(Op):
    """Gives (T + 2, B, H): the hidden state before and after each step, then the last cell."""

    reads = ((1,), (1, OUTPUT), (1,), (1,))

    def __init__(self, factors: DType | None = None, result: DType | None = None) -> None:
        self.factors, self.precision = factors, precision_of(factors, result)

    def compute(self, projected: Array, weight: Array, h: Array, c: Array) -> tuple[Array, Array]:
        return _core.lstm(projected, weight, h, c, self.precision)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        assert node.extra is not None
        if modes.thread.grad_enabled:
            parts = list(LSTMGradient(self, node.needs(1))(grad, *_inputs_for_twin(node)))
        else:
            states = node.array(OUTPUT) if node.needs(1) else None
            parts = list(map(wrap, self.backward(grad._array, node.array(1), node.extra, states)))
        for_gates, for_h, for_c, *for_weight = parts
        return for_gates, for_weight[0] if for_weight else None, for_h, for_c

    def backward(
        self, grad: Array, weight: Array, gates: Array, states: Array | None
    ) -> list[Array]:
        """The gradients of `projected`, `h` and `c`, and given the states, of the weight."""
        for_gates, for_h, for_c = _core.lstm_backward(grad, weight, gates, self.precision)
        if states is None:
            return [for_gates, for_h, for_c]
        steps, batch, width = for_gates.shape
        before = states.slice(0, 0, steps, 1).reshape((steps * batch, width // 4)).swap_axes(0, 1)
        rows = for_gates.reshape((steps * batch, width))
        for_weight = _core.matmul(before, rows, None, precision_of(self.factors, FLOAT32))
        return [for_gates, for_h, for_c, for_weight]


class _Activated(Op):
    """A gate's tanh or sigmoid, whose value is the second input: the one that the kernel saved.

    Every derivative of either follows from its value, so `projected` need not be kept.
    """

    reads = ((OUTPUT,),)

    def __init__(self, is_tanh: bool) -> None:
        self.is_tanh = is_tanh

    def compute(self, _before: Array, after: Array) -> Array:
        return after

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        y = node.output()
        return (grad * (1 - y * y if self.is_tanh else y * (1 - y)),)


def _twin(
    projected: Tensor, h: Tensor, c: Tensor, weight: Tensor, gates: Tensor, factors: DType | None
) -> Tensor:
    """`LSTM` composed of plain ops, with the gates' values taken from its forward pass."""
    h, c, gates = widened(h), widened(c), widened(gates)
    states = [h]
    for step, saved in zip(unbind(projected), unbind(gates), strict=True):
        before = step + MatMul(factors, FLOAT32)(h, weight)
        pairs = zip(chunk(before, 4, 1), chunk(saved, 5, 1), strict=False)
        i, f, g, o = (_Activated(is_tanh=at == 2)(*pair) for at, pair in enumerate(pairs))
        c = f * c + i * g
        h = o * c.tanh()
        states.append(h)
    return stack([*states, c])


def _inputs_for_twin(node: Node) -> list[Tensor]:
    """`_twin`'s arguments, each tied to its graph, and the states. Zeros stand for values that
    were not saved, which no derivative reads."""
    gates, (for_projected, for_weight, for_h, for_c) = node.extra, node.parents
    assert gates is not None
    steps, batch, hidden = gates.shape[0], *node.shape[1:]
    zero = _core.full(gates.device, (), gates.dtype, 0)
    states = zero.broadcast_to(node.shape) if for_weight is None else node.array(OUTPUT)
    c = wrap(gates)[0, :, 4 * hidden :]._array if steps else zero.broadcast_to((batch, hidden))
    return [
        wrap(zero.broadcast_to((steps, batch, 4 * hidden)), for_projected),
        wrap(wrap(states)[0]._array, for_h),
        wrap(c, for_c),
        node.input(1),
        wrap(gates),
        wrap(states),
    ]


class LSTMGradient(TupleOp):
    """The fused backward pass. Only a second derivative pays for the composed twin."""

    reads = (tuple(range(6)),) * 5

    def __init__(self, forward: LSTM, with_weight: bool) -> None:
        self.forward, self.with_weight = forward, with_weight

    def compute_parts(self, grad: Array, *inputs: Array) -> Sequence[Array]:
        *_, weight, gates, states = inputs
        return self.forward.backward(grad, weight, gates, states if self.with_weight else None)

    def gradient_of_parts(self, grads: TensorTuple, node: Node) -> Gradients:
        with modes.set_grad_enabled(True):
            # Copies are independent of one another, so the derivatives by them are partial ones.
            grad, *inputs = copies = [node.input(position).clone() for position in range(5)]
            for copy in copies:
                copy._requires_grad = True
            projected, h, c, weight = inputs
            states = _twin(projected, h, c, weight, node.input(5), self.forward.factors)
            first = gradients_of([(states, grad)], inputs[: len(grads)], keep_graph=True)
        seeded = [(each, seed) for each, seed in zip(first, grads, strict=True) if each is not None]
        return gradients_of(seeded, copies, keep_graph=modes.thread.grad_enabled)


def lstm(
    projected: Tensor, weight: Tensor, h: Tensor, c: Tensor
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """Run the LSTM cell over T steps, and return every hidden state and the last (h, c).

    `projected` is (T, B, 4H): `x @ W_ih` plus both biases, with the gates in the order i, f, g, o.
    `weight` is `W_hh`, of shape (H, 4H). `h` and `c` are (B, H).
    """
    states = LSTM(autocasting.dtype_for("lstm", projected, weight, h, c))(projected, weight, h, c)
    return states[1:-1], (states[-2], states[-1])


def lstm_cell(projected: Tensor, weight: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    """One step of that. PyTorch's autocast on a CPU leaves a float32 cell's state in float32."""
    operands = projected.unsqueeze(0), weight, h, c
    factors = autocasting.dtype_for("lstm", *operands)
    keeps_float32 = c.dtype is not factors and not autocasting.dtype_for("lstm_cell", *operands)
    states = LSTM(factors, FLOAT32 if keeps_float32 else None)(*operands)
    return states[-2], states[-1]
