"""The writes to one buffer, as a chain of nodes that all of the buffer's views share.

    former value <- _Start <- Overwrite <- Overwrite <- Reread (a view, as it is after both)
                                  |            |
                                value        value

A write adds one node, however many views there are. Backward hands one `_BufferGradient` down the
chain, and each node touches only its own part of that, so no step depends on the buffer's size.
"""

from __future__ import annotations

import enum
import math
import weakref
from typing import TYPE_CHECKING, NamedTuple, cast

from pyneedle import _core
from pyneedle._core import Array, Opcode, elementwise, tracing
from pyneedle.autograd import modes, scopes
from pyneedle.autograd.aliases import Place
from pyneedle.autograd.node import Node, node_of
from pyneedle.autograd.op import AccumulatingOp, Gradients, Op
from pyneedle.autograd.value import wrap
from pyneedle.runtime import rollback
from pyneedle.runtime.habits import habits

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor


class Effect(enum.Enum):
    """What a write does with its value."""

    ASSIGN = enum.auto()
    ADD = enum.auto()
    SUBTRACT = enum.auto()


def _node(op: Op, array: Array, *parents: Node | None) -> Node:
    """A node for an op that computes nothing."""
    node = Node(array, op)
    node.parents = parents
    if scopes.active:
        scopes.after_op(op, node, tracing.in_op(op._label, tuple, [])[1])
    return node


class History(Node):
    """The end of a chain. It also stands as the node of each view that a write has outdated.

    Unlike any other node it is false, which makes `node_of` ask it for the view's real one. So a
    view that is not used between two writes costs the second nothing.
    """

    __slots__ = ("__weakref__", "buffer_id", "elements")

    def __init__(self, array: Array, last: Node | None = None) -> None:
        self.buffer_id, self.elements = array.buffer_id, array.buffer_bytes // array.dtype.itemsize
        super().__init__(array, Reread(Place.of(array), self.elements))
        self.parents = (last,)

    @classmethod
    def starting_from(cls, array: Array, former: Node, place: Place) -> History:
        """Where nothing is written, the buffer has the value of `former`, which lies at `place`."""
        return cls(array, _node(_Start(place), array, former))

    def __bool__(self) -> bool:
        return False

    @property
    def last(self) -> Node | None:
        """None while nothing in the buffer needs a gradient."""
        return self.parents[0]

    def write(self, region: Array, value: Node | None, effect: Effect) -> None:
        """Note a write that has been made. `value` is None for a constant."""
        if value is None and self.last is None:
            return
        node = _node(Overwrite(Place.of(region), effect), region, self.last, value)
        self.parents = (node,)
        if scopes.active:
            self.origin = node.origin

    def read(self, view: Array) -> Tensor:
        """A part of the buffer as it is now."""
        if self.last is None:
            return wrap(view)
        return wrap(view, _node(Reread(Place.of(view), self.elements), view, self.last))

    def renew(self, view: Tensor) -> None:
        if rollback.thread.current is not None:
            rollback.thread.current.note_tensor(view)
        view._aliases.add(view)
        view._node = node = self.read(view._array)._node
        if node is not None and habits.kept_graphs:
            node.owner = weakref.ref(view)


class _Part(NamedTuple):
    place: Place
    grad: Tensor


class _BufferGradient:
    """The gradient of a whole buffer, which the nodes of its chain update in place.

    It takes no memory while only one place has a gradient, as when a tensor has no views.
    """

    def __init__(self, elements: int, place: Place, grad: Tensor) -> None:
        self._elements, self._device, self._dtype = elements, grad.device, grad.dtype
        self._only: _Part | None = _Part(place, grad)
        self._flat: Array | None = None
        # With gradients enabled these updates are differentiable, so they too have a history.
        self._history: History | None = None

    def _fits_alone(self, place: Place) -> bool:
        return self._flat is None and (self._only is None or self._only.place == place)

    def _region(self, place: Place) -> Array:
        if self._flat is None:
            only, self._only = self._only, None
            if only is not None and only.grad.size == self._elements:
                self._flat = _core.empty(self._device, (self._elements,), self._dtype)
            else:
                self._flat = _core.full(self._device, (self._elements,), self._dtype, 0)
            if modes.thread.grad_enabled:
                self._history = History(self._flat)
            if only is not None:
                self._update(only.place, only.grad, Effect.ASSIGN)
        return self._flat.as_strided(*place)

    def _update(self, place: Place, grad: Tensor | None, effect: Effect) -> None:
        region = self._region(place)
        if grad is not None and effect is Effect.ADD:
            elementwise(Opcode.add, (region, grad._array), region)
        else:
            region.assign(0 if grad is None else grad._array)
        if self._history is not None:
            node = node_of(grad) if grad is not None and grad._requires_grad else None
            self._history.write(region, node, effect)

    def add(self, place: Place, grad: Tensor) -> None:
        if self._fits_alone(place):
            self._only = _Part(place, grad if self._only is None else self._only.grad + grad)
        else:
            self._update(place, grad, Effect.ADD)

    def clear(self, place: Place) -> None:
        if self._fits_alone(place):
            self._only = None
        else:
            self._update(place, None, Effect.ASSIGN)

    def at(self, place: Place) -> Tensor:
        """It may be a view that the next update changes: see `kept`."""
        if not self._fits_alone(place):
            region = self._region(place)
            return wrap(region) if self._history is None else self._history.read(region)
        if self._only is None:
            return wrap(_core.full(self._device, (), self._dtype, 0).broadcast_to(place.shape))
        return self._only.grad

    def kept(self, part: Tensor) -> Tensor:
        """`part`, or a copy if an update could change it."""
        is_view = self._flat is not None and self._flat.buffer_id == part._array.buffer_id
        return part.clone() if is_view else part


class Reread(AccumulatingOp):
    """A view, as the writes so far have left it."""

    def __init__(self, place: Place, elements: int) -> None:
        self.place, self.elements = place, elements

    def gradient_onto(self, grad: Tensor, node: Node, so_far: Gradients) -> Gradients:
        place = self.place.without_repeats()
        if place != self.place:
            grad = grad.sum_to(place.shape)
        if (whole := cast("_BufferGradient | None", so_far[0])) is None:
            whole = _BufferGradient(self.elements, place, grad)
        else:
            whole.add(place, grad)
        return (cast("Tensor", whole),)


class Overwrite(AccumulatingOp):
    """One write. Its inputs are the buffer as it was, and the value."""

    def __init__(self, region: Place, effect: Effect) -> None:
        self.region, self.effect = region, effect

    def gradient_onto(self, grad: Tensor, node: Node, so_far: Gradients) -> Gradients:
        # This node is younger than every other that reads the buffer as it was.
        assert so_far[0] is None
        whole, value, for_value = cast("_BufferGradient", grad), node.parents[1], None
        if value is not None and node.needs(1):
            part, earlier = value.fit(whole.at(self.region)), so_far[1]
            if self.effect is Effect.SUBTRACT:
                for_value = -part if earlier is None else earlier - part
            elif earlier is not None:
                for_value = earlier + part
            else:
                for_value = whole.kept(part)
        if self.effect is Effect.ASSIGN and node.needs(0):
            whole.clear(self.region)
        return grad, for_value


class _Start(Op):
    def __init__(self, place: Place) -> None:
        self.place = place

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        place = self.place.without_repeats()
        part = cast("_BufferGradient", grad).at(place)
        if place == self.place:
            return (part,)
        # The repeats of an element share its gradient.
        repeats = math.prod(self.place.shape) // max(part.size, 1)
        return ((part / max(repeats, 1)).broadcast_to(self.place.shape),)


def last_write_to_base(tensor: Tensor) -> Node | None:
    """For a tensor that is no view, the last write to its buffer, if there was one.

    Its views' gradients meet there, and do not pass through the tensor's own node.
    """
    node, family = node_of(tensor), getattr(tensor, "_aliases", None)
    is_base = family is not None and family.base() is tensor
    return node.parents[0] if is_base and isinstance(node.op, Reread) else None


def gradient_at(place: Place, gathered: Tensor) -> Tensor:
    """A base's part of what backward has gathered for a write's node."""
    whole = cast("_BufferGradient", gathered)
    return whole.kept(whole.at(place))
