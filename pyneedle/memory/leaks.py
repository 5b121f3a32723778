"""Decides which of the things that outlive a trace are a problem."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Hashable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pyneedle._core import Device
from pyneedle.autograd import Node
from pyneedle.memory import holders, origins
from pyneedle.memory.findings import Finding, describe
from pyneedle.memory.history import History, Rows
from pyneedle.memory.holders import Hold, Key
from pyneedle.memory.origins import Stack, innermost, user_stack

# Two steps' worth is normal: a variable keeps its old value until the new one is complete.
_LEAST_STEPS = 3
# A buffer counts as pinned if views show at most a quarter of it, and hide at least this much.
_LEAST_PINNED_BYTES = 16 << 10
_CAUSES_BY_PRIORITY = ("cycle", "kept_graph", "view", "container", "unknown")


@dataclasses.dataclass(frozen=True)
class Steps:
    """Where steps ended, by the trace's events and by the nodes' serials."""

    events: Sequence[int]
    serials: Sequence[int]


@dataclasses.dataclass
class _Survivor:
    key: Key
    place: Hashable
    stack: Stack
    step: int
    bytes: int = 0
    grows: bool = False
    is_pinned: bool = False


def _steps_of(moments: ArrayLike, ends: Sequence[int]) -> NDArray[np.int64]:
    """In a trace with no steps, each repetition of a line counts as one."""
    return np.searchsorted(ends, moments) if ends else np.asarray(moments, np.int64)


def _still_rising(rows: Rows, steps: NDArray[np.int64], last_event: int) -> bool:
    """Whether more of one place's blocks are live at the end than two thirds of the way there."""
    starts = rows["born"][np.unique(steps, return_index=True)[1]]
    starts = starts[: len(starts) * 2 // 3 + 1]
    live = np.searchsorted(rows["born"], starts) - np.searchsorted(np.sort(rows["died"]), starts)
    return bool((rows["died"] > last_event).sum() > live.max())


def _surviving_blocks(
    history: History, steps: Steps, in_view: Mapping[int, int]
) -> list[_Survivor]:
    places: dict[Hashable, int] = {}
    # The shape is left out, since it may change from step to step.
    place_of = np.array(
        [places.setdefault((s.stack, s.module, s.op, s.role), len(places)) for s in history.sites]
    )
    rows = history.survivors()
    survivors = []
    by_place = collections.defaultdict(list)
    for row, step in zip(rows, _steps_of(rows["born"], steps.events).tolist(), strict=True):
        site, block, size = history.sites[row["site"]], int(row["id"]), int(row["requested"])
        shown = in_view.get(block, size)
        place = int(place_of[row["site"]])
        survivor = _Survivor(("block", block), place, site.stack, step, int(row["bytes"]))
        survivor.is_pinned = 4 * shown <= size and size - shown >= _LEAST_PINNED_BYTES
        survivors.append(survivor)
        if steps.events or site.role not in (origins.PARAMETER, origins.OPTIMISER_STATE):
            by_place[place].append(survivor)
    for place, group in by_place.items():
        if len({survivor.step for survivor in group}) >= _LEAST_STEPS:
            made = history.blocks[place_of[history.blocks["site"]] == place]
            grows = _still_rising(
                made, _steps_of(made["born"], steps.events), history.totals.events
            )
            for survivor in group:
                survivor.grows = grows
    return survivors


def _surviving_nodes(nodes: list[Node], steps: Steps, made: Mapping[int, int]) -> list[_Survivor]:
    by_stack = collections.defaultdict(list)
    serials = [node.serial for node in nodes]
    for node, step in zip(nodes, _steps_of(serials, steps.serials).tolist(), strict=True):
        stack = user_stack(node.origin.stack)
        place = "node", node.origin.stack
        by_stack[node.origin.stack].append(_Survivor(("node", node.serial), place, stack, step))
    for number, group in by_stack.items():
        if len({node.step for node in group}) >= _LEAST_STEPS and 2 * len(group) > made[number]:
            for survivor in group:
                survivor.grows = True
    return [survivor for group in by_stack.values() for survivor in group]


def _step_count(group: list[_Survivor]) -> int:
    """The most steps that any one place has survivors from."""
    visits = {(survivor.place, survivor.step) for survivor in group}
    return max(collections.Counter(place for place, _ in visits).values())


def _group_by_holder(suspects: list[_Survivor], holds: Mapping[Key, Hold]) -> list[list[_Survivor]]:
    """A variable that has one step's share, as `loss` has beside `losses`, joins the others."""
    by_holder = collections.defaultdict(list)
    for suspect in suspects:
        by_holder[holds[suspect.key].holder].append(suspect)
    groups: list[list[_Survivor]] = []
    group_at: dict[Hashable, list[_Survivor]] = {}
    for members in sorted(by_holder.values(), key=_step_count, reverse=True):
        related = (group_at[member.place] for member in members if member.place in group_at)
        group = next(related, None) if _step_count(members) < _LEAST_STEPS else None
        if group is None:
            groups.append(group := [])
        group += members
        for member in members:
            group_at.setdefault(member.place, group)
    return groups


def _finding(group: list[_Survivor], holds: Mapping[Key, Hold], event: int) -> Finding:
    holder = holds[group[0].key].holder
    own = [(member, holds[member.key]) for member in group if holds[member.key].holder == holder]
    cause = min((hold.cause for _, hold in own), key=_CAUSES_BY_PRIORITY.index)
    # The line to blame is the one that made the tensor that the user kept, not its ancestors.
    weights: collections.Counter[Stack] = collections.Counter()
    for member, hold in own:
        if hold.cause == cause:
            weights[user_stack(hold.head.stack) if hold.head else member.stack] += member.bytes + 1
    stack = weights.most_common(1)[0][0]
    blocks = sum(member.key[0] == "block" for member in group)
    draft = Finding(
        kind="growth" if any(member.grows for member in group) else "waste",
        cause=cause,
        file=innermost(stack).file,
        line=innermost(stack).line,
        bytes=sum(member.bytes for member in group),
        message="",
        event=event,
        holder=holder,
        blocks=blocks,
        nodes=len(group) - blocks,
        steps=_step_count(group),
    )
    return describe(draft, stack)


def examine(
    history: History,
    device: Device,
    steps: Steps,
    tensors: list[object],
    nodes: list[Node],
    nodes_made: Mapping[int, int],
    error: BaseException | None,
) -> tuple[list[Finding], dict[int, tuple[str, str]]]:
    """The findings, and each surviving block's holder and cause, by its id.

    `tensors` are all tensors and nodes of the process, and `nodes` those that the trace saw made.
    """
    survivors = _surviving_blocks(history, steps, holders.bytes_in_view(device, tensors))
    survivors += [node for node in _surviving_nodes(nodes, steps, nodes_made) if node.grows]
    holds = holders.find(device, {survivor.key for survivor in survivors}, error)
    for survivor in survivors:
        if survivor.is_pinned and holds[survivor.key].cause == "container":
            holds[survivor.key] = holds[survivor.key]._replace(cause="view")
    suspects = [s for s in survivors if s.grows or holds[s.key].cause in ("view", "cycle")]
    groups = _group_by_holder(suspects, holds)
    findings = [_finding(group, holds, history.totals.events) for group in groups]
    findings.sort(key=lambda finding: (-finding.bytes, -finding.nodes))
    by_block = {key[1]: (h.holder, h.cause) for key, h in holds.items() if key[0] == "block"}
    return findings, by_block
