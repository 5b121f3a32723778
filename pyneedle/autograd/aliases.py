"""Which live tensors are views of one another, so that a write can reach each one's graph."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, NamedTuple

from pyneedle._core import Array
from pyneedle.autograd import modes
from pyneedle.runtime.arrays import Shape

if TYPE_CHECKING:
    from pyneedle.autograd.history import History
    from pyneedle.tensor import Tensor


class Place(NamedTuple):
    """Where a view lies in its buffer."""

    shape: Shape
    strides: Shape
    offset: int

    @classmethod
    def of(cls, array: Array) -> Place:
        return cls(array.shape, array.strides, array.offset)

    def without_repeats(self) -> Place:
        if 0 not in self.strides:
            return self
        pairs = zip(self.shape, self.strides, strict=True)
        return self._replace(shape=tuple(n if stride else min(n, 1) for n, stride in pairs))


class Family:
    """A tensor and its views. Those that a write has outdated leave until they are next used.

    The references have no callback: Python would drop a Ctrl-C that arrived inside one.
    """

    __slots__ = (
        "__weakref__",
        "_members",
        "_room",
        "base",
        "copies",
        "histories",
        "is_view_copy",
        "root",
        "root_place",
    )

    def __init__(self, base: Tensor) -> None:
        self.base = weakref.ref(base)
        self._members = [self.base]
        self._room = 4
        array, node = base._array, base._node
        # The serial of the base's first node, its buffer and its place, for when it is gone.
        self.root = None if node is None else (node.serial, array.buffer_id)
        self.root_place = Place.of(array)
        # The outdated views hold these, as their nodes.
        self.histories: list[weakref.ref[History]] = []
        # Whether `view` had to copy this memory, so that a write would miss the original.
        self.is_view_copy = False
        # The families of the copies that `view` made of this memory, which would miss a write.
        self.copies: list[weakref.ref[Family]] = []

    def add(self, view: Tensor) -> None:
        if len(self._members) >= self._room:
            self._members[:] = [member for member in self._members if member() is not None]
            self._room = 2 * len(self._members) + 2
        self._members.append(weakref.ref(view))

    def alive(self) -> list[Tensor]:
        return [tensor for member in self._members if (tensor := member()) is not None]

    def drop_outdated(self) -> None:
        self._members = [weakref.ref(each) for each in self.alive() if not each._is_outdated]


def joined(tensor: Tensor) -> Family:
    """Its family, which it founds if it has none."""
    family: Family | None = getattr(tensor, "_aliases", None)
    if family is None:
        family = tensor._aliases = Family(tensor)
    return family


def is_view_copy(tensor: Tensor) -> bool:
    family: Family | None = getattr(tensor, "_aliases", None)
    return family is not None and family.is_view_copy


def note_view_copy(original: Tensor, copy: Tensor) -> None:
    family, own = joined(original), joined(copy)
    own.is_view_copy = True
    family.copies = [each for each in family.copies if each() is not None] + [weakref.ref(own)]


def has_view_copy(tensor: Tensor) -> bool:
    family: Family | None = getattr(tensor, "_aliases", None)
    return family is not None and any(each() is not None for each in family.copies)


def link(base: Tensor, view: Tensor) -> None:
    """Note that an op made `view` of `base`, if they share memory. As with `detach`, a view that
    is made while no graph is recorded stands apart, unless it must inherit a ban on writes."""
    is_wanted = modes.thread.grad_enabled or is_view_copy(base)
    if not is_wanted or base._array.buffer_id != view._array.buffer_id:
        return
    family = joined(base)
    if getattr(view, "_aliases", None) is not family:
        family.add(view)
        view._aliases = family


def family_of(tensor: Tensor) -> list[Tensor]:
    """`tensor` and its linked views, but for those that are outdated or on other memory by now."""
    family: Family | None = getattr(tensor, "_aliases", None)
    buffer, members = tensor._array.buffer_id, [] if family is None else family.alive()
    return [tensor, *(m for m in members if m is not tensor and m._array.buffer_id == buffer)]
