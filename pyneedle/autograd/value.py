"""What the tape needs of a tensor."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, ClassVar, Self

from pyneedle._core import Array
from pyneedle.runtime import rollback
from pyneedle.runtime.arrays import ArrayOwner

if TYPE_CHECKING:
    from pyneedle.autograd.node import Node
    from pyneedle.tensor import Tensor


# Each Value refers to this, so Python does the counting. A finaliser that did would lose a Ctrl-C
# that arrived inside it.
_COUNTED = object()
_OTHER_REFERENCES = sys.getrefcount(_COUNTED)


def live_tensors() -> int:
    """How many Tensor objects exist in this process."""
    return sys.getrefcount(_COUNTED) - _OTHER_REFERENCES


class Value(ArrayOwner):
    """An array, and its place in a graph. Tensor adds the operators, which need the ops."""

    __slots__ = ("__weakref__", "_counted", "_grad", "_grad_version", "_node", "_requires_grad")

    # Set by pyneedle.tensor, so that ops can make Tensors without importing them.
    tensor_type: ClassVar[type[Tensor]]

    _counted: object
    _node: Node | None
    _grad: Tensor | None
    _grad_version: int | None
    """The version of this tensor's memory when `.grad` was set; None once that is outdated."""
    _requires_grad: bool

    def __new__(cls, *_args: object, **_kwargs: object) -> Self:
        value = object.__new__(cls)
        value._counted = _COUNTED
        return value

    @property
    def requires_grad(self) -> bool:
        return self._requires_grad

    @requires_grad.setter
    def requires_grad(self, value: bool) -> None:
        if value != self._requires_grad:
            rollback.before_freezing(self)
        self._requires_grad = value

    @property
    def _is_outdated(self) -> bool:
        """Whether a write has left its History in the place of this tensor's node."""
        return self._node is not None and not self._node

    def _catch_up(self) -> None:
        if self._node is not None and not self._node:
            self._node.renew(self)

    @property
    def grad(self) -> Tensor | None:
        if rollback.thread.current is not None:
            rollback.thread.current.reads_grad(self)
        return self._grad

    @grad.setter
    def grad(self, value: Tensor | None) -> None:
        if value is not None and not isinstance(value, Value):
            raise TypeError(f".grad must be a Tensor or None, not {describe(value)}")
        if rollback.thread.current is not None:
            rollback.thread.current.writes_grad(self)
        self._grad, self._grad_version = value, self._array.version

    @property
    def _has_pending_grad(self) -> bool:
        """Whether `.grad` is of the values that the tensor has now, so that backward adds to it."""
        return self._grad is not None and self._grad_version == self._array.version

    def _set_grad(self, grad: Tensor | None, is_pending: bool) -> None:
        self.grad = grad
        if not is_pending:
            self._grad_version = None


def describe(value: object) -> str:
    """The type of something that is no Tensor, with the way to make it one."""
    kind = type(value)
    if any(base.__module__ == "torch" and base.__name__ == "Tensor" for base in kind.__mro__):
        return "a torch.Tensor: convert it with pyneedle.asarray(x.detach())"
    if hasattr(kind, "__array__") or kind is list:
        return f"{kind.__name__}: convert it with pyneedle.asarray(x)"
    return kind.__name__


def require_tensors(taker: str, *values: object) -> None:
    for value in values:
        if not isinstance(value, Value):
            raise TypeError(f"{taker} takes Tensors, not {describe(value)}") from None


def wrap(array: Array, node: Node | None = None) -> Tensor:
    """A Tensor on `array`: a constant, or the value of `node`."""
    tensor = object.__new__(Value.tensor_type)
    tensor._counted = _COUNTED
    tensor._array = array
    tensor._node = node
    tensor._grad = tensor._grad_version = None
    tensor._requires_grad = node is not None
    return tensor
