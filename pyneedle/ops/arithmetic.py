"""Elementwise ops of two tensors, or of a tensor and a number."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING

from pyneedle._core import Array, Opcode, elementwise
from pyneedle.autograd.node import OUTPUT, Node
from pyneedle.autograd.op import Gradients, Op
from pyneedle.ops.arguments import as_number
from pyneedle.ops.casts import cast_for
from pyneedle.ops.formula import Formula
from pyneedle.ops.selection import where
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
        for_a = grad * node.input(1) if node.needs(0) else None
        if not node.needs(1):
            return for_a, None
        # Summed now, so that an outer product's backward holds one whole product and not two.
        if for_a is not None and node.input_shape(0) != node.shape:
            for_a = for_a.sum_to(node.input_shape(0))
        return for_a, grad * node.input(0)


class EWiseDiv(BinaryOp):
    opcode = Opcode.divide
    # Not the output, which `loss += ...` goes on to overwrite.
    reads = ((1,), (0, 1))
    for_divisor = Formula(lambda _, scaled, a, b: -scaled * (a / b))

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        scaled = grad / node.input(1)
        if not node.needs(1):
            return scaled, None
        return scaled, self.for_divisor.of_tensors(scaled, node.input(0), node.input(1))


class EWisePow(BinaryOp):
    opcode = Opcode.power
    reads = ((0, 1), (0, 1, OUTPUT))
    # Where a factor is zero, the other is moved off its pole, so that the product is zero.
    for_base = Formula(lambda f, grad, a, b: grad * b * f.power(a, b - f.not_equal(b, 0)))
    for_exponent = Formula(
        lambda f, grad, a, b, y: grad * y * f.log(a + f.equal(a, 0) * f.greater_equal(b, 0))
    )

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        operands = [node.input(i).astype(node.dtype) for i in (0, 1)]
        return (
            self.for_base.of_tensors(grad, *operands) if node.needs(0) else None,
            self.for_exponent.of_tensors(grad, *operands, node.output()) if node.needs(1) else None,
        )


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


def check_exponent(base: Array, exponent: float) -> None:
    if isinstance(exponent, int) and exponent < 0 and not is_floating(base.dtype):
        raise ValueError(
            f"a tensor of {base.dtype} cannot be raised to the power {exponent}: convert it to "
            f"floats, or write {float(exponent)}"
        )


@functools.lru_cache(maxsize=64)
def _power_formulas(exponent: float) -> tuple[Formula, Formula]:
    """For floats: the value, and the gradient."""
    return (
        Formula(lambda _, x: x**exponent),
        Formula(lambda _, grad, x: grad * exponent * (x if exponent == 2 else x ** (exponent - 1))),
    )


class PowerScalar(ScalarOp):
    opcode = Opcode.power
    reads = ((0,),)

    def compute(self, a: Array) -> Array:
        check_exponent(a, self.scalar)
        if self.scalar == 1 or not (is_floating(a.dtype) or self.scalar in (0.5, -0.5)):
            return super().compute(a)
        return _power_formulas(self.scalar)[0](a)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        if self.scalar == 0:
            return (grad * 0,)
        return (_power_formulas(self.scalar)[1].of_tensors(grad, node.input(0)),)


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
    return EWisePow()(cast_for("pow", a), cast_for("pow", b))


def add_scalar(a: Tensor, scalar: float) -> Tensor:
    return AddScalar(scalar)(a)


def mul_scalar(a: Tensor, scalar: float) -> Tensor:
    return MulScalar(scalar)(a)


def divide_scalar(a: Tensor, scalar: float) -> Tensor:
    return DivScalar(scalar)(a)


def power_scalar(a: Tensor, scalar: float) -> Tensor:
    return PowerScalar(scalar)(cast_for("pow", a))


def scalar_to_the(a: Tensor, scalar: float) -> Tensor:
    return ScalarPow(scalar)(cast_for("pow", a))
