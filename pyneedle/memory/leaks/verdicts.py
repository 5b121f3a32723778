"""Decides, from what holds them, which of the things that outlive a trace are a problem."""

from __future__ import annotations

import collections
import dataclasses
import re
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from pyneedle._core import Device
from pyneedle.autograd import Node
from pyneedle.memory.leaks import holders
from pyneedle.memory.leaks.growth import LEAST_STEPS, Judge, Steps, Survivor, by_place, step_count
from pyneedle.memory.leaks.holders import Entry, Hold, Key
from pyneedle.memory.leaks.messages import describe
from pyneedle.memory.trace import exchanges
from pyneedle.memory.trace.findings import Finding
from pyneedle.memory.trace.history import History
from pyneedle.memory.trace.origins import Stack, innermost, user_stack

# A buffer counts as pinned if views show at most a quarter of it, and hide at least this much.
LEAST_PINNED_BYTES = 16 << 10
_CAUSES_BY_PRIORITY = ("cycle", "kept_graph", "view", "container", "export", "unknown")

Holds = dict[Key, Hold]


@dataclasses.dataclass(frozen=True)
class Evidence:
    """A trace and the heap, at one moment."""

    history: History
    device: Device
    steps: Steps
    tensors: list[object]
    """All tensors, nodes, modules and optimisers of the process."""
    nodes: list[Node]
    """Those that the trace saw made."""
    nodes_made: Mapping[int, int]
    in_view_at_start: Mapping[int, int]


class Sighting(NamedTuple):
    """Growth that was seen while the program ran."""

    finding: Finding
    serials: frozenset[int]
    keeps_graph_bytes: bool


def _survivors(evidence: Evidence, is_mid_statement: bool = False) -> list[Survivor]:
    judge = Judge(evidence.history, evidence.steps, is_mid_statement)
    return judge.blocks() + judge.growing_nodes(evidence.nodes, evidence.nodes_made)


def _pinned(evidence: Evidence) -> tuple[set[Key], list[Survivor]]:
    """The blocks that small views have come to pin, and those of them that predate the trace."""
    history = evidence.history
    in_view = holders.bytes_in_view(evidence.device, evidence.tensors)

    def is_pinned(shown: int, size: int) -> bool:
        return 4 * shown <= size and size - shown >= LEAST_PINNED_BYTES

    keys, older = set(), []
    rows = history.live_at(history.totals.events)[["id", "requested", "bytes", "born"]]
    for block, size, n_bytes, born in rows.tolist():
        if not is_pinned(in_view.get(block, size), size):
            continue
        key = "block", block
        if born:
            keys.add(key)
        elif not is_pinned(evidence.in_view_at_start.get(block, 0), size):
            keys.add(key)
            older.append(Survivor(key, key, stack=(), elements=0, step=0, bytes=n_bytes))
    return keys, older


def _blame_views(pinned: set[Key], holds: Holds) -> None:
    for key in pinned & holds.keys():
        if holds[key].cause == "container":
            holds[key] = holds[key]._replace(cause="view")


def _is_within_bound(entries: Mapping[Entry, list[Survivor]]) -> bool:
    """False if one entry grows, or if containers are filled and left one after another."""
    largest, second, *_ = sorted([0, *map(step_count, entries.values())], reverse=True)
    if largest >= LEAST_STEPS and largest > 2 * second:
        return False
    steps: dict[int, list[int]] = collections.defaultdict(list)
    for (container, _), members in entries.items():
        steps[container] += [member.step for member in members]
    newest = max(map(min, steps.values()))
    return 1 + sum(max(own) < newest for own in steps.values()) < LEAST_STEPS


def _acquit_bounded(survivors: list[Survivor], holds: Holds) -> None:
    by_holder: dict[str, dict[Entry, list[Survivor]]] = collections.defaultdict(dict)
    for survivor in survivors:
        if survivor.grows and (hold := holds[survivor.key]).entry:
            by_holder[hold.holder].setdefault(hold.entry, []).append(survivor)
    for entries in filter(_is_within_bound, by_holder.values()):
        for members in entries.values():
            for survivor in members:
                survivor.grows = False


def _keeps_graph_bytes(group: list[Survivor], holds: Holds) -> bool:
    return any(member.bytes and holds[member.key].cause == "kept_graph" for member in group)


def _acquit_inner_loops(survivors: list[Survivor], holds: Holds, history: History) -> None:
    """A loop within a step is a forward pass if backward went through it. If a step followed it,
    it is set-up, unless it left a graph that holds memory."""
    differentiated = {site.stack for site in history.sites if site.op.endswith(".backward")}
    by_holder = collections.defaultdict(list)
    for survivor in survivors:
        if survivor.grows and survivor.by_repetition:
            by_holder[holds[survivor.key].holder].append(survivor)
    for group in by_holder.values():
        is_forward = any(member.stack in differentiated for member in group)
        is_idle_graph = _keeps_graph_bytes(group, holds)
        for member in group:
            member.grows = not is_forward and (is_idle_graph or member.is_after_last_step)


def _acquit(survivors: list[Survivor], holds: Holds, history: History) -> None:
    _acquit_bounded(survivors, holds)
    _acquit_inner_loops(survivors, holds, history)
    for rest in by_place(survivor for survivor in survivors if survivor.grows):
        if step_count(rest) < LEAST_STEPS:
            for survivor in rest:
                survivor.grows = False


def _group_by_holder(suspects: list[Survivor], holds: Holds) -> list[list[Survivor]]:
    """A tensor's `.grad` joins the tensor. A variable that has one step's share, as `loss` has
    beside `losses`, joins the others."""
    by_holder = collections.defaultdict(list)
    for suspect in sorted(suspects, key=lambda suspect: len(holds[suspect.key].holder)):
        by_holder[re.sub(r"(\.grad)+$", "", holds[suspect.key].holder)].append(suspect)
    groups: list[list[Survivor]] = []
    group_at: dict[Hashable, list[Survivor]] = {}
    for members in sorted(by_holder.values(), key=step_count, reverse=True):
        related = (group_at[member.place] for member in members if member.place in group_at)
        group = next(related, None) if step_count(members) < LEAST_STEPS else None
        if group is None:
            groups.append(group := [])
        group += members
        for member in members:
            group_at.setdefault(member.place, group)
    return sorted(groups, key=lambda group: (-sum(member.bytes for member in group), -len(group)))


def _finding(group: list[Survivor], holds: Holds, event: int) -> Finding:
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
    growing = [member for member in group if member.grows]
    draft = Finding(
        kind="growth" if growing else "waste",
        cause=cause,
        file=innermost(stack).file,
        line=innermost(stack).line,
        bytes=sum(member.bytes for member in group),
        message="",
        event=event,
        holder=holder,
        blocks=blocks,
        nodes=len(group) - blocks,
        steps=step_count(group),
    )
    return describe(draft, stack, by_repetition=all(member.by_repetition for member in growing))


def _blame_borrowers(device: Device, holds: Holds) -> None:
    for block, borrower in exchanges.borrowers(device).items():
        hold = holds.get(("block", block))
        if hold is not None and hold.cause == "unknown":
            holds["block", block] = Hold(borrower, "export")


def examine(
    evidence: Evidence, error: BaseException | None
) -> tuple[list[Finding], dict[int, tuple[str, str]]]:
    """The findings, and each surviving block's holder and cause, by its id."""
    survivors = _survivors(evidence)
    pinned, older = _pinned(evidence)
    wanted = pinned.union(s.key for s in survivors)
    holds = holders.find(evidence.device, wanted, evidence.tensors, error)
    _blame_views(pinned, holds)
    _blame_borrowers(evidence.device, holds)
    _acquit(survivors, holds, evidence.history)
    suspects = [s for s in survivors if s.grows or holds[s.key].cause in ("view", "cycle")]
    suspects += [block for block in older if holds[block.key].cause == "view"]
    event = evidence.history.totals.events
    findings = [_finding(group, holds, event) for group in _group_by_holder(suspects, holds)]
    return findings, {s.key[1]: holds[s.key][:2] for s in survivors if s.key[0] == "block"}


def look(evidence: Evidence, by_repetition: bool) -> list[Sighting]:
    """The growth so far: either from step to step, or in loops that no step marks."""
    survivors = _survivors(evidence, is_mid_statement=by_repetition)
    growing = [s for s in survivors if s.grows and s.by_repetition == by_repetition]
    if not growing:
        return []
    # In mid-expression a place's newest value is in no variable yet, and a search for it would
    # go through the whole heap. It is taken to go where the one before it went.
    newest = {group[-1].key: group[-2].key for group in by_place(growing) if by_repetition}
    wanted = {s.key for s in growing} - newest.keys()
    holds = holders.find(evidence.device, wanted, evidence.tensors, None)
    holds |= {key: holds[before] for key, before in newest.items()}
    _blame_views(_pinned(evidence)[0], holds)
    _acquit(growing, holds, evidence.history)
    # Nor is a comprehension's list in a variable, and most are gone once their statement ends.
    suspects = [
        s for s in growing if s.grows and not (by_repetition and holds[s.key].cause == "unknown")
    ]
    return [
        Sighting(
            _finding(group, holds, evidence.history.totals.events),
            frozenset(member.key[1] for member in group if member.key[0] == "node"),
            _keeps_graph_bytes(group, holds),
        )
        for group in _group_by_holder(suspects, holds)
    ]
