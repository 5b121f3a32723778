"""The base of every differentiable operation."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from pyneedle._core import Array, tracing
from pyneedle.autograd import labels, modes, scopes
from pyneedle.autograd.node import OUTPUT, Node, node_of
from pyneedle.autograd.rows import Rows
from pyneedle.autograd.value import require_tensors, wrap
from pyneedle.runtime.habits import habits

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

__all__ = ["OUTPUT", "AccumulatingOp", "Gradients", "Op", "PickingOp", "first_order"]

Gradients = Sequence["Tensor | None"]


class Op:
    """An op's value and its gradient, side by side.

    `compute` takes the inputs' arrays. It returns the result, or the result and an array to keep
    as `node.extra`. `gradient` is made of Tensor ops, so it serves both modes of the tape. It may
    leave broadcasting and dtypes to the engine.
    """

    reads: tuple[tuple[int, ...], ...] = ()
    """For each input, what its gradient reads: input positions, or OUTPUT. Only those are kept."""

    compute: Callable[..., Array | tuple[Array, Array]]

    _makes_gradients: ClassVar[bool] = False
    """Whether each of its gradients is new memory, to which backward may add in place."""

    _reorders_axes: ClassVar[bool] = False
    """Whether it is a view that only reorders the axes of its one input."""

    _label: ClassVar[int] = 0
    _gradient_label: ClassVar[int] = 0

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # A subclass may have another gradient, so it inherits neither promise.
        cls._makes_gradients = vars(cls).get("_makes_gradients", False)
        cls._reorders_axes = vars(cls).get("_reorders_axes", False)
        cls._label = labels.number_of(cls.__name__)
        cls._gradient_label = labels.number_of(f"{cls.__name__}.backward")

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        """One entry for each input; None where `node.needs` is false, or where there is none."""
        raise NotImplementedError(f"{type(self).__name__} has no gradient")

    def gradient_as_tuple(self, out_grad: Tensor, node: Tensor) -> tuple[Tensor | None, ...]:
        """needle's call: the gradients of the op that made `node`, in its inputs' shapes."""
        entry = node_of(node)
        pairs = itertools.zip_longest(self.gradient(out_grad, entry), entry.parents)
        return tuple(
            None if grad is None or parent is None else parent.fit(grad) for grad, parent in pairs
        )[: len(entry.parents)]

    def __call__(self, *inputs: Tensor) -> Tensor:
        try:
            arrays = [tensor._array for tensor in inputs]
        except AttributeError:
            require_tensors(type(self).__name__, *inputs)
            raise
        extra = origin = None
        result: Any
        if scopes.active:
            result, origin = tracing.in_op(self._label, self.compute, arrays)
        else:
            result = self.compute(*arrays)
        if isinstance(result, tuple):
            result, extra = result
        for tensor in inputs if modes.thread.grad_enabled else ():
            if tensor._requires_grad:
                output = self._record(inputs, [*arrays, result], extra)
                break
        else:
            output = wrap(result)
        if origin is not None:
            scopes.after_op(self, output._node, origin)
        return output

    def _record(self, inputs: Sequence[Tensor], arrays: list[Array], extra: Array | None) -> Tensor:
        # First, since a parent that is made only now must still be the older node.
        parents = tuple([t._node or node_of(t) if t._requires_grad else None for t in inputs])
        node = Node(arrays[OUTPUT], self)
        node.parents = parents
        node.extra = extra
        output = wrap(arrays[OUTPUT], node)
        node.saved = saved = {}
        for parent, positions in zip(parents, self.reads, strict=False):
            for position in positions if parent is not None else ():
                if position not in saved:
                    saved[position] = (arrays[position], arrays[position].version)
        if habits.kept_graphs:
            saved.update((i, (array, array.version)) for i, array in enumerate(arrays[:OUTPUT]))
            node.constants = {i: t for i, t in enumerate(inputs) if not t.requires_grad}
            node.owner = weakref.ref(output)
        return output


class AccumulatingOp(Op):
    """An op whose backward kernels can add to a gradient as they store, which saves a pass."""

    def gradient_onto(self, grad: Tensor, node: Node, so_far: Gradients) -> Gradients:
        """Each input's gradient, plus its entry of `so_far` where that is not None."""
        raise NotImplementedError

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return self.gradient_onto(grad, node, [None] * len(node.parents))


class PickingOp(Op):
    """An op that picks rows of its first input. Unless the gradient is to be differentiated,
    backward adds just those rows to what it has gathered for that table."""

    def gradient_rows(self, grad: Tensor, node: Node) -> Rows:
        raise NotImplementedError


class _FirstOrderOnly(Op):
    def __init__(self, result: Array, source: Op | None) -> None:
        self.result: Array | None = result
        self.source = type(source).__name__

    def compute(self, *_arrays: Array) -> Array:
        result, self.result = self.result, None
        assert result is not None
        return result

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        raise NotImplementedError(f"{self.source} has no second derivative")


def first_order(result: Array, grad: Tensor, node: Node) -> Tensor:
    """A fused backward kernel's result as a Tensor, which raises if it is differentiated."""
    if not modes.thread.grad_enabled:
        return wrap(result)
    # The second input ties it to the op's node, for when `grad` is a constant.
    return _FirstOrderOnly(result, node.op)(grad, wrap(result, node))
