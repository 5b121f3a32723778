"""Matrix products."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from pyneedle import _core
from pyneedle._core import Array
from pyneedle.autograd import modes
from pyneedle.autograd.node import OUTPUT, Node
from pyneedle.autograd.op import AccumulatingOp, Gradients, Op
from pyneedle.autograd.value import wrap
from pyneedle.ops.arguments import as_flag
from pyneedle.ops.unary import through_relu
from pyneedle.runtime import products

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

__all__ = ["MatMul", "linear", "matmul"]


class MatMul(Op):
    reads = ((1,), (0,))

    transposed = (False, False)
    """Which inputs lie column by column. Their gradients are made so too, which saves a copy."""

    def compute(self, a: Array, b: Array) -> Array:
        result = products.matmul(a, b)
        self.transposed = a.strides[-2] < a.strides[-1], b.strides[-2] < b.strides[-1]
        return result

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        for_a = None
        if node.needs(0):
            for_a = _product(grad, node.input(1).transpose(), self.transposed[0])
        if not node.needs(1):
            return for_a, None
        a = node.input(0)
        if len(node.input_shape(1)) == 2:
            # One long product, where a batch of them would have to be stored and summed.
            a, grad = _as_rows(a), _as_rows(grad)
        return for_a, _product(a.transpose(), grad, self.transposed[1])


def _product(a: Tensor, b: Tensor, transposed: bool) -> Tensor:
    return (b.transpose() @ a.transpose()).transpose() if transposed else a @ b


def _as_rows(tensor: Tensor) -> Tensor:
    if tensor.ndim == 2:
        return tensor
    return tensor.reshape((math.prod(tensor.shape[:-1]), tensor.shape[-1]))


def plus(gradient: Tensor, so_far: Tensor | None) -> Tensor:
    return gradient if so_far is None else so_far + gradient


def bias_gradient(grad: Tensor, node: Node, so_far: Gradients) -> Tensor | None:
    """For an op whose third input, if it has one, is added along the output's last axis."""
    if not node.needs(2):
        return None
    return plus(grad.sum_to(grad.shape[-1:]).reshape(node.input_shape(2)), so_far[2])


class Linear(AccumulatingOp):
    """relu(x @ weight + bias) as one kernel. The bias and the ReLU are optional."""

    def __init__(self, relu: bool = False) -> None:
        self.relu = relu
        self.reads = ((1, OUTPUT), (0, OUTPUT), (OUTPUT,)) if relu else ((1,), (0,))

    def compute(self, x: Array, weight: Array, bias: Array | None = None) -> Array:
        return _core.linear(x, weight, bias, self.relu)

    def gradient_onto(self, grad: Tensor, node: Node, so_far: Gradients) -> Gradients:
        if modes.thread.grad_enabled:
            return self._differentiable_gradient(grad, node, so_far)
        wanted = node.needs(0), node.needs(1), node.needs(2)
        for_x, for_weight, for_bias = _core.linear_backward(
            grad._array,
            node.array(0) if wanted[1] else None,
            node.array(1) if wanted[0] else None,
            node.array(OUTPUT) if self.relu else None,
            wanted,
            [None if part is None else part._array for part in (*so_far, None)[:3]],
        )
        if for_bias is not None:
            for_bias = for_bias.reshape(node.input_shape(2))
        return [None if part is None else wrap(part) for part in (for_x, for_weight, for_bias)]

    def _differentiable_gradient(self, grad: Tensor, node: Node, so_far: Gradients) -> Gradients:
        if self.relu:
            grad = through_relu(grad, node)
        for_x = for_weight = None
        if node.needs(0):
            for_x = plus(linear(grad, node.input(1).transpose()), so_far[0])
        if node.needs(1):
            for_weight = plus(_as_rows(node.input(0)).transpose() @ _as_rows(grad), so_far[1])
        return for_x, for_weight, bias_gradient(grad, node, so_far)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """As NumPy's: the leading axes broadcast, and a vector counts as a row or a column."""
    if getattr(b, "ndim", None) == 1 and a.ndim > 0:
        return matmul(a, b.unsqueeze(1)).squeeze(-1)
    if getattr(a, "ndim", None) == 1:
        return MatMul()(a.unsqueeze(0), b).squeeze(-2)
    return MatMul()(a, b)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    relu = as_flag("relu", relu)
    return Linear(relu)(x, weight) if bias is None else Linear(relu)(x, weight, bias)
