"""Elementwise ops of two tensors, or of a tensor and a number."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from pyneedle._core import Array, Opcode, Step, elementwise, evaluate
from pyneedle.autograd.node import OUTPUT, Node
from pyneedle.autograd.op import Gradients, Op
from pyneedle.autograd.value import wrap
from pyneedle.ops.arguments import as_number
from pyneedle.ops.selection import where
from pyneedle.ops.unary import log
from pyneedle.runtime.dtypes import is_floating

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

__all__ = [
    "AddScalar",
    "DivScalar",
    "EWiseAdd",
    "EWiseDiv",
    "EWiseMul",
    "EWisePow",
    "MulScalar",
    "PowerScalar",
    "add",
    "add_scalar",
    "divide",
    "divide_scalar",
    "mul_scalar",
    "multiply",
    "power",
    "power_scalar",
    "subtract",
]


class BinaryOp(Op):
    opcode: Opcode

    def compute(self, a: Array, b: Array) -> Array:
        return elementwise(self.opcode, (a, b))


class EWiseAdd(BinaryOp):
    opcode = Opcode.add

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return grad, grad


class EWiseSub(Op):
    def compute(self, a: Array, b: Array) -> Array:
        if a.dtype.kind == b.dtype.kind == "b":
            raise TypeError("tensors of bool cannot be subtracted: use ^, or & with ~")
        return elementwise(Opcode.subtract, (a, b))

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return grad, -grad if node.needs(1) else None


class EWiseMul(BinaryOp):
    opcode = Opcode.multiply
    reads = ((1,), (0,))

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return [grad * node.input(1 - i) if node.needs(i) else None for i in (0, 1)]


class EWiseDiv(BinaryOp):
    opcode = Opcode.divide
    # Not the output, which `loss += ...` goes on to overwrite.
    reads = ((1,), (0, 1))

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        scaled = grad / node.input(1)
        return scaled, -scaled * (node.input(0) / node.input(1)) if node.needs(1) else None


def _flag(opcode: Opcode, tensor: Tensor, number: float) -> Tensor:
    return wrap(elementwise(opcode, (tensor._array, number)))


class EWisePow(BinaryOp):
    opcode = Opcode.power
    reads = ((0, 1), (0, 1, OUTPUT))

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        base, exponent = (node.input(i).astype(node.dtype) for i in (0, 1))
        # Where a factor is zero, the other is moved off its pole, so that the product is zero.
        for_base = for_exponent = None
        if node.needs(0):
            for_base = grad * exponent * base ** (exponent - _flag(Opcode.not_equal, exponent, 0))
        if node.needs(1):
            vanishes = _flag(Opcode.equal, base, 0) * _flag(Opcode.greater_equal, exponent, 0)
            for_exponent = grad * node.output() * log(base + vanishes)
        return for_base, for_exponent


class ScalarOp(Op):
    opcode: Opcode

    def __init__(self, scalar: float) -> None:
        self.scalar = as_number(scalar)

    def compute(self, a: Array) -> Array:
        return elementwise(self.opcode, (a, self.scalar))


class AddScalar(ScalarOp):
    opcode = Opcode.add

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (grad,)


class MulScalar(ScalarOp):
    opcode = Opcode.multiply

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (grad * self.scalar,)


class DivScalar(ScalarOp):
    opcode = Opcode.divide

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (grad / self.scalar,)


_ONE_OVER_ROOT = (Step(Opcode.sqrt, 0), Step(Opcode.divide, 1, 2))


def check_exponent(base: Array, exponent: float) -> None:
    if isinstance(exponent, int) and exponent < 0 and not is_floating(base.dtype):
        raise ValueError(
            f"a tensor of {base.dtype} cannot be raised to the power {exponent}: convert it to "
            f"floats, or write {float(exponent)}"
        )


class PowerScalar(ScalarOp):
    opcode = Opcode.power
    reads = ((0,),)

    def compute(self, a: Array) -> Array:
        check_exponent(a, self.scalar)
        if self.scalar == 2 and is_floating(a.dtype):
            return elementwise(Opcode.multiply, (a, a))
        # As in PyTorch, these are roots, which differ from pow at -0.0 and at minus infinity.
        if self.scalar == 0.5:
            return elementwise(Opcode.sqrt, (a,))
        if self.scalar == -0.5:
            return evaluate(_ONE_OVER_ROOT, (a, 1))
        return super().compute(a)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        if self.scalar == 0:
            return (grad * 0,)
        base = node.input(0)
        return (grad * self.scalar * (base if self.scalar == 2 else base ** (self.scalar - 1)),)


class ReflectedScalarOp(ScalarOp):
    """The number is the left operand."""

    def compute(self, a: Array) -> Array:
        return elementwise(self.opcode, (self.scalar, a))


class ScalarSub(ReflectedScalarOp):
    opcode = Opcode.subtract

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (-grad,)


class ScalarDiv(ReflectedScalarOp):
    opcode = Opcode.divide
    reads = ((0,),)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (-grad * self(node.input(0)) / node.input(0),)


class ScalarPow(ReflectedScalarOp):
    opcode = Opcode.power
    reads = ((0, OUTPUT),)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        if self.scalar == 0:
            exponent = node.input(0)
            return (grad * where(exponent >= 0, 0, node.output() * -math.inf),)
        return (grad * node.output() * (math.log(self.scalar) if self.scalar > 0 else math.nan),)


def add(a: Tensor, b: Tensor) -> Tensor:
    return EWiseAdd()(a, b)


def subtract(a: Tensor, b: Tensor) -> Tensor:
    return EWiseSub()(a, b)


def multiply(a: Tensor, b: Tensor) -> Tensor:
    return EWiseMul()(a, b)


def divide(a: Tensor, b: Tensor) -> Tensor:
    return EWiseDiv()(a, b)


def power(a: Tensor, b: Tensor) -> Tensor:
    return EWisePow()(a, b)


def add_scalar(a: Tensor, scalar: float) -> Tensor:
    return AddScalar(scalar)(a)


def mul_scalar(a: Tensor, scalar: float) -> Tensor:
    return MulScalar(scalar)(a)


def divide_scalar(a: Tensor, scalar: float) -> Tensor:
    return DivScalar(scalar)(a)


def power_scalar(a: Tensor, scalar: float) -> Tensor:
    return PowerScalar(scalar)(a)
