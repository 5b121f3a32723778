"""Elementwise ops of one tensor."""

from __future__ import annotations

import builtins
import math
from typing import TYPE_CHECKING

from pyneedle._core import Array, Opcode, elementwise
from pyneedle.autograd.node import OUTPUT, Node
from pyneedle.autograd.op import Gradients, Op
from pyneedle.autograd.value import wrap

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
    "sigmoid",
    "sin",
    "sqrt",
    "tanh",
]


class UnaryOp(Op):
    opcode: Opcode

    def compute(self, a: Array) -> Array:
        return elementwise(self.opcode, (a,))


class Negate(Op):
    def compute(self, a: Array) -> Array:
        if a.dtype.kind == "b":
            raise TypeError("a tensor of bool cannot be negated: ~ inverts it")
        return elementwise(Opcode.negative, (a,))

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (-grad,)


class Exp(UnaryOp):
    opcode = Opcode.exp
    reads = ((OUTPUT,),)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (grad * node.output(),)


class Log(UnaryOp):
    opcode = Opcode.log
    reads = ((0,),)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (grad / node.input(0),)


class Tanh(UnaryOp):
    opcode = Opcode.tanh
    reads = ((OUTPUT,),)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (grad * (1 - node.output() ** 2),)


class Sigmoid(UnaryOp):
    opcode = Opcode.sigmoid
    reads = ((OUTPUT,),)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        output = node.output()
        return (grad * (1 - output) * output,)


class Sqrt(UnaryOp):
    opcode = Opcode.sqrt
    reads = ((OUTPUT,),)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (grad / (2 * node.output()),)


class Log1p(UnaryOp):
    opcode = Opcode.log1p
    reads = ((0,),)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (grad / (node.input(0) + 1),)


class Abs(UnaryOp):
    opcode = Opcode.absolute
    reads = ((0,),)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (grad * wrap(elementwise(Opcode.sign, (node.array(0),))),)


class Sin(UnaryOp):
    opcode = Opcode.sin
    reads = ((0,),)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (grad * cos(node.input(0)),)


class Cos(UnaryOp):
    opcode = Opcode.cos
    reads = ((0,),)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (-grad * sin(node.input(0)),)


class Erf(UnaryOp):
    opcode = Opcode.erf
    reads = ((0,),)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (grad * (2 / math.sqrt(math.pi)) * exp(-(node.input(0) ** 2)),)


class ReLU(UnaryOp):
    opcode = Opcode.relu
    # The next layer keeps the output anyway, so the input can be freed.
    reads = ((OUTPUT,),)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (through_relu(grad, node),)


class ReLUGate(Op):
    """Its first input where the second is positive, and zero elsewhere."""

    reads = ((1,),)

    def compute(self, grad: Array, output: Array) -> Array:
        return elementwise(Opcode.relu_gate, (grad, output))

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (ReLUGate()(grad, node.input(1)) if node.needs(0) else None,)


def through_relu(grad: Tensor, node: Node) -> Tensor:
    """Take `grad` back through the ReLU that ends `node`'s op."""
    return ReLUGate()(grad, node.output().detach())


def negate(a: Tensor) -> Tensor:
    return Negate()(a)


def exp(a: Tensor) -> Tensor:
    return Exp()(a)


def log(a: Tensor) -> Tensor:
    return Log()(a)


def tanh(a: Tensor) -> Tensor:
    return Tanh()(a)


def relu(a: Tensor) -> Tensor:
    return ReLU()(a)


def sigmoid(a: Tensor) -> Tensor:
    return Sigmoid()(a)


def sqrt(a: Tensor) -> Tensor:
    return Sqrt()(a)


def log1p(a: Tensor) -> Tensor:
    return Log1p()(a)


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
