"""Elementwise formulas, written as Python arithmetic and run as one launch."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pyneedle._core import Array, Opcode, Step, evaluate
from pyneedle.autograd import modes
from pyneedle.autograd.node import Node
from pyneedle.autograd.op import Gradients, Op
from pyneedle.autograd.value import wrap
from pyneedle.ops.casts import widened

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
    __rtruediv__ = _operator(Opcode.divide, reflected=True)

    def __neg__(self) -> _Term:
        return _Term(Opcode.negative, (self,))

    def __pow__(self, exponent: float) -> _Term:
        """Roots and small whole powers, as in PyTorch, do without the slower general power."""
        if exponent == 1:
            return self
        if exponent == 0.5:
            return _Term(Opcode.sqrt, (self,))
        if exponent in (2, 4):
            half = self ** (exponent / 2)
            return half * half
        if exponent == 3:
            return _Term(Opcode.cube, (self,))
        if exponent in (-0.5, -1, -2, -3):
            return 1 / self**-exponent
        return _Term(Opcode.power, (self, exponent))


class _Functions:
    """Every opcode, as a function of terms."""

    def __getattr__(self, name: str) -> Callable[..., _Term]:
        return lambda *operands: _Term(Opcode[name], operands)


_METHOD_NAMES = {
    "absolute": "abs",
    "power": "pow",
    "equal": "eq",
    "not_equal": "ne",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
}


class _Methods:
    """The same on Tensors: `f.exp(x)` is `x.exp()`."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        method = _METHOD_NAMES.get(name, name)
        return lambda first, *others: getattr(first, method)(*others)


class Formula:
    """Compiles `definition(f, *inputs)`, in which `f.exp` and the like name the opcodes.

    If one opcode computes all of it, `fused` names that, and the definition serves only Tensors.
    """

    def __init__(self, definition: Callable[..., Any], fused: Opcode | None = None) -> None:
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

        gather(definition(_Functions(), *inputs) if fused is None else _Term(fused, tuple(inputs)))
        values = [*inputs, *self.constants, *terms]
        self.steps = [Step(term.opcode, *map(values.index, term.operands)) for term in terms]

    def __call__(self, *arrays: Array) -> Array:
        return evaluate(self.steps, [*arrays, *self.constants])

    def of_tensors(self, *tensors: Tensor) -> Tensor:
        """One launch; or, while a graph is recorded, an op for each step, so that the result is
        differentiable. Then Tensor needs a method for each opcode that it names, and the caller
        rounds the result of 16-bit floats."""
        if not modes.thread.grad_enabled:
            return wrap(self(*[tensor._array for tensor in tensors]))
        result: Tensor = self.definition(_Methods(), *map(widened, tensors))
        return result


class FormulaOp(Op):
    """An op with a formula for its value, and one for each input's gradient."""

    value: Formula
    slopes: tuple[Formula, ...]
    """Each takes the output's gradient, and then the inputs."""

    def __init__(self) -> None:
        self.reads = (tuple(range(len(self.slopes))),) * len(self.slopes)

    def compute(self, *arrays: Array) -> Array:
        return self.value(*arrays)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        inputs = [node.input(position) for position in range(len(self.slopes))]
        return [
            slope.of_tensors(grad, *inputs) if node.needs(position) else None
            for position, slope in enumerate(self.slopes)
        ]
