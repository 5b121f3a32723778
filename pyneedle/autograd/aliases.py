"""Which live tensors are views of one another, so that a write can reach each one's graph."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING

from pyneedle.autograd import modes

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor


class Family:
    """In order of joining, which decides the order in which gradients are summed.

    The references have no callback: Python would drop a Ctrl-C that arrived inside one.
    """

    __slots__ = ("_members", "_room")

    def __init__(self, base: Tensor) -> None:
        self._members = [weakref.ref(base)]
        self._room = 4

    def add(self, view: Tensor) -> None:
        if len(self._members) >= self._room:
            self._members[:] = [member for member in self._members if member() is not None]
            self._room = 2 * len(self._members) + 2
        self._members.append(weakref.ref(view))

    def alive(self) -> list[Tensor]:
        return [tensor for member in self._members if (tensor := member()) is not None]


def link(base: Tensor, view: Tensor) -> None:
    """Note that an op made `view` of `base`, if they share memory. As with `detach`, a view that
    is made while no graph is recorded stands apart."""
    if not modes.thread.grad_enabled or base._array.buffer_id != view._array.buffer_id:
        return
    family = getattr(base, "_aliases", None)
    if family is None:
        family = base._aliases = Family(base)
    if getattr(view, "_aliases", None) is not family:
        family.add(view)
        view._aliases = family


def family_of(tensor: Tensor) -> list[Tensor]:
    """`tensor` and its linked views, but for those that have been rebound to other memory."""
    family: Family | None = getattr(tensor, "_aliases", None)
    members = [tensor] if family is None else family.alive()
    return [other for other in members if other._array.buffer_id == tensor._array.buffer_id]
