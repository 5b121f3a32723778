"""One entry of the tape."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pyneedle._core import Array, tracing
from pyneedle.autograd import modes
from pyneedle.autograd.value import wrap
from pyneedle.runtime.dtypes import DType, is_floating

if TYPE_CHECKING:
    from pyneedle.autograd.op import Op
    from pyneedle.autograd.recomputation import Table
    from pyneedle.tensor import Tensor

OUTPUT = -1
"""Stands for an op's output where an input's position is expected."""

_serials = itertools.count()


def next_serial() -> int:
    """A number above that of every node so far, and below that of every later one."""
    return next(_serials)


class Node:
    """How a value was made: its op, its parents, and only the arrays that its gradient reads.

    A node never holds a tensor that needs a gradient, and that is why graphs have no cycles, even
    when a leaf's gradient is itself a graph that leads back to the leaf.
    """

    __slots__ = (
        "constants",
        "dropped",
        "dtype",
        "extra",
        "op",
        "origin",
        "owner",
        "parents",
        "saved",
        "serial",
        "shape",
    )

    origin: tracing.Origin
    """Where the op ran. Only a node that was made while scopes were observed has it."""

    dropped: Table
    """Stands for `saved` and `extra` until they have been computed again. Most nodes lack it."""

    def __init__(self, array: Array, op: Op | None = None) -> None:
        self.op = op
        self.shape = array.shape
        self.dtype = array.dtype
        # Parents are older, so falling serials are a valid order for backward.
        self.serial = next(_serials)
        # For each input, its node, or None if it needs no gradient.
        self.parents: tuple[Node | None, ...] = ()
        # By input position or OUTPUT: an array, and its version then. None once released.
        self.saved: dict[int, tuple[Array, int]] | None = {}
        # A by-product of the forward kernel, such as a norm's statistics.
        self.extra: Array | None = None
        # The tensor that receives `.grad`: set for leaves, and in course mode for every node.
        self.owner: weakref.ref[Tensor] | None = None
        # In course mode, the inputs that need no gradient, by position.
        self.constants: dict[int, Tensor] | None = None

    def needs(self, position: int) -> bool:
        """Whether that input wants a gradient in this sweep. `grad` may leave out some that have
        a parent."""
        if position >= len(self.parents) or (parent := self.parents[position]) is None:
            return False
        if (wanted := modes.thread.wanted) is not None:
            return parent in wanted
        # A module's tied view keeps its node while the parameter is frozen.
        if parent.op is None or not parent.op._reorders_axes:
            return True
        behind = parent.leaf_behind()
        leaf = behind.owner() if behind is not None and behind.owner else None
        return leaf is None or leaf._requires_grad

    def leaf_behind(self) -> Node | None:
        """For a leaf's transpose, such as a tied `weight.T`, the leaf's node."""
        if self.op is None or not self.op._reorders_axes or self.owner is not None:
            return None
        parent = self.parents[0] if self.parents else None
        return parent if parent is not None and parent.op is None else None

    def input_shape(self, position: int) -> tuple[int, ...]:
        """The shape of an input that wants a gradient."""
        parent = self.parents[position]
        assert parent is not None
        return parent.shape

    def input_dtype(self, position: int) -> DType:
        """The same for its dtype."""
        parent = self.parents[position]
        assert parent is not None
        return parent.dtype

    def array(self, position: int) -> Array:
        """A saved input, or the OUTPUT, checked against writes since the forward pass."""
        assert self.saved is not None
        array, version = self.saved[position]
        if array.version != version:
            which = "output" if position == OUTPUT else f"input {position}"
            raise RuntimeError(
                f"the gradient of {type(self.op).__name__} needs its {which}, of shape "
                f"{array.shape}, which was changed in place after the forward pass. Call "
                "backward() before the optimiser's step or any other write."
            )
        return array

    def input(self, position: int) -> Tensor:
        """A saved input, linked to its graph, so that a gradient made of it is differentiable."""
        return wrap(self.array(position), self.parents[position])

    def output(self) -> Tensor:
        return wrap(self.array(OUTPUT), self)

    def fit(self, grad: Tensor) -> Tensor:
        """Undo, on a gradient, the broadcasting and promotion that this value went through."""
        if grad._array.shape != self.shape:
            grad = grad.sum_to(self.shape)
        if grad._array.dtype is not self.dtype and is_floating(self.dtype):
            grad = grad.astype(self.dtype)
        return grad

    def shown_inputs(self) -> list[Tensor]:
        """needle's `inputs`: the very tensors that the op got, or stand-ins for dropped ones."""
        if self.constants is None:
            return []
        inputs = []
        for position, parent in enumerate(self.parents):
            if parent is None:
                inputs.append(self.constants[position])
                continue
            tensor = parent.owner() if parent.owner else None
            if tensor is None:
                tensor = self.input(position)
                parent.owner = weakref.ref(tensor)
            inputs.append(tensor)
        return inputs

    def renew(self, tensor: Any) -> None:
        """Give a tensor its real node. Only a History, which stands in for one, has to."""

    def restorer(self) -> Callable[[], None]:
        """What would undo a visit of backward that follows."""
        held = self.parents, self.saved, self.extra
        dropped = dict(getattr(self, "dropped", {}))

        def restore() -> None:
            self.parents, self.saved, self.extra = held
            if dropped:
                self.dropped = dropped

        return restore

    def release(self) -> None:
        self.parents = ()
        self.saved = self.extra = self.constants = None


def node_of(tensor: Tensor) -> Node:
    """The node of a tensor that needs a gradient. A leaf gets one at its first use, and a view
    at its first use after a write."""
    tensor._catch_up()
    node = tensor._node
    if node is None:
        node = tensor._node = Node(tensor._array)
        node.owner = weakref.ref(tensor)
    return node
