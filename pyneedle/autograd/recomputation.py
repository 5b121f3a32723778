"""Nodes drop the arrays that they saved, and get them back by repeating recorded launches."""

from __future__ import annotations

from collections.abc import Iterable

from pyneedle._core import Array, capture
from pyneedle.autograd.node import Node, next_serial
from pyneedle.runtime import rollback

Table = dict[int, tuple["Array | Region", int]]
"""Like `Node.saved`, in which an array and its version may give way to a region and a position."""

_EXTRA = -2


class Region:
    """Makes the dropped arrays of one call, all at once, when the first of them is needed."""

    def __init__(self, recipe: capture.Recipe, inputs: list[Array]) -> None:
        self._recipe, self._serial = recipe, next_serial()
        self.inputs: Table = {i: (array, array.version) for i, array in enumerate(inputs)}
        self._made: dict[int, Array] | None = None

    def take(self, position: int) -> Array:
        if (changes := rollback.thread.current) is not None and self._serial < changes.first_serial:
            changes.note_attributes(self)
        if self._made is None:
            inputs = _filled(self.inputs).values()
            if any(array.version != version for array, version in inputs):
                raise RuntimeError(
                    "an input or a parameter of a checkpointed or captured function has changed "
                    "since it was called, so its activations cannot be computed again. Call "
                    "backward() before the optimiser's step or any other write."
                )
            self._made = dict(enumerate(self._recipe.run([array for array, _ in inputs])))
            self.inputs = {}
        return self._made.pop(position)


def _filled(table: Table) -> dict[int, tuple[Array, int]]:
    filled = {}
    for key, (source, number) in table.items():
        array = source.take(number) if isinstance(source, Region) else source
        table[key] = filled[key] = array, number if array is source else array.version
    return filled


def refill(node: Node) -> None:
    saved = _filled(node.dropped)
    node.extra, _ = saved.pop(_EXTRA, (None, 0))
    node.saved = saved
    del node.dropped


def nodes_since(serial: int, roots: Iterable[Node | None]) -> set[Node]:
    """The ops' nodes from that serial on that lead to `roots`."""
    waiting, nodes = list(roots), set()
    while waiting:
        node = waiting.pop()
        if node is not None and node.op is not None and node.serial > serial and node not in nodes:
            nodes.add(node)
            waiting += node.parents
    return nodes


def _table_of(node: Node) -> Table:
    if hasattr(node, "dropped"):
        return node.dropped
    extra = {} if node.extra is None else {_EXTRA: (node.extra, node.extra.version)}
    return {**(node.saved or {}), **extra}


def drop_saved(nodes: Iterable[Node], transcript: capture.Transcript) -> None:
    """Drop each saved array that the transcript can make again. Any other stays where it is."""
    of_nodes = {node: _table_of(node) for node in nodes}
    tables, inner, places = list(of_nodes.values()), set(), []
    for table in tables:
        for key, (source, version) in table.items():
            if not isinstance(source, Region):
                if source.version == version:
                    places.append((table, key, source))
            elif source not in inner:  # a checkpoint inside this one, whose inputs can go too
                inner.add(source)
                tables.append(source.inputs)
    recipe, inputs, made = transcript.extract([array for _, _, array in places])
    region = Region(recipe, inputs)
    for position, place in enumerate(made):
        table, key, _ = places[place]
        table[key] = region, position
    for node, table in of_nodes.items():
        if any(isinstance(source, Region) for source, _ in table.values()):
            node.dropped, node.saved, node.extra = table, None, None
