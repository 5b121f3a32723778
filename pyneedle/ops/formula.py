"""Elementwise formulas, written as Python arithmetic and run as one launch."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pyneedle._core import Array, Opcode, Step, evaluate
from pyneedle.autograd import modes
from pyneedle.autograd.node import Node
from pyneedle.autograd.op import Gradients, Op, first_order
from pyneedle.ops import unary

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor


def _operator(opcode: Opcode, reflected: bool = False) -> Callable[[_Term, Any], _Term]:
    return lambda a, b: _Term(opcode, (b, a) if reflected else (a, b))


@dataclass(frozen=True, eq=False)
class _Term:
    """An input, or an op on terms and numbers."""

    opcode: Opcode = Opcode.copy
    operands: tuple[_Term | float, ...] = ()

    __add__ = __radd__ = _operator(Opcode.add)
    __mul__ = __rmul__ = _operator(Opcode.multiply)
    __sub__ = _operator(Opcode.subtract)
    __rsub__ = _operator(Opcode.subtract, reflected=True)
    __truediv__ = _operator(Opcode.divide)

    def __neg__(self) -> _Term:
        return _Term(Opcode.negative, (self,))


class _Functions:
    """Every opcode, as a function of terms."""

    def __getattr__(self, name: str) -> Callable[..., _Term]:
        return lambda *operands: _Term(Opcode[name], operands)


class Formula:
    """Compiles `definition(f, *inputs)`, in which `f.exp` and the like name the opcodes."""

    def __init__(self, definition: Callable[..., Any]) -> None:
        self.definition = definition
        inputs = [_Term() for _ in list(inspect.signature(definition).parameters)[1:]]
        self.constants: list[float] = []
        terms: list[_Term] = []

        def gather(value: _Term | float) -> None:
            if not isinstance(value, _Term):
                if value not in self.constants:
                    self.constants.append(value)
            elif value.operands and value not in terms:
                for operand in value.operands:
                    gather(operand)
                terms.append(value)

        gather(definition(_Functions(), *inputs))
        values = [*inputs, *self.constants, *terms]
        self.steps = [Step(term.opcode, *map(values.index, term.operands)) for term in terms]

    def __call__(self, *arrays: Array) -> Array:
        return evaluate(self.steps, [*arrays, *self.constants])


class FormulaOp(Op):
    """An op with a formula for its value, and one for each input's gradient."""

    value: Formula
    slopes: tuple[Formula, ...]
    """Each takes the output's gradient, and then the inputs."""

    has_second_derivative = True
    """Then the slopes may use only the functions of `unary`, so that they also run on Tensors."""

    def __init__(self) -> None:
        self.reads = (tuple(range(len(self.slopes))),) * len(self.slopes)

    def compute(self, *arrays: Array) -> Array:
        return self.value(*arrays)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        positions = range(len(self.slopes))

        def apply(slope: Formula) -> Tensor:
            if modes.thread.grad_enabled and self.has_second_derivative:
                result: Tensor = slope.definition(unary, grad, *map(node.input, positions))
                return result
            return first_order(slope(grad._array, *map(node.array, positions)), grad, node)

        return [apply(self.slopes[i]) if node.needs(i) else None for i in positions]
