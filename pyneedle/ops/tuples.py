"""Ops with several results.

The tape knows one value for each node. So such an op's node is a hub with an empty value, and each
result has a node of its own below it. In backward these fill the slots of one `_Slots`, which
stands in for the hub's gradient: the op sees all its results' gradients at once, in linear time.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, cast, overload

from pyneedle import _core
from pyneedle._core import Array, Opcode, elementwise
from pyneedle.autograd import aliases
from pyneedle.autograd.node import Node
from pyneedle.autograd.op import AccumulatingOp, Gradients, Op
from pyneedle.autograd.value import Value, wrap
from pyneedle.ops.arguments import as_number
from pyneedle.runtime import arrays, trees
from pyneedle.runtime.dtypes import DType, as_dtype

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

__all__ = [
    "FusedAddScalars",
    "MakeTensorTuple",
    "TensorTuple",
    "TupleGetItem",
    "fused_add_scalars",
    "make_tuple",
    "tuple_get_item",
]

_Form = tuple[_core.Device, arrays.Shape, DType]


@trees.sequence
class TensorTuple(Sequence["Tensor"]):
    """The results of one op. Unlike a tuple's, its `+` adds item by item, as in needle."""

    def __init__(self, items: Iterable[Tensor], hub: Tensor | None = None) -> None:
        self._items = tuple(items)
        self._hub = hub
        for item in self._items:
            if not isinstance(item, Value):
                raise TypeError(f"a TensorTuple holds Tensors, not {type(item).__name__}")

    def __len__(self) -> int:
        return len(self._items)

    @overload
    def __getitem__(self, index: int) -> Tensor: ...
    @overload
    def __getitem__(self, index: slice) -> TensorTuple: ...
    def __getitem__(self, index: int | slice) -> Tensor | TensorTuple:
        return TensorTuple(self._items[index]) if isinstance(index, slice) else self._items[index]

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self._items)

    def __repr__(self) -> str:
        return f"TensorTuple{self._items}"

    def __add__(self, other: TensorTuple) -> TensorTuple:
        if len(other) != len(self):
            raise ValueError(f"cannot add tuples of {len(self)} and {len(other)} tensors")
        return TensorTuple(a + b for a, b in zip(self, other, strict=True))

    @property
    def requires_grad(self) -> bool:
        return any(item.requires_grad for item in self._items)

    @property
    def op(self) -> Op | None:
        if self._hub is None:
            return MakeTensorTuple() if self.requires_grad else None
        return self._hub.op

    @property
    def inputs(self) -> list[Tensor]:
        return list(self._items) if self._hub is None else self._hub.inputs

    def detach(self) -> TensorTuple:
        return TensorTuple(item.detach() for item in self._items)

    def realize_cached_data(self) -> Sequence[object]:
        return tuple(item.realize_cached_data() for item in self._items)

    cached_data = property(realize_cached_data)

    def numpy(self) -> Sequence[object]:
        return tuple(item.numpy() for item in self._items)

    def tuple(self) -> Sequence[Tensor]:
        return self._items


def flattened(values: Iterable[Tensor | TensorTuple]) -> list[Tensor]:
    return [x for value in values for x in (value if isinstance(value, TensorTuple) else (value,))]


class _Slots:
    """The gradients that have reached a hub in one backward pass."""

    def __init__(self, forms: Sequence[_Form]) -> None:
        self.forms = forms
        self.grads: dict[int, Tensor] = {}

    def add(self, index: int, grad: Tensor) -> None:
        self.grads[index] = self.grads[index] + grad if index in self.grads else grad

    def filled(self) -> TensorTuple:
        """With zeros for the results that the loss does not depend on."""
        return TensorTuple(
            self.grads[index]
            if index in self.grads
            else wrap(_core.full(device, (), dtype, 0).broadcast_to(shape))
            for index, (device, shape, dtype) in enumerate(self.forms)
        )


class TupleGetItem(AccumulatingOp):
    """Ties one result to its hub."""

    def __init__(self, index: int, forms: Sequence[_Form] = (), part: Array | None = None) -> None:
        self.index, self.forms, self.part = index, forms, part

    def __call__(self, *inputs: Tensor | TensorTuple) -> Tensor:
        (source,) = inputs
        return source[self.index] if isinstance(source, TensorTuple) else super().__call__(source)

    def compute(self, _hub: Array) -> Array:
        # Handed over, so that the tape does not keep the result alive.
        part, self.part = self.part, None
        assert part is not None
        return part

    def gradient_onto(self, grad: Tensor, node: Node, so_far: Gradients) -> Gradients:
        slots = cast("_Slots | None", so_far[0]) or _Slots(self.forms)
        slots.add(self.index, grad)
        return (cast("Tensor", slots),)


def tie(hub: Tensor, parts: Sequence[Array]) -> TensorTuple:
    """`parts` as the results of the op that made `hub`."""
    forms = [(part.device, part.shape, part.dtype) for part in parts]
    return TensorTuple((TupleGetItem(i, forms, part)(hub) for i, part in enumerate(parts)), hub)


class TupleOp(Op):
    """An op with several results. It defines `compute_parts` and `gradient_of_parts`."""

    compute_parts: Callable[..., Sequence[Array]]

    def gradient_of_parts(self, grads: TensorTuple, node: Node) -> Gradients:
        raise NotImplementedError

    def compute(self, first: Array, *_others: Array) -> Array:
        return _core.empty(first.device, (0,), as_dtype("float32"))

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        grads = grad.filled() if isinstance(grad, _Slots) else grad
        return self.gradient_of_parts(cast("TensorTuple", grads), node)

    def gradient_as_tuple(
        self, out_grad: Tensor | TensorTuple, node: Tensor | TensorTuple
    ) -> tuple[Tensor | None, ...]:
        hub = node._hub if isinstance(node, TensorTuple) else node
        assert hub is not None
        return super().gradient_as_tuple(cast("Tensor", out_grad), hub)

    def __call__(self, *inputs: Tensor) -> TensorTuple:  # type: ignore[override]
        hub = super().__call__(*inputs)
        results = tie(hub, self.compute_parts(*[tensor._array for tensor in inputs]))
        for tensor in inputs:
            for result in results:
                aliases.link(tensor, result)
        return results


class MakeTensorTuple(Op):
    """The items are the inputs themselves, so gradients need no node here."""

    def __call__(self, *inputs: Tensor) -> TensorTuple:  # type: ignore[override]
        return TensorTuple(inputs)

    def gradient_as_tuple(
        self, out_grad: Tensor | TensorTuple, node: Tensor | TensorTuple
    ) -> tuple[Tensor | None, ...]:
        return tuple(out_grad)


class FusedAddScalars(TupleOp):
    def __init__(self, c0: float, c1: float) -> None:
        self.c0, self.c1 = as_number(c0), as_number(c1)

    def compute_parts(self, a: Array) -> Sequence[Array]:
        return [elementwise(Opcode.add, (a, number)) for number in (self.c0, self.c1)]

    def gradient_of_parts(self, grads: TensorTuple, node: Node) -> Gradients:
        return (grads[0] + grads[1],)


def make_tuple(*args: Tensor) -> TensorTuple:
    return MakeTensorTuple()(*args)


def tuple_get_item(value: TensorTuple, index: int) -> Tensor:
    return value[index]


def fused_add_scalars(x: Tensor, c0: float, c1: float) -> TensorTuple:
    return FusedAddScalars(c0, c1)(x)
