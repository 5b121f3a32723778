"""Shows an arena, and a compiled graph's gradients, as the tensors in them, not as one block."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pyneedle.memory.trace.file import Result
from pyneedle.memory.trace.history import ROW, History, Rows, Site
from pyneedle.memory.trace.origins import GRADIENT
from pyneedle.memory.trace.plans import PlannedStep


class Part(NamedTuple):
    offset: int
    bytes: int
    site: Site


class Layout(NamedTuple):
    parts: list[Part]
    bytes: int


def _layout(blocks: Rows, sites: list[Site]) -> Layout:
    rows = np.sort(blocks, order="address")[["address", "bytes", "site"]].tolist()
    parts = [Part(offset, size, sites[site]) for offset, size, site in rows]
    return Layout(parts, sum(part.bytes for part in parts))


def arena_at_fullest(step: PlannedStep) -> Layout:
    return _layout(step.fullest(step.blocks[step.blocks["is_in_arena"] != 0]), step.sites)


def gradients_at_end(step: PlannedStep) -> Layout:
    """Their block is there from the start, and temporaries only borrow it."""
    blocks = step.blocks[(step.blocks["is_among_results"] & step.blocks["is_result"]) != 0]
    return _layout(blocks, [dataclasses.replace(site, role=GRADIENT) for site in step.sites])


def _with_gaps(layout: list[Part], size: int, idle: Site) -> list[Part]:
    parts, end = [], 0
    for part in [*layout, Part(size, 0, idle)]:
        parts += [Part(end, part.offset - end, idle), part]
        end = part.offset + part.bytes
    return [part for part in parts if part.bytes]


def opened(result: Result, arenas: Mapping[int, Layout], gradients: Mapping[int, Layout]) -> Result:
    """Each part becomes a block, with the lifetime and holder of the block that it lies in.

    Every step has a new block of gradients, so only those at the peak and the end are opened.
    """
    history, holders = result.history, dict(result.holders)
    shown = np.concatenate([history.at_peak(), history.live_at(history.totals.events)])["id"]
    layouts = {**arenas, **{key: gradients[key] for key in shown.tolist() if key in gradients}}
    is_arena = np.isin(history.blocks["id"], list(layouts))
    if not is_arena.any():
        return result
    sites, blocks = list(history.sites), [history.blocks[~is_arena]]
    last_id = int(max(history.blocks["id"].max(), history.segments["id"].max(initial=0)))
    for arena in history.blocks[is_arena]:
        idle = dataclasses.replace(sites[arena["site"]], op="unused arena")
        parts = _with_gaps(layouts[int(arena["id"])].parts, int(arena["bytes"]), idle)
        rows = np.full(len(parts), arena, ROW)
        rows["id"] = last_id + 1 + np.arange(len(parts))
        rows["site"] = len(sites) + np.arange(len(parts))
        rows["address"] += [part.offset for part in parts]
        rows["bytes"] = rows["requested"] = [part.bytes for part in parts]
        if holder := holders.pop(int(arena["id"]), None):
            name = "a captured step's arena" if int(arena["id"]) in arenas else holder[0]
            holders.update(dict.fromkeys(rows["id"].tolist(), (name, holder[1])))
        sites += [part.site for part in parts]
        blocks.append(rows)
        last_id += len(parts)
    joined = np.concatenate(blocks)
    in_order = joined[joined["born"].argsort(kind="stable")]
    history = History(history.totals, sites, history.stacks, in_order, history.segments)
    return dataclasses.replace(result, history=history, holders=holders)
