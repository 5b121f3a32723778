"""Shows a captured step's arena as what it holds when it is fullest, and not as one block."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from pyneedle._core import Device, capture
from pyneedle.memory.trace.file import Result
from pyneedle.memory.trace.history import ROW, History, Site, Table, decode


class Part(NamedTuple):
    offset: int
    bytes: int
    site: Site


BlockIds = Callable[[Device], int | None]
"""Finds an arena's block id on a device."""

listeners: list[Callable[[BlockIds, Table], None]] = []
"""Each hears what a replay puts in its arena."""
step_listeners: list[Callable[[], None]] = []


def note_contents(block_ids: BlockIds, contents: Table) -> None:
    for listener in listeners:
        listener(block_ids, contents)


def note_step() -> None:
    for listener in step_listeners:
        listener()


def note_replay(planner: capture.Planner, call: capture.Call) -> None:
    if listeners:
        note_contents(planner.arena_id, planner.at_peak(call))
    note_step()


def filled_bytes(contents: Table) -> int:
    columns, cells, _ = contents
    return int(np.frombuffer(cells, np.int64)[columns.index("bytes") :: len(columns)].sum())


def _parts(contents: Table) -> list[Part]:
    sites, _, blocks, _ = decode(contents)
    rows = np.sort(blocks, order="address")[["address", "bytes", "site"]].tolist()
    return [Part(offset, size, sites[site]) for offset, size, site in rows]


def _with_gaps(layout: list[Part], size: int, idle: Site) -> list[Part]:
    parts, end = [], 0
    for part in [*layout, Part(size, 0, idle)]:
        parts += [Part(end, part.offset - end, idle), part]
        end = part.offset + part.bytes
    return [part for part in parts if part.bytes]


def opened(result: Result, layouts: Mapping[int, Table]) -> Result:
    """Each part becomes a block, with the arena's lifetime and holder."""
    history, holders = result.history, dict(result.holders)
    is_arena = np.isin(history.blocks["id"], list(layouts))
    if not is_arena.any():
        return result
    sites, blocks = list(history.sites), [history.blocks[~is_arena]]
    last_id = int(max(history.blocks["id"].max(), history.segments["id"].max(initial=0)))
    for arena in history.blocks[is_arena]:
        idle = dataclasses.replace(sites[arena["site"]], op="unused arena")
        parts = _with_gaps(_parts(layouts[int(arena["id"])]), int(arena["bytes"]), idle)
        rows = np.full(len(parts), arena, ROW)
        rows["id"] = last_id + 1 + np.arange(len(parts))
        rows["site"] = len(sites) + np.arange(len(parts))
        rows["address"] += [part.offset for part in parts]
        rows["bytes"] = rows["requested"] = [part.bytes for part in parts]
        if holder := holders.pop(int(arena["id"]), None):
            holders.update(
                dict.fromkeys(rows["id"].tolist(), ("a captured step's arena", holder[1]))
            )
        sites += [part.site for part in parts]
        blocks.append(rows)
        last_id += len(parts)
    joined = np.concatenate(blocks)
    in_order = joined[joined["born"].argsort(kind="stable")]
    history = History(history.totals, sites, history.stacks, in_order, history.segments)
    return dataclasses.replace(result, history=history, holders=holders)
