"""Finds what keeps blocks and graph nodes alive, by walking Python's heap from its variables."""

from __future__ import annotations

import collections
import contextlib
import functools
import gc
import inspect
import queue
import sys
import types
from collections.abc import Iterable
from typing import Any, NamedTuple, cast

from pyneedle._core import Array, Device, tracing
from pyneedle.autograd import Node, Value
from pyneedle.memory.leaks import heap, owners
from pyneedle.memory.leaks.variables import namespaces, unfinished_calls, variables_of
from pyneedle.nn.module import Module
from pyneedle.optim.optimizer import Optimizer
from pyneedle.runtime.arrays import ArrayOwner

_ATOMS = frozenset({str, bytes, int, float, bool, type(None), types.CodeType})
_SEQUENCES = (list, tuple, set, frozenset, collections.deque)
_CACHE = type(functools.cache(int))
_BOUNDABLE = (collections.deque, queue.Queue, _CACHE)

Key = tuple[str, int]
"""("block", its id) or ("node", its serial)."""


Entry = tuple[int, int]
"""The ids of a container, and of one of its items."""


class Hold(NamedTuple):
    holder: str
    cause: str
    head: tracing.Origin | None = None
    """For a graph, where the tensor that keeps it was made."""
    entry: Entry | None = None
    """Set if only a container with a bound holds it."""


_UNKNOWN = Hold("something that Python's collector cannot see", "unknown")


class _Detour(NamedTuple):
    """A way to a weight that does not lead through its module."""

    parent: object
    child: object
    head: object
    entry: Entry | None


# From the best name for a weight to the worst.
_IN_MODULE, _ELSEWHERE, _IN_OPTIMISER, _AS_KEY, _SHARING_MEMORY = range(5)


def _is_bounded(item: Any) -> bool:
    if isinstance(item, collections.deque):
        return item.maxlen is not None
    if isinstance(item, queue.Queue):
        return bool(getattr(item, "maxsize", 0) > 0)
    return item.cache_info().maxsize is not None


def _items(container: object) -> list[object]:
    store = getattr(container, "queue", None) if isinstance(container, queue.Queue) else container
    return gc.get_referents(store)


class _Walk:
    """A breadth-first search, so that each holder is named by its shortest path.

    But a weight goes by its module, although an optimiser or a graph may be a shorter way to it.
    """

    def __init__(self, device: Device, wanted: set[Key], weights: list[Value]) -> None:
        self.device = device
        self.missing = set(wanted)
        self.found: dict[Key, Hold] = {}
        self.parents: dict[int, object] = {}
        self.root_names: dict[int, str] = {}
        self.edges: dict[int, dict[int, str]] = {}
        self.paths: dict[int, str] = {}
        self.bounded: list[object] = []
        self.weights = set(map(id, weights))
        self.weights_buffers = {weight._array.buffer_id for weight in weights}
        self.detours: dict[int, list[_Detour]] = collections.defaultdict(list)
        self.unnamed_insides: set[str] = set()
        # At first a function or class does not lead into its module, or the search would be long.
        self.fenced = {
            id(part)
            for module in list(sys.modules.values())
            if issubclass(type(module), types.ModuleType)
            for part in (module, object.__getattribute__(module, "__dict__"))
        }

    def key_of(self, item: object) -> Key | None:
        if issubclass(type(item), Node) and not heap.is_half_built(item):
            return "node", cast("Node", item).serial
        if type(item) is Array and item.device is self.device:
            return "block", tracing.block_id(item)
        return None

    def search(self, variables: dict[str, Any]) -> None:
        roots = []
        for name, value in list(variables.items()):
            if id(value) not in self.parents and id(value) not in self.fenced:
                self.parents[id(value)] = None
                self.root_names[id(value)] = name
                roots.append((value, None, None))
        self.spread(roots)

    def search_inside(self, name: str, values: list[object]) -> None:
        """All that `values` lead to gets this one name."""
        self.unnamed_insides.add(name)
        self.search({name: values})

    def search_rest(self) -> None:
        """Containers with a bound come last, so that they get only what nothing else holds."""
        while self.missing and (self.detours or self.bounded):
            if self.detours:
                for parent, child, head, entry in self.detours.pop(min(self.detours)):
                    self.spread([(new, head, entry) for new in self.adopt(parent, [child])])
                continue
            container = self.bounded.pop()
            items = self.adopt(container, _items(container))
            self.spread([(item, None, (id(container), id(item))) for item in items])
            parts = self.adopt(container, gc.get_referents(container))
            self.spread([(part, None, None) for part in parts])

    def rank_of(self, parent: object, child: object) -> int:
        """How well `parent` names `child`. Whatever is no weight has the best rank."""
        if type(child) is Array and id(parent) not in self.weights:
            return _SHARING_MEMORY if child.buffer_id in self.weights_buffers else _IN_MODULE
        if id(child) not in self.weights:
            return _IN_MODULE
        if issubclass(type(parent), dict) and dict.__contains__(cast("Any", parent), child):
            return _AS_KEY
        while parent is not None:
            if issubclass(type(parent), Module | Optimizer):
                return _IN_MODULE if isinstance(parent, Module) else _IN_OPTIMISER
            parent = self.parents[id(parent)]
        return _ELSEWHERE

    def adopt(self, parent: object, children: list[object]) -> list[object]:
        """Those of `children` that are new to the search."""
        new = []
        for child in children:
            identity = id(child)
            if type(child) in _ATOMS or identity in self.parents or identity in self.fenced:
                continue
            self.parents[identity] = parent
            new.append(child)
        return new

    def spread(self, starts: Iterable[tuple[Any, object, Entry | None]]) -> None:
        """Each item has the tensor through which the search entered a graph, if it has."""
        waiting = collections.deque(starts)
        while waiting and self.missing:
            item, head, entry = waiting.popleft()
            if (key := self.key_of(item)) is not None:
                head = self.note(key, item, head, entry)
            elif issubclass(type(item), _BOUNDABLE) and _is_bounded(item):
                self.bounded.append(item)
                continue
            for child in self.adopt(item, gc.get_referents(item)):
                if (rank := self.rank_of(item, child)) == _IN_MODULE:
                    waiting.append((child, head, entry))
                else:
                    del self.parents[id(child)]
                    self.detours[rank].append(_Detour(item, child, head, entry))

    def note(self, key: Key, item: Node | Array, head: object, entry: Entry | None) -> object:
        parent = self.parents[id(item)]
        anchor = head if head is not None else parent if isinstance(parent, Value) else item
        if key in self.missing:
            self.missing.remove(key)
            if head is not None or (isinstance(item, Node) and item.parents):
                origin = getattr(getattr(anchor, "_node", anchor), "origin", None)
                self.found[key] = Hold(self.path_to(anchor), "kept_graph", origin, entry)
            else:
                self.found[key] = Hold(self.path_to(anchor), "container", None, entry)
        return anchor if isinstance(item, Node) else head

    def path_to(self, item: object) -> str:
        trail = []
        while id(item) not in self.paths and (parent := self.parents[id(item)]) is not None:
            trail.append((parent, item))
            item = parent
        path = self.paths.get(id(item)) or self.root_names[id(item)]
        if path in self.unnamed_insides:
            return path
        for parent, child in reversed(trail):
            path = self.paths[id(child)] = (path + self.edge(parent, child))[-200:]
        return path

    def edge(self, parent: Any, child: object) -> str:
        if issubclass(type(parent), (*_SEQUENCES, queue.Queue)):
            return "[*]"
        if id(parent) not in self.edges:
            self.edges[id(parent)] = self.name_children(parent)
        return self.edges[id(parent)].get(id(child), "[*]" if isinstance(parent, dict) else "")

    def name_children(self, parent: Any) -> dict[int, str]:
        if issubclass(type(parent), dict):
            named = [(key, value) for key, value in dict.items(parent) if type(key) is str]
            if _attributes(self.parents[id(parent)]) is parent:
                return {id(value): f".{key}" for key, value in named}
            return {id(v): f"[{key!r}]" for key, v in named if not isinstance(v, Value)}
        if isinstance(parent, types.FrameType):
            return {id(value): f".f_locals[{key!r}]" for key, value in variables_of(parent).items()}
        attributes = _attributes(parent)
        names = {id(value): f".{key}" for key, value in attributes.items()}
        for kind in type(parent).__mro__:
            for name, slot in vars(kind).items():
                if inspect.ismemberdescriptor(slot) or (name, kind) in _HIDDEN_LINKS:
                    with contextlib.suppress(AttributeError, ValueError):
                        names[id(slot.__get__(parent))] = f".{_SHOWN_AS.get(name, name)}"
        return names | {id(attributes): ""}


_SHOWN_AS = {"_grad": "grad"}
_HIDDEN_LINKS = {
    ("__traceback__", BaseException),
    ("tb_next", types.TracebackType),
    ("cell_contents", types.CellType),
}


def _attributes(owner: object) -> dict[str, Any]:
    try:
        attributes: dict[str, Any] = object.__getattribute__(owner, "__dict__")
    except AttributeError:
        return {}
    return attributes


def _cycles(walk: _Walk, unreached: list[object]) -> None:
    """Explain what no variable reaches by the cycle of garbage that it hangs from."""
    objects = {id(item): item for item in unreached}
    referrers: dict[int, set[int]] = collections.defaultdict(set)
    children: dict[int, set[int]] = collections.defaultdict(set)
    for item in unreached:  # grows as it goes, by tuples and what the collector does not track
        for child in gc.get_referents(item):
            if type(child) in _ATOMS or id(child) in walk.parents:
                continue
            referrers[id(child)].add(id(item))
            children[id(item)].add(id(child))
            if id(child) not in objects:
                objects[id(child)] = child
                unreached.append(child)
    # After this peeling, whatever still has a referrer is in a cycle or below one.
    loose = [identity for identity in objects if not referrers[identity]]
    for identity in loose:
        for below in children[identity]:
            referrers[below].remove(identity)
            if not referrers[below]:
                loose.append(below)
    names: dict[int, str] = {}
    for identity, item in objects.items():
        key = walk.key_of(item)
        if key is None or key not in walk.missing or not referrers[identity]:
            continue
        trail: dict[int, None] = {}
        while identity not in trail and identity not in names:
            trail[identity] = None
            identity = next(iter(referrers[identity]))
        if identity not in names:
            ring = [*trail][[*trail].index(identity) :]
            names[identity] = _name_ring([type(objects[link]).__name__ for link in ring[::-1]])
        names.update(dict.fromkeys(trail, names[identity]))
        walk.found[key] = Hold(names[identity], "cycle")


def _name_ring(kinds: list[str]) -> str:
    """The same text wherever the ring was entered."""
    start = kinds.index(min(kinds))
    kinds = kinds[start:] + kinds[:start]
    return " -> ".join([*kinds[:6], *(["..."] if kinds[6:] else []), kinds[0]])


def find(
    device: Device, wanted: set[Key], objects: list[object], error: BaseException | None
) -> dict[Key, Hold]:
    """What holds each of `wanted`. The frames that `error` passed through count as variables."""
    if not wanted:
        return {}
    walk = _Walk(device, wanted, owners.weights(objects))
    for variables in namespaces(error):
        walk.search(variables)
    walk.search_rest()
    for name, values in unfinished_calls(error):
        walk.search_inside(name, values)
    walk.search_rest()
    walk.fenced = set()
    walk.search(sys.modules)
    walk.search_rest()
    if walk.missing:
        _cycles(walk, [item for item in heap.instances(object) if id(item) not in walk.parents])
    return {key: walk.found.get(key, _UNKNOWN) for key in wanted}


def bytes_in_view(device: Device, objects: Iterable[object]) -> collections.Counter[int]:
    """For each block, how many of its bytes the tensors, NDArrays and nodes in `objects` show."""
    views = set()
    for item in objects:
        arrays: list[Array | None] = []
        if isinstance(item, ArrayOwner):
            arrays = [getattr(item, "_array", None)]
        elif isinstance(item, Node):
            arrays = [item.extra, *(array for array, _ in (item.saved or {}).values())]
        for array in arrays:
            if array is not None and array.device is device:
                size = array.size * array.dtype.itemsize
                views.add((tracing.block_id(array), array.offset, array.strides, size))
    covered: collections.Counter[int] = collections.Counter()
    for block, _, _, size in views:
        covered[block] += size
    return covered
