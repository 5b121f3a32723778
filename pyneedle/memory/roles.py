"""Tells each live block's role from the objects that hold it, and so needs no trace.

It scans Python's heap once an allocation has failed. Nothing is noted while a program runs well.
"""

from __future__ import annotations

from collections.abc import Iterable

from pyneedle._core import Array, tracing
from pyneedle.autograd import Node, Value
from pyneedle.memory.leaks import heap, owners
from pyneedle.memory.leaks.owners import array_of
from pyneedle.memory.trace.history import SHARED_GRADIENTS, SOURCES, Rows, Site
from pyneedle.memory.trace.origins import (
    ACTIVATION,
    GRADIENT,
    INPUT,
    OPTIMISER_STATE,
    PARAMETER,
    SCRATCH,
)
from pyneedle.nn.module import Module
from pyneedle.optim.optimizer import Optimizer
from pyneedle.runtime.arrays import ArrayOwner

ARENA = "arena"
OTHER = "other"


def is_arena(site: Site) -> bool:
    return site.role == SCRATCH and site.op == "captured step"


def _is_computed(tensor: ArrayOwner) -> bool:
    node = getattr(tensor, "_node", None)
    return node is not None and getattr(node, "op", None) is not None


class _Holdings:
    """For each kind of holder, the ids of the blocks that it has."""

    def __init__(self, blocks: Rows, objects: list[object]) -> None:
        rows = blocks[["id", "address", "bytes"]].tolist()
        self._spans = {block: range(start, start + size) for block, start, size in rows}
        tensors = [item for item in objects if isinstance(item, ArrayOwner)]
        nodes = [item for item in objects if isinstance(item, Node)]
        modules = [item for item in objects if isinstance(item, Module)]
        optimisers = [item for item in objects if isinstance(item, Optimizer)]
        members = [value for module in modules for value in [*vars(module).values()]]

        self.weights = self._ids(map(array_of, owners.weights(objects)))
        self.state = self._ids(array for each in optimisers for array in owners.arrays_in(each))
        self.gradients = self._ids(array_of(getattr(each, "_grad", None)) for each in tensors)
        self.in_modules = self._ids(array_of(m) for m in members if issubclass(type(m), Value))
        self.in_tensors = self._ids(map(array_of, tensors))
        self.computed = self._ids(map(array_of, filter(_is_computed, tensors)))
        self.saved = self._ids(
            array
            for node in nodes
            for array in (node.extra, *(entry[0] for entry in [*(node.saved or {}).values()]))
        )
        self._newest_computed = max(self.computed, default=0)

    def _ids(self, arrays: Iterable[Array | None]) -> set[int]:
        """Another device's pool has the same ids, but at other addresses."""
        return {
            block
            for array in arrays
            if array is not None
            and (block := tracing.block_id(array)) in self._spans
            and array.buffer_address in self._spans[block]
        }

    def role_of(self, block: int, site: Site, is_in_backward: bool) -> str:
        if site.role == SCRATCH:
            return ARENA if is_arena(site) else SCRATCH
        if block in self.weights:
            return PARAMETER
        if block in self.gradients or site.op == SHARED_GRADIENTS:
            return GRADIENT
        if block in self.state:
            return OPTIMISER_STATE
        if site.stack or site.module:  # a trace saw it made, or has labelled it
            return site.role
        if block in self.computed:
            return ACTIVATION
        if block in self.in_modules:
            return PARAMETER
        if block in self.saved:
            return INPUT if block in self.in_tensors or site.op in SOURCES else ACTIVATION
        # Ids rise with time, and backward began after the loss was computed.
        if is_in_backward and block > self._newest_computed:
            return GRADIENT
        if site.op == "empty" and block not in self.in_tensors:
            return ACTIVATION  # an earlier result of the op that has failed
        return INPUT if site.op in SOURCES else OTHER


def of_live_blocks(blocks: Rows, sites: list[Site], is_in_backward: bool) -> list[str]:
    with heap.looking():
        holdings = _Holdings(blocks, heap.instances(ArrayOwner, Node, Module, Optimizer))
    rows = blocks[["id", "site"]].tolist()
    return [holdings.role_of(block, sites[site], is_in_backward) for block, site in rows]
