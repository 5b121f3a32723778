"""User-defined ops, written as in needle: `compute` on NDArrays, `gradient` on Tensors."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, cast

from pyneedle._core import Array
from pyneedle.autograd import aliases
from pyneedle.autograd.node import OUTPUT, Node
from pyneedle.autograd.op import Gradients, Op
from pyneedle.autograd.value import Value, wrap
from pyneedle.ops.tuples import TensorTuple, TupleOp, flattened, tie
from pyneedle.runtime import arrays
from pyneedle.runtime.arrays import ArrayOwner, BareArray

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

    # A user's methods have other signatures than Op's, and must not be checked against those.
    _NeedleOp = object
else:
    _NeedleOp = Op

__all__ = ["TensorOp", "TensorTupleOp"]


def as_array(value: object, beside: Array) -> Array:
    """The memory of an NDArray or a Tensor; or a copy of what NumPy takes, on the same device."""
    return value._array if isinstance(value, ArrayOwner) else arrays.to_meet(value, beside)


class _UserOp(_NeedleOp):
    compute: Callable[..., Any]

    def gradient(self, out_grad: Any, node: Any) -> Any:
        """One Tensor, or None, for each input. `node` is the result, and has `.inputs`."""
        raise NotImplementedError(f"{type(self).__name__} defines no gradient")

    def gradient_as_tuple(self, out_grad: Any, node: Any) -> tuple[Any, ...]:
        gradients = self.gradient(out_grad, node)
        return tuple(gradients) if isinstance(gradients, tuple | list) else (gradients,)

    def _run(self, base: type, inputs: Sequence[Tensor | TensorTuple]) -> Any:
        call = _named_like(base, type(self).__name__)(self, inputs)
        tensors = flattened(inputs)
        if not tensors:
            raise TypeError(f"{type(self).__name__} needs at least one Tensor")
        call.reads = ((*range(len(tensors)), OUTPUT),) * len(tensors)
        return call(*tensors)


class TensorOp(_UserOp):
    """Subclass it with `compute(self, *arrays)` and `gradient(self, out_grad, node)`.

    The graph keeps the inputs and the result. A gradient made of Tensor ops can be differentiated.
    """

    def __call__(self, *inputs: Tensor | TensorTuple) -> Tensor:
        return cast("Tensor", self._run(_TensorCall, inputs))


class TensorTupleOp(_UserOp):
    """The same, where `compute` returns several arrays, and `out_grad` is a TensorTuple."""

    def __call__(self, *inputs: Tensor | TensorTuple) -> TensorTuple:
        return cast("TensorTuple", self._run(_TupleCall, inputs))


@functools.cache
def _named_like(base: type, name: str) -> type:
    """Errors and traces name an op by its class, and must name the user's."""
    return type(name, (base,), {})


class _Call(Op):
    """One use of a user's op, as the tape sees it: its inputs are a flat list of tensors."""

    def __init__(self, definition: _UserOp, inputs: Sequence[Tensor | TensorTuple]) -> None:
        self.definition = definition
        # For each argument: its length if it is a tuple, else None.
        self.lengths = [len(x) if isinstance(x, TensorTuple) else None for x in inputs]

    def grouped(self, flat: Iterable[Any], group: Callable[[Iterable[Any]], Any]) -> list[Any]:
        items = iter(flat)
        return [
            next(items) if n is None else group(itertools.islice(items, n)) for n in self.lengths
        ]

    def user_result(self, inputs: Sequence[Array]) -> Any:
        shown = map(BareArray.shown_type.wrap, inputs)
        result = self.definition.compute(*self.grouped(shown, tuple))
        if result is None:
            raise TypeError(f"{type(self).__name__}.compute returned None")
        return result

    def user_gradients(self, grad: object, result: object, node: Node) -> Gradients:
        name = type(self).__name__
        for position in range(len(node.parents)):
            node.array(position)  # raises if it has been written to
        given = self.definition.gradient_as_tuple(grad, result)
        if len(given) == 1 and isinstance(given[0], TensorTuple) and len(self.lengths) > 1:
            given = tuple(given[0])
        if len(given) != len(self.lengths):
            raise ValueError(
                f"{name}.gradient returned {len(given)} gradients for {len(self.lengths)} inputs"
            )
        flat: list[Any] = []
        for gradient, n in zip(given, self.lengths, strict=True):
            flat += [gradient] if n is None else [None] * n if gradient is None else gradient
        for position, (gradient, parent) in enumerate(zip(flat, node.parents, strict=True)):
            if gradient is not None and parent is not None:
                _check_gradient(f"{name}.gradient for input {position}", gradient, parent.shape)
        return flat


def _check_gradient(what: str, gradient: object, shape: arrays.Shape) -> None:
    if not isinstance(gradient, Value):
        raise TypeError(f"{what} must be a Tensor or None, not {type(gradient).__name__}")
    given = gradient._array.shape
    pairs = zip(reversed(shape), reversed(given), strict=False)
    if len(given) < len(shape) or any(wanted not in (1, extent) for wanted, extent in pairs):
        raise ValueError(f"{what} has shape {given}, but the input has shape {shape}")


class _TensorCall(_Call):
    def compute(self, *inputs: Array) -> Array:
        return as_array(self.user_result(inputs), inputs[0])

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return self.user_gradients(grad, node.output(), node)

    def __call__(self, *inputs: Tensor) -> Tensor:
        result = super().__call__(*inputs)
        for tensor in inputs:
            aliases.link(tensor, result)
        return result


class _TupleCall(_Call, TupleOp):
    def compute_parts(self, *inputs: Array) -> Sequence[Array]:
        result = self.user_result(inputs)
        if not isinstance(result, tuple | list):
            name, kind = type(self).__name__, type(result).__name__
            raise TypeError(f"{name}.compute must return a tuple of arrays, not {kind}")
        return [as_array(part, inputs[0]) for part in result]

    def __call__(self, *inputs: Tensor) -> TensorTuple:  # type: ignore[override]
        results = super().__call__(*inputs)
        self.count = len(results)
        node = results._hub._node if results._hub is not None else None
        if node is not None and node.saved is not None:
            # On the node, after the inputs, so that backward frees them and notices writes.
            for position, result in enumerate(results, len(inputs)):
                node.saved[position] = (result._array, result._array.version)
        return results

    def gradient_of_parts(self, grads: TensorTuple, node: Node) -> Gradients:
        parts = [node.array(len(node.parents) + at) for at in range(self.count)]
        return self.user_gradients(grads, tie(wrap(node.array(OUTPUT), node), parts), node)


def shown_op(node: Node) -> Op | None:
    """A tensor's `op`: for a user's op, the object that the user called."""
    return cast("Op", node.op.definition) if isinstance(node.op, _Call) else node.op


def shown_inputs(node: Node) -> list[Tensor]:
    """A tensor's `inputs`. A user's op has them in both modes of the tape."""
    inputs = node.shown_inputs()
    if not isinstance(node.op, _Call) or node.saved is None:
        return inputs
    return node.op.grouped(inputs or map(node.input, range(len(node.parents))), TensorTuple)
