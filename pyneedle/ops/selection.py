"""Comparisons, and the elementwise ops that choose between values."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from pyneedle._core import Array, Opcode, Step, elementwise, evaluate
from pyneedle.autograd.node import Node
from pyneedle.autograd.op import Gradients, Op
from pyneedle.autograd.value import Value, wrap
from pyneedle.ops.operands import Operand, argument, as_operand, as_tensor

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

__all__ = [
    "Clip",
    "Maximum",
    "Minimum",
    "Where",
    "clamp",
    "clip",
    "eq",
    "ge",
    "gt",
    "le",
    "lt",
    "masked_fill",
    "maximum",
    "minimum",
    "ne",
    "where",
]


def _comparison(opcode: Opcode) -> Callable[[Tensor, Operand], Tensor]:
    def compare(a: Tensor, b: Operand) -> Tensor:
        """A tensor of bool, outside any graph."""
        return wrap(elementwise(opcode, (argument(a), argument(as_operand(b, a)))))

    return compare


eq = _comparison(Opcode.equal)
ne = _comparison(Opcode.not_equal)
lt = _comparison(Opcode.less)
le = _comparison(Opcode.less_equal)
gt = _comparison(Opcode.greater)
ge = _comparison(Opcode.greater_equal)


class _MixedOp(Op):
    """An elementwise op, some of whose operands may be numbers. Those are not inputs."""

    opcode: Opcode

    def __init__(self, numbers: dict[int, float] | None = None) -> None:
        self.numbers = numbers or {}

    @classmethod
    def of(cls, *values: Operand) -> Tensor:
        beside = next((value for value in values if isinstance(value, Value.tensor_type)), None)
        if beside is None:
            kinds = ", ".join(type(value).__name__ for value in values)
            raise TypeError(f"{cls.__name__} needs a Tensor, but got {kinds}")
        operands = [as_operand(value, beside) for value in values]
        numbers = {at: x for at, x in enumerate(operands) if not isinstance(x, Value)}
        return cls(numbers)(*[x for x in operands if isinstance(x, Value)])

    def compute(self, *inputs: Array) -> Array:
        arguments: list[Array | float] = list(inputs)
        for at, number in self.numbers.items():
            arguments.insert(at, number)
        return elementwise(self.opcode, arguments)


class Where(_MixedOp):
    opcode = Opcode.where
    reads = ((), (0,), (0,))

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        sides = [at for at in (1, 2) if at not in self.numbers]
        gradients: list[Tensor | None] = [None]
        for position, side in enumerate(sides, 1):
            choices = (grad, 0) if side == 1 else (0, grad)
            gradients.append(where(node.input(0), *choices) if node.needs(position) else None)
        return gradients


class Maximum(_MixedOp):
    """NaN wins. Equal operands share the gradient evenly."""

    opcode = Opcode.maximum
    loses = Opcode.less

    def __init__(self, numbers: dict[int, float] | None = None) -> None:
        super().__init__(numbers)
        self.reads = ((0,),) if numbers else ((0, 1), (0, 1))

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        a = node.array(0)
        b = next(iter(self.numbers.values())) if self.numbers else node.array(1)
        shared = where(wrap(elementwise(Opcode.equal, (a, b))), grad / 2, grad)
        return [
            where(wrap(elementwise(self.loses, pair)), 0, shared) if node.needs(position) else None
            for position, pair in enumerate(((a, b), (b, a)))
        ]


class Minimum(Maximum):
    opcode = Opcode.minimum
    loses = Opcode.greater


_CLIPPED = (Step(Opcode.maximum, 0, 1), Step(Opcode.minimum, 3, 2))


class Clip(Op):
    """The gradient passes where the value lies within the bounds, or on one."""

    reads = ((0,),)

    def __init__(self, low: float | None, high: float | None) -> None:
        self.low, self.high = low, high

    def compute(self, a: Array) -> Array:
        # Infinite bounds would turn integers into floats.
        lowest, highest = (-math.inf, math.inf) if a.dtype.kind == "f" else (-(2**63), 2**63 - 1)
        low = lowest if self.low is None else self.low
        return evaluate(_CLIPPED, (a, low, highest if self.high is None else self.high))

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        a = node.array(0)
        return (where(wrap(elementwise(Opcode.equal, (a, self.compute(a)))), grad, 0),)


def where(condition: Operand, a: Operand, b: Operand) -> Tensor:
    """`a` where `condition` is not zero, and `b` elsewhere."""
    beside = next((x for x in (condition, a, b) if isinstance(x, Value.tensor_type)), None)
    if beside is not None:
        mask = as_tensor(condition, beside)
        condition = mask.detach() if mask.dtype.kind == "b" else mask.ne(0)
    return Where.of(condition, a, b)


def masked_fill(a: Tensor, mask: Operand, value: Operand) -> Tensor:
    return where(mask, value, a)


def maximum(a: Operand, b: Operand) -> Tensor:
    return Maximum.of(a, b)


def minimum(a: Operand, b: Operand) -> Tensor:
    return Minimum.of(a, b)


def clip(a: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """`a` within the bounds. If they cross, `max` wins."""
    if min is None and max is None:
        raise ValueError("clip needs min, max or both")
    low, high = (None if bound is None else as_operand(bound, a) for bound in (min, max))
    if not isinstance(low, Value) and not isinstance(high, Value):
        return Clip(low, high)(a)
    raised = a if low is None else maximum(a, low)
    return raised if high is None else minimum(raised, high)


clamp = clip
