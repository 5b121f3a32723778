"""Comparisons, and the elementwise ops that choose between values."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from pyneedle._core import Array, Opcode, Step, elementwise, evaluate
from pyneedle.autograd.node import Node
from pyneedle.autograd.op import Gradients, Op
from pyneedle.autograd.value import Value, require_tensors, wrap
from pyneedle.ops.operands import Operand, argument, as_operand, as_tensor, stored
from pyneedle.runtime.dtypes import check_fits, is_floating, is_narrow, rounded

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

__all__ = [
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


def _as_compared(operand: Tensor | float, other: Tensor) -> Array | float:
    """PyTorch rounds what 16-bit floats are compared with, unless that promotes them."""
    if not is_narrow(other.dtype):
        return argument(operand)
    if not isinstance(operand, Value):
        return rounded(operand, other.dtype)
    gives_way = not is_floating(operand.dtype) or operand.ndim == 0 < other.ndim
    return (operand.detach().astype(other.dtype) if gives_way else operand)._array


def _comparison(opcode: Opcode) -> Callable[[Tensor, Operand], Tensor]:
    def compare(a: Tensor, b: Operand) -> Tensor:
        """A tensor of bool, outside any graph."""
        other = as_operand(b, a)
        left = _as_compared(a, other) if isinstance(other, Value) else argument(a)
        right = _as_compared(other, a) if isinstance(a, Value) else argument(other)
        return wrap(elementwise(opcode, (left, right)))

    return compare


eq = _comparison(Opcode.equal)
ne = _comparison(Opcode.not_equal)
lt = _comparison(Opcode.less)
le = _comparison(Opcode.less_equal)
gt = _comparison(Opcode.greater)
ge = _comparison(Opcode.greater_equal)


class MixedOp(Op):
    """An elementwise op, some of whose operands may be numbers. Those are not inputs.

    Unless a subclass says otherwise, each gradient reads all inputs.
    """

    arity: int
    opcode: Opcode
    rounds_numbers = True
    """Whether numbers first become the 16-bit dtype of the result, as in PyTorch."""

    def __init__(self, numbers: dict[int, float] | None = None) -> None:
        self.numbers = numbers or {}
        if not self.reads:
            inputs = range(self.arity - len(self.numbers))
            self.reads = (tuple(inputs),) * len(inputs)

    @classmethod
    def of(cls, *values: Operand) -> Tensor:
        beside = next((value for value in values if isinstance(value, Value.tensor_type)), None)
        if beside is None:
            kinds = ", ".join(type(value).__name__ for value in values)
            raise TypeError(f"{cls.__name__} needs a Tensor, but got {kinds}")
        operands = [as_operand(value, beside) for value in values]
        numbers = {at: x for at, x in enumerate(operands) if not isinstance(x, Value)}
        tensors = [x for x in operands if isinstance(x, Value)]
        dtype = tensors[0].dtype
        if is_narrow(dtype) and cls.rounds_numbers and all(x.dtype is dtype for x in tensors):
            numbers = {at: rounded(number, dtype) for at, number in numbers.items()}
        return cls(numbers)(*tensors)

    def operands(self, inputs: Iterable[Array]) -> list[Array | float]:
        operands: list[Array | float] = list(inputs)
        for at, number in self.numbers.items():
            operands.insert(at, number)
        return operands

    def saved_operands(self, node: Node) -> list[Array | float]:
        return self.operands(map(node.array, range(len(node.parents))))

    def compute(self, *inputs: Array) -> Array:
        return elementwise(self.opcode, self.operands(inputs))


class Where(MixedOp):
    arity = 3
    opcode = Opcode.where
    reads = ((), (0,), (0,))

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        sides = [at for at in (1, 2) if at not in self.numbers]
        gradients: list[Tensor | None] = [None]
        for position, side in enumerate(sides, 1):
            choices = (grad, 0) if side == 1 else (0, grad)
            gradients.append(where(node.input(0), *choices) if node.needs(position) else None)
        return gradients


class Maximum(MixedOp):
    """NaN wins. Equal operands share the gradient evenly."""

    arity = 2
    opcode = Opcode.maximum
    loses = Opcode.less

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        # The op is symmetric, so a tensor may come first.
        a, b = self.saved_operands(node)[:: -1 if 0 in self.numbers else 1]
        shared = where(wrap(elementwise(Opcode.equal, (a, b))), grad / 2, grad)
        return [
            where(wrap(elementwise(self.loses, pair)), 0, shared) if node.needs(position) else None
            for position, pair in enumerate(((a, b), (b, a)))
        ]


class Minimum(Maximum):
    opcode = Opcode.minimum
    loses = Opcode.greater


# Of (value, low, high): where each takes the gradient. Of flags, minimum is "and", maximum "or".
_CLIP_TAKES = (
    (Step(Opcode.greater_equal, 0, 1), Step(Opcode.less_equal, 0, 2), Step(Opcode.minimum, 3, 4)),
    (Step(Opcode.less, 0, 1), Step(Opcode.less, 1, 2), Step(Opcode.minimum, 3, 4)),
    (Step(Opcode.greater, 0, 2), Step(Opcode.less, 2, 1), Step(Opcode.maximum, 3, 4)),
)


class Clip(MixedOp):
    """Of a value and two bounds. A value that lies on a bound keeps the gradient."""

    arity = 3
    opcode = Opcode.clip

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        operands = self.saved_operands(node)
        takers = [steps for at, steps in enumerate(_CLIP_TAKES) if at not in self.numbers]
        return [
            where(wrap(evaluate(steps, operands)), grad, 0) if node.needs(position) else None
            for position, steps in enumerate(takers)
        ]


def where(condition: Operand, a: Operand, b: Operand) -> Tensor:
    """`a` where `condition` is not zero, and `b` elsewhere."""
    beside = next((x for x in (condition, a, b) if isinstance(x, Value.tensor_type)), None)
    if beside is not None:
        mask = as_tensor(condition, beside)
        condition = mask.detach() if mask.dtype.kind == "b" else mask.ne(0)
    return Where.of(condition, a, b)


def masked_fill(a: Tensor, mask: Operand, value: Operand) -> Tensor:
    """`value` where `mask` is set, in the dtype of `a`."""
    require_tensors("masked_fill", a)
    filler = as_operand(value, a)
    if isinstance(filler, Value):
        filler = filler.astype(a.dtype)
    elif not is_floating(a.dtype):
        filler = stored(filler, a)
    else:
        check_fits(filler, a.dtype)
    return where(mask, filler, a)


def maximum(a: Operand, b: Operand) -> Tensor:
    return Maximum.of(a, b)


def minimum(a: Operand, b: Operand) -> Tensor:
    return Minimum.of(a, b)


def clip(a: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """`a` within the bounds. If they cross, `max` wins."""
    if min is None and max is None:
        raise ValueError("clip needs min, max or both")
    # Infinite bounds would turn integers into floats.
    lowest, highest = (-math.inf, math.inf) if is_floating(a.dtype) else (-(2**63), 2**63 - 1)
    return Clip.of(a, lowest if min is None else min, highest if max is None else max)


clamp = clip
