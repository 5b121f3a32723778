"""A planned step, launch by launch: the blocks that it holds, and what it does to hold fewer."""

from __future__ import annotations

import collections
import dataclasses
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyneedle._core import capture
from pyneedle.autograd import labels
from pyneedle.memory.trace.history import Rows, Site, decode, live_at, shares

# A block is live from launch `born` until before launch `died`. The blocks that hold one recorded
# tensor, or slices of it, have the same `value`, and `whole_bytes` is that tensor's size.
_NOTES = ("value", "whole_bytes", "is_result", "is_recomputed", "is_slice")
_PLACES = ("is_in_arena", "is_among_results")
_LIFE = ("bytes", "address", "site", "born", "died")
BLOCK = np.dtype([(name, np.int64) for name in (*_LIFE, *_NOTES, *_PLACES)])
# `kernel` indexes a step's `kernels`, and `phase` PHASES. `cost` is an estimate of the time.
LAUNCH = np.dtype([(name, np.int64) for name in ("kernel", "phase", "cost")])

PHASES = ("forward", "recomputing", "backward", "optimiser")


class Saving(NamedTuple):
    """What a plan does with the tensors of one module and line, to save memory."""

    module: str
    file: str
    line: int
    ops: tuple[str, ...]
    recomputed_bytes: int
    """Dropped, and made again. A tensor that is made again twice counts twice."""
    split_bytes: int
    """Of the tensors that are made a slice of rows at a time, each as a whole."""
    slices: int
    """The most that one of those is cut into, or 0."""
    slice_bytes: int
    """Of the largest slice."""


@dataclasses.dataclass(frozen=True, eq=False)
class PlannedStep:
    """A plan of a captured step or a compiled graph, which ran during a trace."""

    name: str
    replays: int
    budget_bytes: int | None
    step_bytes: int
    """What the budget bounds: the arena and the results."""
    arena_bytes: int
    extra_work: float
    sites: list[Site] = dataclasses.field(repr=False)
    blocks: Rows = dataclasses.field(repr=False)
    kernels: list[str] = dataclasses.field(repr=False)
    launches: Rows = dataclasses.field(repr=False)

    def levels(self, blocks: Rows) -> NDArray[np.int64]:
        """The bytes of `blocks` that are live at each launch."""
        changes = np.zeros(max(len(self.launches), 1) + 1, np.int64)
        np.add.at(changes, blocks["born"], blocks["bytes"])
        np.subtract.at(changes, blocks["died"], blocks["bytes"])
        return np.cumsum(changes[:-1])

    def fullest(self, blocks: Rows) -> Rows:
        """Those of `blocks` that are live when most of their bytes are."""
        return live_at(blocks, int(self.levels(blocks).argmax()))

    @property
    def peak_bytes(self) -> int:
        """The most that is live at once. `step_bytes` also has the arena's gaps."""
        return int(self.levels(self.blocks).max())

    def peak_by_role(self) -> dict[str, int]:
        groups = shares(self.fullest(self.blocks), self.sites, lambda site: site.role)
        return {role: share.bytes for role, share in groups.items()}

    def savings(self) -> list[Saving]:
        """What is recomputed or split, by module and line, largest first."""
        changed = self.blocks[(self.blocks["is_recomputed"] | self.blocks["is_slice"]) != 0]
        places = collections.defaultdict(list)
        for row, number in enumerate(changed["site"].tolist()):
            site = self.sites[number]
            places[site.module, site.file, site.line].append(row)
        found = [self._saving(changed[rows]) for rows in places.values()]
        return sorted(found, key=lambda each: -each.recomputed_bytes - each.split_bytes)

    def _saving(self, blocks: Rows) -> Saving:
        sites = [self.sites[number] for number in dict.fromkeys(blocks["site"].tolist())]
        pieces = collections.defaultdict(list)
        slices = blocks[blocks["is_slice"] != 0]
        for value, whole, size in slices[["value", "whole_bytes", "bytes"]].tolist():
            pieces[value, whole].append(size)
        return Saving(
            sites[0].module,
            sites[0].file,
            sites[0].line,
            ops=tuple(dict.fromkeys(site.op for site in sites)),
            recomputed_bytes=int(blocks["bytes"][blocks["is_recomputed"] != 0].sum()),
            split_bytes=sum(whole for _, whole in pieces),
            slices=max((_count(sizes, whole) for (_, whole), sizes in pieces.items()), default=0),
            slice_bytes=int(slices["bytes"].max(initial=0)),
        )


def _count(sizes: list[int], whole: int) -> int:
    """Of the slices in one pass over a tensor, which may be made more than once."""
    return round(len(sizes) / max(round(sum(sizes) / max(whole, 1)), 1))


def _phase(work: tuple[float, int, bool, bool]) -> int:
    _, role, is_recomputed, is_update = work
    if is_update or role == labels.OPTIMISER_STATE:
        return PHASES.index("optimiser")
    if role == labels.GRADIENT:
        return PHASES.index("backward")
    return PHASES.index("recomputing" if is_recomputed else "forward")


def read(
    plan: capture.Plan, call: capture.Call, name: str = "", budget: int | None = None
) -> PlannedStep:
    """With the lines and modules of `call`, and as yet no replays."""
    table, notes, work = plan.course(call)
    sites, _, lives, _ = decode(table)
    blocks, facts = np.zeros(len(lives), BLOCK), plan.facts
    for column in _LIFE:
        blocks[column] = lives[column]
    for column, values in zip((*_NOTES, *_PLACES), zip(*notes, strict=True), strict=False):
        blocks[column] = values
    blocks["value"] += 1  # a file holds no negative number, so scratch has 0
    kernels: dict[str, int] = {}
    launches = [
        (kernels.setdefault(kernel, len(kernels)), _phase(each), round(each[0]))
        for kernel, each in zip(facts.kernels, work, strict=True)
    ]
    figures = budget, facts.step_bytes, facts.arena_bytes, facts.extra_work
    return PlannedStep(name, 0, *figures, sites, blocks, list(kernels), np.array(launches, LAUNCH))
