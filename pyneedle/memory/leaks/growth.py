"""Decides, from when they were made, which of the surviving blocks and graph nodes pile up."""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from pyneedle.autograd import Node
from pyneedle.memory.leaks.holders import Key
from pyneedle.memory.trace import origins
from pyneedle.memory.trace.history import History, Rows
from pyneedle.memory.trace.origins import Stack, user_stack

# Two steps' worth is normal: a variable keeps its old value until the new one is complete.
LEAST_STEPS = 3
_MODEL_ROLES = (origins.PARAMETER, origins.OPTIMISER_STATE, origins.GRADIENT)


@dataclasses.dataclass(frozen=True)
class Steps:
    """Where steps ended, by the trace's events and by the nodes' serials."""

    events: Sequence[int]
    serials: Sequence[int]
    are_marked: bool
    """By the user, whose word is final. Otherwise they are guesses."""


@dataclasses.dataclass
class Survivor:
    key: Key
    place: Hashable
    stack: Stack
    elements: int
    step: int
    bytes: int = 0
    grows: bool = False
    by_repetition: bool = False
    """Its place ran within one step only, so each repetition of it counts as a step."""
    is_after_last_step: bool = False


def step_count(group: Iterable[Survivor]) -> int:
    """The most steps that any one place has survivors from."""
    visits = {(survivor.place, survivor.step) for survivor in group}
    return max(collections.Counter(place for place, _ in visits).values(), default=0)


def by_place(survivors: Iterable[Survivor]) -> list[list[Survivor]]:
    groups = collections.defaultdict(list)
    for survivor in survivors:
        groups[survivor.place].append(survivor)
    return list(groups.values())


def _still_rising(rows: Rows, steps: NDArray[np.int64], last_event: int) -> bool:
    """Whether more of one place's blocks are live at the end than two thirds of the way there."""
    starts = rows["born"][np.unique(steps, return_index=True)[1]]
    starts = starts[: len(starts) * 2 // 3 + 1]
    live = np.searchsorted(rows["born"], starts) - np.searchsorted(np.sort(rows["died"]), starts)
    return bool((rows["died"] > last_event).sum() > live.max())


class Judge:
    """`is_mid_statement` says that the program has been stopped just after an op."""

    def __init__(self, history: History, steps: Steps, is_mid_statement: bool) -> None:
        self.history, self.steps, self.is_mid_statement = history, steps, is_mid_statement
        rows = history.blocks[history.blocks["died"] > max(steps.events, default=0)]
        is_model = np.array([site.role in _MODEL_ROLES for site in history.sites], bool)
        sites = rows["site"][is_model[rows["site"]]].tolist()
        self.model_sizes = collections.Counter(math.prod(history.sites[s].shape) for s in sites)

    def _count_repetitions(self, group: list[Survivor]) -> bool:
        """Give each of `group` a step of its own, if they are what a loop within one step left."""
        if self.steps.are_marked or any(survivor.step != group[0].step for survivor in group):
            return False
        # A hand-written update, or a copy of the weights, ends with the last parameter.
        sizes = collections.Counter(survivor.elements for survivor in group)
        if max(sizes) > 1 and sizes <= self.model_sizes:
            return False
        for number, survivor in enumerate(group):
            survivor.is_after_last_step = survivor.step == len(self.steps.events)
            survivor.by_repetition, survivor.step = True, number
        return True

    def blocks(self) -> list[Survivor]:
        history, ends = self.history, np.asarray(self.steps.events, np.int64)
        places: dict[Hashable, int] = {}
        # The shape is left out, since it may change from step to step.
        keys = [(site.stack, site.module, site.op, site.role) for site in history.sites]
        place_of = np.array([places.setdefault(key, len(places)) for key in keys], np.int64)
        in_model = {places[key] for key in keys if key[1] or key[3] in _MODEL_ROLES}
        rows = history.survivors()
        survivors = []
        for (block, number, size), step in zip(
            rows[["id", "site", "bytes"]].tolist(),
            np.searchsorted(ends, rows["born"]).tolist(),
            strict=True,
        ):
            site, place = history.sites[number], int(place_of[number])
            elements = math.prod(site.shape)
            survivors.append(Survivor(("block", block), place, site.stack, elements, step, size))
        block_places = place_of[history.blocks["site"]]
        order = block_places.argsort(kind="stable")
        starts = np.searchsorted(block_places[order], range(1, len(places)))
        rows_at: dict[Hashable, NDArray[np.intp]] = dict(enumerate(np.split(order, starts)))
        for group in by_place(survivors):
            if len(group) < LEAST_STEPS:
                continue
            made = history.blocks[rows_at[group[0].place]]
            steps = np.searchsorted(ends, made["born"])
            is_loop = steps[0] == steps[-1] and group[0].place not in in_model
            if is_loop and self._count_repetitions(group):
                steps = made["born"]
            if step_count(group) >= LEAST_STEPS:
                if self.is_mid_statement:  # the newest block has yet to replace an older one
                    grows = _still_rising(made[:-1], steps[:-1], made["born"][-1])
                else:
                    grows = _still_rising(made, steps, history.totals.events)
                for survivor in group:
                    survivor.grows = grows
        return survivors

    def growing_nodes(self, nodes: list[Node], made: Mapping[int, int]) -> list[Survivor]:
        """`made` counts all the nodes of the trace, by stack."""
        by_stack = collections.defaultdict(list)
        for node in sorted(nodes, key=lambda node: node.serial):
            by_stack[node.origin.stack].append(node)
        ends, survivors = np.asarray(self.steps.serials, np.int64), []
        for stack, own in by_stack.items():
            if 2 * len(own) <= made[stack]:
                continue
            steps = np.searchsorted(ends, [node.serial for node in own]).tolist()
            group = [
                Survivor(
                    ("node", node.serial),
                    ("node", stack),
                    user_stack(stack),
                    math.prod(node.shape),
                    step,
                )
                for node, step in zip(own, steps, strict=True)
            ]
            if not own[0].origin.module:
                self._count_repetitions(group)
            if step_count(group) >= LEAST_STEPS:
                survivors += group
        for survivor in survivors:
            survivor.grows = True
        return survivors
