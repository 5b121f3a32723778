"""Adds to an OutOfMemoryError who asked, and who has the memory."""

from __future__ import annotations

import collections
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TypeVar

from pyneedle._core import capture, format_bytes
from pyneedle.autograd import labels
from pyneedle.errors import Holder, OutOfMemoryError
from pyneedle.memory import roles
from pyneedle.memory.trace import plans
from pyneedle.memory.trace.findings import printable, quoted
from pyneedle.memory.trace.history import Rows, Site, Table, decode
from pyneedle.memory.trace.origins import SCRATCH, Frame

_Key = TypeVar("_Key", bound=Hashable)

_SHOWN = 5
_LARGE_SHARE = 0.1
_TEMPORARY = "temporary"
_RESULT = "result"
_GAPS = "gaps in the arena"
_GLOSSES = {
    roles.ARENA: "arena of a captured step",
    roles.OTHER: "other: in no module, optimiser or graph",
}
_USE_A_TRACE = "To see their lines, run under `pyneedle trace` or ndl.memory.trace()."

listeners: list[Callable[[OutOfMemoryError], None]] = []
"""Each hears of an error, and again if more has been added to it."""


def _holders(blocks: Rows, sites: list[Site], block_roles: Iterable[str]) -> list[Holder]:
    sizes = collections.defaultdict(list)
    for (number, size), role in zip(blocks[["site", "bytes"]].tolist(), block_roles, strict=True):
        site = sites[number]
        sizes[site.shape, site.dtype, site.op, site.module, role, site.file, site.line].append(size)
    return [Holder(sum(each), len(each), *identity) for identity, each in sizes.items()]


def _largest_first(holders: Iterable[Holder]) -> list[Holder]:
    return sorted(holders, key=lambda holder: -holder.bytes)


def _totals(holders: Iterable[Holder], key: Callable[[Holder], _Key]) -> collections.Counter[_Key]:
    totals: collections.Counter[_Key] = collections.Counter()
    for holder in holders:
        totals[key(holder)] += holder.bytes
    return totals


def _table(title: str, rows: Mapping[str, int], whole: int) -> list[str]:
    lines = [
        f"{format_bytes(size):>12} {size / whole:4.0%}  {_GLOSSES.get(name, name)}"
        for name, size in rows.items()
    ]
    return [title, *lines] if lines else []


def _describe(holder: Holder) -> str:
    contents = f"{holder.dtype} {holder.shape}" if holder.dtype else "bytes"
    text = f"{format_bytes(holder.bytes):>12}  {holder.blocks} x {contents} from {holder.op}"
    module = f"module {holder.module}" if holder.module else ""
    place = str(Frame(holder.file, holder.line, "")) if holder.file else ""
    return ", ".join(filter(None, (text, holder.role, module, place)))


def _listed(title: str, holders: list[Holder]) -> list[str]:
    """The largest, and then one for each role that has much, though only in small parts."""
    shown, by_role = holders[:_SHOWN], _totals(holders, lambda holder: holder.role)
    for role, size in by_role.items():
        if size >= _LARGE_SHARE * by_role.total() and all(each.role != role for each in shown):
            shown.append(next(holder for holder in holders if holder.role == role))
    return [title, *map(_describe, shown)] if shown else []


def _extend(error: OutOfMemoryError, lines: list[str], lacks_lines: bool) -> None:
    message = str(error).removesuffix(f"\n{_USE_A_TRACE}")
    hint = [_USE_A_TRACE] if lacks_lines and not listeners else []
    error.args = (printable("\n".join([message, *lines, *hint])),)
    for listener in tuple(listeners):
        listener(error)


def _is_for_backward(wanted: Table) -> bool:
    """By the scope in which it was asked for, since a site of scratch has a role of its own."""
    columns, cells, _ = wanted
    return memoryview(cells).cast("q")[columns.index("role")] == labels.GRADIENT


def add_holders(error: OutOfMemoryError, wanted: Table, live: Table) -> None:
    """The extension calls this before it raises the error."""
    site = decode(wanted)[0][0]
    error.shape, error.dtype, error.file, error.line = site.shape, site.dtype, site.file, site.line
    sites, _, blocks, _ = decode(live)
    block_roles = roles.of_live_blocks(blocks, sites, _is_for_backward(wanted))
    holders = _largest_first(_holders(blocks, sites, block_roles))
    error.live_by_role = dict(_totals(holders, lambda holder: holder.role).most_common())
    by_role = _table("Live, by role:", error.live_by_role, sum(error.live_by_role.values()))
    if error.cause == "memory_budget":  # what is live does not count towards it
        _extend(error, [f"Called at {quoted(site.frame)}", *by_role], lacks_lines=False)
        return
    error.holders = tuple(holders[:_SHOWN])
    what = site.contents
    if site.role == SCRATCH:
        what = "a captured step's arena" if roles.is_arena(site) else f"scratch for {site.op}"
    inside = f" in module {site.module}" if site.module else ""
    asked = f"Asked for: {what}{inside}, at {quoted(site.frame)}"
    lacks_lines = bool(holders) and error.cause != "block_limit"
    _extend(error, [asked, *by_role, *_listed("Largest holders:", holders)], lacks_lines)


def _at_peak(step: plans.PlannedStep) -> list[Holder]:
    """A result that has memory of its own counts throughout, as it does for a budget."""
    blocks = step.blocks.copy()
    blocks["born"][blocks["is_result"] > blocks["is_among_results"]] = 0
    blocks = step.fullest(blocks)

    def role_of(site: Site, is_result: int) -> str:
        if site.stack or site.role == SCRATCH:
            return site.role
        return _RESULT if is_result else _TEMPORARY

    rows = blocks[["site", "is_result"]].tolist()
    return _holders(blocks, step.sites, (role_of(step.sites[site], flag) for site, flag in rows))


def add_step(
    error: OutOfMemoryError,
    call: capture.Call,
    planner: capture.Planner,
    planner_within: Callable[[int], capture.Planner],
) -> None:
    """For a step that could not run: what it would hold at its peak.

    An arena is one block to the pool, so the error alone does not say whose lines fill it.
    """
    if error.step_by_role:  # it is from another step, which one of our host steps called
        return
    is_budget = error.cause == "memory_budget"
    if is_budget:
        planner = planner_within(error.requested_bytes)
    plan = plans.read(planner.prepare(call), call)
    holders = _largest_first(_at_peak(plan))
    by_role = _totals(holders, lambda holder: holder.role)
    by_role[_GAPS] += plan.step_bytes - by_role.total()
    error.step_by_role = dict((+by_role).most_common())
    if is_budget and holders:
        error.holders = tuple(holders[:_SHOWN])
        if holders[0].file:
            error.file, error.line = holders[0].file, holders[0].line

    by_line = _totals((h for h in holders if h.file), lambda h: Frame(h.file, h.line, ""))
    lines = {quoted(frame): size for frame, size in by_line.most_common(_SHOWN)}
    when = "At its peak, within the smallest budget," if is_budget else "At its peak,"
    text = [
        *_table(f"{when} the step holds:", error.step_by_role, plan.step_bytes),
        *_table("The lines that hold most:", lines, plan.step_bytes),
        *_listed("The step's largest holders:", holders),
    ]
    _extend(error, text, lacks_lines=bool(holders) and not lines)
