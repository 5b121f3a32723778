"""Elementwise ops of one tensor."""

from __future__ import annotations

import builtins
import math
from typing import TYPE_CHECKING

from pyneedle import _core
from pyneedle._core import Array, Opcode, elementwise
from pyneedle.autograd.node import OUTPUT, Node
from pyneedle.autograd.op import Gradients, Op
from pyneedle.autograd.value import wrap
from pyneedle.ops.casts import cast_for
from pyneedle.ops.formula import Formula

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

__all__ = [
    "Exp",
    "Log",
    "Negate",
    "ReLU",
    "Tanh",
    "abs",
    "absolute",
    "cos",
    "erf",
    "exp",
    "log",
    "log1p",
    "negate",
    "relu",
    "rsqrt",
    "sigmoid",
    "sign",
    "sin",
    "sqrt",
    "square",
    "tanh",
]


class UnaryOp(Op):
    opcode: Opcode

    def compute(self, a: Array) -> Array:
        return elementwise(self.opcode, (a,))


class _SlopedOp(UnaryOp):
    slope: Formula
    """Takes the output's gradient, and the one value that `reads` names."""

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        saved = node.output() if self.reads[0] == (OUTPUT,) else node.input(0)
        return (self.slope.of_tensors(grad, saved),)


class StepFunction(Op):
    """An op that is constant between its jumps."""

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        zero = wrap(_core.full(grad.device, (), grad.dtype, 0))
        return [
            zero.broadcast_to(node.input_shape(position)) if node.needs(position) else None
            for position in range(len(node.parents))
        ]


class Negate(Op):
    def compute(self, a: Array) -> Array:
        if a.dtype.kind == "b":
            raise TypeError("a tensor of bool cannot be negated: ~ inverts it")
        return elementwise(Opcode.negative, (a,))

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (-grad,)


class Exp(_SlopedOp):
    opcode = Opcode.exp
    reads = ((OUTPUT,),)
    slope = Formula(lambda _, grad, y: grad * y)


class Log(_SlopedOp):
    opcode = Opcode.log
    reads = ((0,),)
    slope = Formula(lambda _, grad, x: grad / x)


class Tanh(_SlopedOp):
    opcode = Opcode.tanh
    reads = ((OUTPUT,),)
    slope = Formula(lambda _, grad, y: grad * (1 - y**2))


class Sigmoid(_SlopedOp):
    opcode = Opcode.sigmoid
    reads = ((OUTPUT,),)
    slope = Formula(lambda _, grad, y: grad * (1 - y) * y)


class Sqrt(_SlopedOp):
    opcode = Opcode.sqrt
    reads = ((OUTPUT,),)
    slope = Formula(lambda _, grad, y: grad / (2 * y))


class Rsqrt(_SlopedOp):
    reads = ((OUTPUT,),)
    value = Formula(lambda _, x: x**-0.5)
    slope = Formula(lambda _, grad, y: -0.5 * grad * y**3)

    def compute(self, a: Array) -> Array:
        return self.value(a)


class Log1p(_SlopedOp):
    opcode = Opcode.log1p
    reads = ((0,),)
    slope = Formula(lambda _, grad, x: grad / (x + 1))


class Abs(_SlopedOp):
    opcode = Opcode.absolute
    reads = ((0,),)
    slope = Formula(lambda f, grad, x: grad * f.sign(x))


class Sign(StepFunction, UnaryOp):
    opcode = Opcode.sign


class Sin(_SlopedOp):
    opcode = Opcode.sin
    reads = ((0,),)
    slope = Formula(lambda f, grad, x: grad * f.cos(x))


class Cos(_SlopedOp):
    opcode = Opcode.cos
    reads = ((0,),)
    slope = Formula(lambda f, grad, x: -grad * f.sin(x))


class Erf(_SlopedOp):
    opcode = Opcode.erf
    reads = ((0,),)
    slope = Formula(lambda f, grad, x: grad * (2 / math.sqrt(math.pi)) * f.exp(-(x**2)))


class ReLU(UnaryOp):
    opcode = Opcode.relu
    # The next layer keeps the output anyway, so the input can be freed.
    reads = ((OUTPUT,),)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (through_relu(grad, node),)


class Gate(Op):
    """Scales its first input by a step function of its second, so it is its own gradient."""

    reads = ((1,),)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (self(grad, node.input(1)) if node.needs(0) else None,)


class ReLUGate(Gate):
    """Its first input where the second is positive, and zero elsewhere."""

    def compute(self, grad: Array, output: Array) -> Array:
        return elementwise(Opcode.relu_gate, (grad, output))


def through_relu(grad: Tensor, node: Node) -> Tensor:
    """Take `grad` back through the ReLU that ends `node`'s op."""
    return ReLUGate()(grad, node.output().detach())


def negate(a: Tensor) -> Tensor:
    return Negate()(a)


def exp(a: Tensor) -> Tensor:
    return Exp()(cast_for("exp", a))


def log(a: Tensor) -> Tensor:
    return Log()(cast_for("log", a))


def tanh(a: Tensor) -> Tensor:
    return Tanh()(a)


def relu(a: Tensor) -> Tensor:
    return ReLU()(a)


def sigmoid(a: Tensor) -> Tensor:
    return Sigmoid()(a)


def sqrt(a: Tensor) -> Tensor:
    return Sqrt()(a)


def rsqrt(a: Tensor) -> Tensor:
    return Rsqrt()(cast_for("rsqrt", a))


def square(a: Tensor) -> Tensor:
    return a**2


def sign(a: Tensor) -> Tensor:
    """-1, 0 or 1. As in PyTorch, that of NaN is 0."""
    return Sign()(a)


def log1p(a: Tensor) -> Tensor:
    return Log1p()(cast_for("log1p", a))


def sin(a: Tensor) -> Tensor:
    return Sin()(a)


def cos(a: Tensor) -> Tensor:
    return Cos()(a)


def erf(a: Tensor) -> Tensor:
    return Erf()(a)


def absolute(a: Tensor) -> Tensor:
    return Abs()(a)


# Python's own, which calls `absolute` for a Tensor: a star import must not break `abs(-1)`.
abs = builtins.abs
