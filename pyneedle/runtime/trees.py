"""Walks over nested containers.

What counts as a container is up to a `Members` function. It gives a container's keys and items,
and None for a leaf.
"""

from __future__ import annotations

import collections
import copy
import dataclasses
import math
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

Path = tuple[Any, ...]
Pairs = Iterable[tuple[Any, Any]]
Members = Callable[[Any], Pairs | None]
Form = Any
"""A value without its leaves: None for a leaf, else (type, keys, the items' forms, blank)."""

_Class = TypeVar("_Class", bound=type)
# Well within what Python can recurse through.
_DEEPEST = 100
_PLAIN = (dict, list, tuple, Mapping)
_SEQUENCES: set[type] = {tuple, list}


class TooDeepError(ValueError):
    def __init__(self, deepest: int, path: Path = ()) -> None:
        super().__init__(f"it holds itself, or is nested more than {deepest} levels deep")
        self.path = path


def sequence(kind: _Class) -> _Class:
    """Marks a class as a container, which its constructor makes from an iterable of items."""
    _SEQUENCES.add(kind)
    return kind


def items(value: Any, kinds: tuple[type, ...] = _PLAIN) -> Pairs | None:
    """The members of a collection of one of those kinds."""
    collection: Any = value
    if not isinstance(value, kinds):
        return None
    return collection.items() if isinstance(value, (dict, Mapping)) else enumerate(collection)


def named_items(value: Any, kinds: tuple[type, ...] = _PLAIN) -> Pairs | None:
    """The same, where a file can name each: a dict with other keys than str and int is a leaf."""
    is_named = not isinstance(value, Mapping) or all(isinstance(key, str | int) for key in value)
    return items(value, kinds) if is_named else None


def _parts(value: Any) -> Pairs | None:
    """The members of what `rebuild` can make again with its own class."""
    kind = type(value)
    if kind in _SEQUENCES or (isinstance(value, tuple) and hasattr(kind, "_make")):
        return enumerate(value)
    if isinstance(value, dict):
        return value.items()
    if not (isinstance(value, types.SimpleNamespace) or dataclasses.is_dataclass(kind)):
        return None
    if hasattr(value, "__dict__"):
        return list(vars(value).items())
    names = [field.name for field in dataclasses.fields(value)]
    return [(name, getattr(value, name)) for name in names if hasattr(value, name)]


def walk(
    root: Any,
    members: Members,
    *,
    once: bool = True,
    by_level: bool = False,
    deepest: float = math.inf,
) -> Iterator[tuple[Path, Any]]:
    """`root` and all below it with their paths, depth first unless `by_level`. Cycles are cut.

    An object that several paths lead to comes under the first alone, if `once`.
    """
    seen: dict[int, object] = {}  # holds each object, so that its id cannot pass to another
    waiting: collections.deque[tuple[Path, Any, tuple[int, ...]]]
    waiting = collections.deque([((), root, ())])
    while waiting:
        path, value, around = waiting.popleft()
        if id(value) in (seen if once else around):
            continue
        seen[id(value)] = value
        yield path, value
        if len(path) < deepest and (pairs := members(value)):
            around = () if once else (*around, id(value))
            below = [((*path, key), item, around) for key, item in pairs]
            if by_level:
                waiting.extend(below)
            else:
                waiting.extendleft(reversed(below))


def leaves(value: object, is_leaf: Callable[[Any], bool]) -> Iterator[Any]:
    """The leaves that `flatten` finds, but each object once, and whatever the cycles or depth."""

    def members(each: object) -> Pairs | None:
        return None if is_leaf(each) else _parts(each)

    return (each for _, each in walk(value, members) if members(each) is None)


def _plain(container: object, made: dict[Any, Any]) -> Any:
    if isinstance(container, Mapping):
        return made
    return (tuple if isinstance(container, tuple) else list)(made.values())


def fold(
    value: Any,
    convert: Callable[[Any, Path], Any],
    members: Members = items,
    join: Callable[[Any, dict[Any, Any]], Any] = _plain,
    deepest: int = _DEEPEST,
    path: Path = (),
) -> Any:
    """A copy in plain dicts, lists and tuples, with `convert(leaf, path)` for each leaf.

    `join(container, its converted items by key)` makes something else of each container.
    """
    if len(path) > deepest:
        raise TooDeepError(deepest, path)
    if (pairs := members(value)) is None:
        return convert(value, path)
    made = {key: fold(item, convert, members, join, deepest, (*path, key)) for key, item in pairs}
    return join(value, made)


def _filled(container: Any, pairs: Pairs) -> Any:
    """A copy of a dict or a record, which keeps its class and its settings."""
    result = copy.copy(container)
    for key, item in pairs:
        if isinstance(result, dict):
            result[key] = item
        else:
            object.__setattr__(result, key, item)
    return result


@dataclasses.dataclass(frozen=True)
class _Blank:
    """The user's container with None for each item. It takes no part in equality."""

    container: Any = dataclasses.field(compare=False)


def flatten(value: object, is_leaf: Callable[[Any], bool]) -> tuple[Form, list[Any]]:
    """The form of `value`, which can be compared and hashed, and its leaves in order.

    Tuples, lists, dicts, named tuples, dataclasses, namespaces and each `sequence` are opened,
    unless `is_leaf` says otherwise. Anything else is a leaf.
    """
    found: list[Any] = []
    return _forms((value,), is_leaf, found, 0)[0], found


def _forms(
    values: Iterable[Any], is_leaf: Callable[[Any], bool], found: list[Any], depth: int
) -> tuple[Form, ...]:
    # Not a `fold`: this runs at each call of a captured step, so a leaf must cost no call.
    if depth > _DEEPEST:
        raise TooDeepError(_DEEPEST)
    forms: list[Form] = []
    for value in values:
        if is_leaf(value) or (pairs := _parts(value)) is None:
            found.append(value)
            forms.append(None)
        elif isinstance(pairs, enumerate):
            forms.append((type(value), None, _forms(value, is_leaf, found, depth + 1), None))
        else:
            kind, held = type(value), dict(pairs)
            blank = None if kind is dict else _Blank(_filled(value, dict.fromkeys(held).items()))
            below = _forms(held.values(), is_leaf, found, depth + 1)
            forms.append((kind, tuple(held), below, blank))
    return tuple(forms)


def rebuild(form: Form, leaves: Iterable[Any]) -> Any:
    """A value of that form, in new containers."""
    rest = iter(leaves)
    if form is None:
        return next(rest)
    kind, keys, below, blank = form
    made = [next(rest) if each is None else rebuild(each, rest) for each in below]
    if keys is None:
        return kind(made) if kind in _SEQUENCES else kind._make(made)
    pairs = zip(keys, made, strict=True)
    return dict(pairs) if blank is None else _filled(blank.container, pairs)
