"""The walks that find what a module holds."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from pyneedle.tensor import Tensor


class Parameter(Tensor):
    """A tensor that `Module.parameters` lists."""

    __slots__ = ()


class Part:
    """What the walks need of a Module."""

    def _members(self) -> Iterable[tuple[object, object]]:
        return vars(self).items()

    def _descendants(self) -> Iterator[tuple[str, Part | Tensor]]:
        """Every module and tensor below this one, once, by dotted path, in order of assignment."""
        return _walk(self._members(), "", {id(self)})


def _walk(
    members: Iterable[tuple[object, object]], prefix: str, seen: set[int]
) -> Iterator[tuple[str, Part | Tensor]]:
    for key, value in members:
        if id(value) in seen or not isinstance(value, Tensor | Part | dict | list | tuple):
            continue
        seen.add(id(value))
        path = f"{prefix}{key}"
        if isinstance(value, Tensor | Part):
            yield path, value
        if isinstance(value, Part):
            yield from _walk(value._members(), f"{path}.", seen)
        elif isinstance(value, dict):
            yield from _walk(value.items(), f"{path}.", seen)
        elif isinstance(value, list | tuple):
            yield from _walk(enumerate(value), f"{path}.", seen)


def held(
    members: Iterable[tuple[object, object]], prefix: str = "", around: tuple[int, ...] = ()
) -> Iterator[tuple[str, Part | Tensor]]:
    """One module's own parts, under every name that they have."""
    for key, value in members:
        if isinstance(value, Tensor | Part):
            yield f"{prefix}{key}", value
        elif isinstance(value, dict | list | tuple) and id(value) not in around:
            items = value.items() if isinstance(value, dict) else enumerate(value)
            yield from held(items, f"{prefix}{key}.", (*around, id(value)))
