"""What the tape needs of a tensor."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar, Self

from pyneedle._core import Array

if TYPE_CHECKING:
    from pyneedle.autograd.node import Node
    from pyneedle.tensor import Tensor


class _Census:
    live = 0


census = _Census()


class Value:
    """An array, and its place in a graph. Tensor adds the operators, which need the ops."""

    __slots__ = ("__weakref__", "_array", "_node", "grad", "requires_grad")

    # Set by pyneedle.tensor, so that ops can make Tensors without importing them.
    tensor_type: ClassVar[type[Tensor]]

    _array: Array
    _node: Node | None
    grad: Tensor | None
    requires_grad: bool

    def __new__(cls, *_args: object, **_kwargs: object) -> Self:
        census.live += 1
        return object.__new__(cls)

    def __del__(self, census: _Census = census) -> None:  # bound early: globals go at exit
        census.live -= 1


def wrap(array: Array, node: Node | None = None) -> Tensor:
    """A Tensor on `array`: a constant, or the value of `node`."""
    census.live += 1
    tensor = object.__new__(Value.tensor_type)
    tensor._array = array
    tensor._node = node
    tensor.grad = None
    tensor.requires_grad = node is not None
    return tensor
