"""What the tape needs of a tensor."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, ClassVar, Self

from pyneedle._core import Array

if TYPE_CHECKING:
    from pyneedle.autograd.node import Node
    from pyneedle.tensor import Tensor


# Each Value refers to this, so Python does the counting. A finaliser that did would lose a Ctrl-C
# that arrived inside it.
_COUNTED = object()
_OTHER_REFERENCES = sys.getrefcount(_COUNTED)


def live_values() -> int:
    return sys.getrefcount(_COUNTED) - _OTHER_REFERENCES


class Value:
    """An array, and its place in a graph. Tensor adds the operators, which need the ops."""

    __slots__ = ("__weakref__", "_array", "_counted", "_node", "grad", "requires_grad")

    # Set by pyneedle.tensor, so that ops can make Tensors without importing them.
    tensor_type: ClassVar[type[Tensor]]

    _array: Array
    _counted: object
    _node: Node | None
    grad: Tensor | None
    requires_grad: bool

    def __new__(cls, *_args: object, **_kwargs: object) -> Self:
        value = object.__new__(cls)
        value._counted = _COUNTED
        return value


def wrap(array: Array, node: Node | None = None) -> Tensor:
    """A Tensor on `array`: a constant, or the value of `node`."""
    tensor = object.__new__(Value.tensor_type)
    tensor._counted = _COUNTED
    tensor._array = array
    tensor._node = node
    tensor.grad = None
    tensor.requires_grad = node is not None
    return tensor
