"""Matrix products."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from pyneedle import _core
from pyneedle._core import Array, Precision
from pyneedle.autograd import autocasting, modes
from pyneedle.autograd.node import OUTPUT, Node
from pyneedle.autograd.op import AccumulatingOp, Gradients, Op
from pyneedle.autograd.value import wrap
from pyneedle.ops.arguments import as_flag
from pyneedle.ops.casts import is_activation, lowered
from pyneedle.ops.reductions import SumTo
from pyneedle.ops.unary import through_relu
from pyneedle.runtime import products
from pyneedle.runtime.dtypes import FLOAT32, DType, float32_if_narrow

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

__all__ = ["MatMul", "linear", "matmul"]


def precision_of(factors: DType | None, result: DType | None = None) -> Precision | None:
    """For a product whose operands autocast rounds to `factors`. None leaves it to them."""
    return None if factors is None else Precision(factors, result)


class MatMul(Op):
    reads = ((1,), (0,))
    _makes_gradients = True

    transposed = (False, False)
    """Which inputs lie column by column. Their gradients are made so too, which saves a copy."""

    def __init__(self, factors: DType | None = None, result: DType | None = None) -> None:
        self.factors, self.precision = factors, precision_of(factors, result)

    def compute(self, a: Array, b: Array) -> Array:
        result = products.matmul(a, b, self.precision)
        self.transposed = a.strides[-2] < a.strides[-1], b.strides[-2] < b.strides[-1]
        return result

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        for_a = None
        if node.needs(0):
            for_a = self._for_input(0, node, grad, node.input(1).transpose())
        if not node.needs(1):
            return for_a, None
        a = node.input(0)
        if len(node.input_shape(1)) == 2:
            # One long product, where a batch of them would have to be stored and summed.
            a, grad = _as_rows(a), _as_rows(grad)
        return for_a, self._for_input(1, node, a.transpose(), grad)

    def _for_input(self, position: int, node: Node, a: Tensor, b: Tensor) -> Tensor:
        """`a @ b`, in the layout of that input, and under autocast in its dtype."""
        product = MatMul(self.factors, node.input_dtype(position))
        if self.transposed[position]:
            return product(b.transpose(), a.transpose()).transpose()
        return product(a, b)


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
    sums = SumTo(grad.shape[-1:], float32_if_narrow(grad.dtype))(grad)
    return plus(sums.reshape(node.input_shape(2)), so_far[2])


class Linear(AccumulatingOp):
    """relu(x @ weight + bias) as one kernel. The bias and the ReLU are optional."""

    _makes_gradients = True

    def __init__(self, relu: bool = False, factors: DType | None = None) -> None:
        self.relu, self.factors = relu, factors
        self.reads = ((1, OUTPUT), (0, OUTPUT), (OUTPUT,)) if relu else ((1,), (0,))

    def compute(self, x: Array, weight: Array, bias: Array | None = None) -> Array:
        result = _core.linear(x, weight, bias, self.relu, precision_of(self.factors))
        # Its gradient is made in its layout, and backward may not have it to look at.
        self.is_transposed = weight.strides[0] < weight.strides[1]
        return result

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
            precision_of(self.factors, FLOAT32),
            self.is_transposed,
        )
        if for_bias is not None:
            for_bias = for_bias.reshape(node.input_shape(2))
        return [None if part is None else wrap(part) for part in (for_x, for_weight, for_bias)]

    def _differentiable_gradient(self, grad: Tensor, node: Node, so_far: Gradients) -> Gradients:
        if self.relu:
            grad = through_relu(grad, node)
        for_x = for_weight = None
        if node.needs(0):
            for_x = plus(Linear(False, self.factors)(grad, node.input(1).transpose()), so_far[0])
        if node.needs(1):
            rows = _as_rows(node.input(0)).transpose(), _as_rows(grad)
            for_weight = plus(MatMul(self.factors, FLOAT32)(*rows), so_far[1])
        return for_x, for_weight, bias_gradient(grad, node, so_far)


def _product(a: Tensor, b: Tensor) -> Tensor:
    if (factors := autocasting.dtype_for("matmul", a, b)) is None:
        return MatMul()(a, b)
    return MatMul(factors)(*(lowered(x, factors) if is_activation(x) else x for x in (a, b)))


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """As NumPy's: the leading axes broadcast, and a vector counts as a row or a column."""
    if getattr(b, "ndim", None) == 1 and a.ndim > 0:
        return matmul(a, b.unsqueeze(1)).squeeze(-1)
    if getattr(a, "ndim", None) == 1:
        return _product(a.unsqueeze(0), b).squeeze(-2)
    return _product(a, b)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    parameters = (weight,) if bias is None else (weight, bias)
    factors = autocasting.dtype_for("linear", x, *parameters)
    return Linear(as_flag("relu", relu), factors)(lowered(x, factors), *parameters)
