"""Which live tensors are views of one another, so that a write can reach each one's graph."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING

from pyneedle.autograd import modes

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

# Not a set: the order of the members decides the order in which gradients are summed.
Family = weakref.WeakValueDictionary[int, "Tensor"]


def link(base: Tensor, view: Tensor) -> None:
    """Note that an op made `view` of `base`, if they share memory. As with `detach`, a view that
    is made while no graph is recorded stands apart."""
    if not modes.thread.recording or base._array.buffer_id != view._array.buffer_id:
        return
    family = getattr(base, "_aliases", None)
    if family is None:
        family = base._aliases = weakref.WeakValueDictionary()
        family[id(base)] = base
    family[id(view)] = view
    view._aliases = family


def family_of(tensor: Tensor) -> list[Tensor]:
    """`tensor` and its linked views, but for those that have been rebound to other memory."""
    family = getattr(tensor, "_aliases", {id(tensor): tensor})
    return [other for other in family.values() if other._array.buffer_id == tensor._array.buffer_id]
