"""The walks that find what a module holds."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from pyneedle.autograd import labels, scopes
from pyneedle.runtime import trees
from pyneedle.tensor import Tensor


class Parameter(Tensor):
    """A tensor that `Module.parameters` lists."""

    __slots__ = ()

    if not TYPE_CHECKING:  # it has Tensor's signature

        @functools.wraps(Tensor.__init__, assigned=())
        def __init__(self, *args, **kwargs):
            scopes.in_role(labels.PARAMETER, super().__init__, *args, **kwargs)
            if scopes.active:
                labels.label_parameter(self)


class Part:
    """What the walks need of a Module."""

    def _members(self) -> Iterable[tuple[object, object]]:
        return vars(self).items()

    def _descendants(self) -> Iterator[tuple[str, Part | Tensor]]:
        """Every module and tensor below this one, once, by dotted path, in order of assignment."""
        return _parts_below(self, _inside, once=True)

    def _held(self) -> Iterator[tuple[str, Part | Tensor]]:
        """This module's own parts, under every name that they have."""
        return _parts_below(dict(self._members()), _inside_container, once=False)


CONTAINERS = (dict, list, tuple)
_PARTS = (Tensor, Part)
_WALKED = (*_PARTS, *CONTAINERS)


def _inside(value: object) -> trees.Pairs:
    pairs = value._members() if isinstance(value, Part) else trees.items(value, CONTAINERS)
    return [pair for pair in pairs if isinstance(pair[1], _WALKED)] if pairs else ()


def _inside_container(value: object) -> trees.Pairs:
    return () if isinstance(value, Part) else _inside(value)


def _parts_below(
    root: object, members: trees.Members, once: bool
) -> Iterator[tuple[str, Part | Tensor]]:
    for path, value in trees.walk(root, members, once=once):
        if path and isinstance(value, _PARTS):
            yield ".".join(map(str, path)), value
