"""ReLU's relatives."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from pyneedle._core import Array, Opcode, elementwise
from pyneedle.autograd.node import OUTPUT, Node
from pyneedle.autograd.op import Gradients, Op
from pyneedle.autograd.value import wrap
from pyneedle.ops.arguments import as_number
from pyneedle.ops.formula import Formula, FormulaOp
from pyneedle.ops.unary import Gate, UnaryOp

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


def _gelu_slope(f: Any, grad: Any, x: Any) -> Any:
    return grad * (_normal_cdf(f, x) + x * _normal_density(f, x))


class GELU(FormulaOp):
    value = Formula(lambda f, x: x * _normal_cdf(f, x), Opcode.gelu)
    slopes = (Formula(_gelu_slope, Opcode.gelu_slope),)


class TanhGELU(FormulaOp):
    value = Formula(lambda f, x: x * f.sigmoid(x * (x * x * _CUBIC + _LINEAR)))
    slopes = (Formula(_tanh_gelu_slope),)


class SiLU(FormulaOp):
    value = Formula(lambda f, x: x * f.sigmoid(x), Opcode.silu)
    slopes = (Formula(_silu_slope, Opcode.silu_slope),)


class ReLU6(UnaryOp):
    opcode = Opcode.relu6
    # The next layer keeps the output anyway, so the input can be freed.
    reads = ((OUTPUT,),)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (ReLU6Gate()(grad, node.output().detach()),)


class ReLU6Gate(Gate):
    def compute(self, grad: Array, output: Array) -> Array:
        return elementwise(Opcode.relu6_gate, (grad, output))


class LeakyReLU(Op):
    def __init__(self, negative_slope: float) -> None:
        self.gate = LeakyReLUGate(float(as_number(negative_slope)))
        # Unless the slope is negative, the output is positive exactly where the input is.
        self.reads = ((OUTPUT if self.gate.slope >= 0 else 0,),)

    def compute(self, x: Array) -> Array:
        return self.gate.compute(x, x)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (self.gate(grad, wrap(node.array(self.reads[0][0]))),)


class LeakyReLUGate(Gate):
    def __init__(self, slope: float) -> None:
        self.slope = slope

    def compute(self, grad: Array, x: Array) -> Array:
        return elementwise(Opcode.leaky_gate, (grad, x, self.slope))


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
