"""ReLU's relatives."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from pyneedle._core import Array, Opcode, Step, evaluate
from pyneedle.autograd.node import OUTPUT, Node
from pyneedle.autograd.op import Gradients, Op
from pyneedle.autograd.value import wrap
from pyneedle.ops.arguments import as_number
from pyneedle.ops.formula import Formula, FormulaOp

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

__all__ = ["gelu", "leaky_relu", "relu6", "silu"]

# (1 + tanh(u)) / 2 is sigmoid(2u), and these are the coefficients of 2u.
_LINEAR = 2 * math.sqrt(2 / math.pi)
_CUBIC = 0.044715 * _LINEAR


def _normal_cdf(f: Any, x: Any) -> Any:
    return 0.5 + 0.5 * f.erf(x * math.sqrt(0.5))


def _normal_density(f: Any, x: Any) -> Any:
    return f.exp(x * x * -0.5) * (1 / math.sqrt(2 * math.pi))


def _tanh_gelu_slope(f: Any, grad: Any, x: Any) -> Any:
    cubic = x * x * _CUBIC
    gate = f.sigmoid(x * (cubic + _LINEAR))
    return grad * gate * (1 + (1 - gate) * x * (3 * cubic + _LINEAR))


def _silu_slope(f: Any, grad: Any, x: Any) -> Any:
    gate = f.sigmoid(x)
    return grad * gate * (1 + (1 - gate) * x)


class GELU(FormulaOp):
    value = Formula(lambda f, x: x * _normal_cdf(f, x))
    slopes = (Formula(lambda f, grad, x: grad * (_normal_cdf(f, x) + x * _normal_density(f, x))),)


class TanhGELU(FormulaOp):
    value = Formula(lambda f, x: x * f.sigmoid(x * (x * x * _CUBIC + _LINEAR)))
    slopes = (Formula(_tanh_gelu_slope),)


class SiLU(FormulaOp):
    value = Formula(lambda f, x: x * f.sigmoid(x))
    slopes = (Formula(_silu_slope),)


class ReLU6(Op):
    # The next layer keeps the output anyway, so the input can be freed.
    reads = ((OUTPUT,),)
    value = Formula(lambda f, x: f.minimum(f.relu(x), 6))

    def compute(self, x: Array) -> Array:
        return self.value(x)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (ReLU6Gate()(grad, node.output().detach()),)


class _Gate(Op):
    """Scales its first input by a step function of its second, so it is its own gradient."""

    reads = ((1,),)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (self(grad, node.input(1)) if node.needs(0) else None,)


class ReLU6Gate(_Gate):
    value = Formula(lambda f, grad, y: f.relu_gate(f.relu_gate(grad, y), 6 - y))

    def compute(self, grad: Array, output: Array) -> Array:
        return self.value(grad, output)


class LeakyReLU(Op):
    # Of (x, slope, 0).
    steps = (Step(Opcode.greater, 0, 2), Step(Opcode.multiply, 0, 1), Step(Opcode.where, 3, 0, 4))

    def __init__(self, negative_slope: float) -> None:
        self.slope = float(as_number(negative_slope))
        # Unless the slope is negative, the output is positive exactly where the input is.
        self.reads = ((OUTPUT if self.slope >= 0 else 0,),)

    def compute(self, x: Array) -> Array:
        return evaluate(self.steps, (x, self.slope, 0))

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (LeakyReLUGate(self.slope)(grad, wrap(node.array(self.reads[0][0]))),)


class LeakyReLUGate(_Gate):
    # Of (grad, x, slope, 0).
    steps = (Step(Opcode.greater, 1, 3), Step(Opcode.multiply, 0, 2), Step(Opcode.where, 4, 0, 5))

    def __init__(self, slope: float) -> None:
        self.slope = slope

    def compute(self, grad: Array, x: Array) -> Array:
        return evaluate(self.steps, (grad, x, self.slope, 0))


def check_approximation(approximate: str) -> str:
    if approximate not in ("none", "tanh"):
        raise ValueError(f'GELU\'s approximate must be "none" or "tanh", not {approximate!r}')
    return approximate


def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    return TanhGELU()(x) if check_approximation(approximate) == "tanh" else GELU()(x)


def silu(x: Tensor) -> Tensor:
    return SiLU()(x)


def relu6(x: Tensor) -> Tensor:
    return ReLU6()(x)


def leaky_relu(x: Tensor, negative_slope: float = 0.01) -> Tensor:
    return LeakyReLU(negative_slope)(x)
