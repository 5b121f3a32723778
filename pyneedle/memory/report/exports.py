"""A trace in the formats of other viewers."""

from __future__ import annotations

import collections
import json
import pickle
from typing import Any

import numpy as np

from pyneedle.memory.trace.file import Result
from pyneedle.memory.trace.history import History, live_at
from pyneedle.memory.trace.origins import ROLES, Stack

Entry = dict[str, Any]


def chrome_file(events: list[Entry]) -> bytes:
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}).encode()


def chrome_trace(result: Result) -> bytes:
    """Counters of bytes, a slice for the life of each block, and a mark for each finding."""
    history, totals = result.history, result.history.totals
    times = (history.times_ns() / 1e3).tolist()
    roles = np.array([site.role for site in history.sites], str)[history.blocks["site"]]
    levels = {role: history.levels(history.blocks[roles == role]).tolist() for role in ROLES}
    reserved = history.levels(history.segments).tolist()
    events: list[Entry] = [{"ph": "M", "name": "process_name", "args": {"name": result.device}}]
    for i, time in enumerate(times):
        live = {role: level[i] for role, level in levels.items()}
        events.append({"ph": "C", "name": "live bytes", "ts": time, "args": live})
        if i == 0 or reserved[i] != reserved[i - 1]:
            events.append(
                {"ph": "C", "name": "pool", "ts": time, "args": {"reserved": reserved[i]}}
            )
    for row in history.blocks:
        site = history.sites[row["site"]]
        name = f"{site.op} {site.contents}"
        block = {"cat": site.role, "name": name, "id": int(row["id"])}
        details = {"bytes": int(row["bytes"]), "module": site.module, "line": str(site.frame)}
        end = int(row["died_ns"]) if row["died"] <= totals.events else totals.elapsed_ns
        events.append(block | {"ph": "b", "ts": int(row["born_ns"]) / 1e3, "args": details})
        events.append(block | {"ph": "e", "ts": end / 1e3})
    for finding in result.findings:
        nearest = times[min(max(finding.event - totals.complete_from, 0), len(times) - 1)]
        time = finding.time_ns / 1e3 or nearest
        mark = {"ph": "i", "s": "p", "name": finding.kind, "ts": time}
        events.append(mark | {"args": {"message": finding.message}})
    return chrome_file([event | {"pid": 1, "tid": 1} for event in events])


def _torch_frames(stack: Stack) -> list[Entry]:
    return [{"filename": f.file, "line": f.line, "name": f.function} for f in stack]


def _torch_segments(history: History, frames: list[list[Entry]]) -> list[Entry]:
    blocks_in = collections.defaultdict(list)
    for row in np.sort(history.live_at(history.totals.events), order="address"):
        blocks_in[row["segment"]].append(row)
    segments = []
    for segment in live_at(history.segments, history.totals.events):
        start, size = int(segment["address"]), int(segment["bytes"])
        pieces: list[tuple[int, int, int, list[Entry]]] = []
        position = start
        for row in blocks_in[segment["id"]]:
            pieces.append((position, int(row["address"]) - position, 0, []))
            address, length, requested = row[["address", "bytes", "requested"]].tolist()
            pieces.append((address, length, requested, frames[row["site"]]))
            position = address + length
        pieces.append((position, start + size - position, 0, []))
        used = sum(length for _, length, requested, _ in pieces if requested)
        segments.append(
            {
                "device": 0,
                "address": start,
                "total_size": size,
                "stream": 0,
                "segment_type": "small" if size <= 1 << 20 else "large",
                "segment_pool_id": (0, 0),
                "allocated_size": used,
                "active_size": used,
                "requested_size": sum(requested for _, _, requested, _ in pieces),
                "frames": frames[segment["site"]],
                "blocks": [
                    {
                        "address": address,
                        "size": length,
                        "requested_size": requested,
                        "state": "active_allocated" if requested else "inactive",
                        "frames": stack,
                    }
                    for address, length, requested, stack in pieces
                    if length
                ],
            }
        )
    return segments


def torch_snapshot(result: Result) -> bytes:
    """The pool at the end and the events that led there, as `torch.cuda.memory` dumps them."""
    history, totals = result.history, result.history.totals
    frames = [_torch_frames(site.stack) for site in history.sites]
    release_frames = [_torch_frames(stack) for stack in history.stacks]
    timeline: list[tuple[int, Entry]] = []
    for rows, size, birth, deaths in (
        (history.blocks, "requested", "alloc", ("free_requested", "free_completed")),
        (history.segments, "bytes", "segment_alloc", ("segment_free",)),
    ):
        for row in rows:
            where = {"addr": int(row["address"]), "size": int(row[size]), "stream": 0}
            actions = [("born", birth, frames[row["site"]])]
            actions += [("died", death, release_frames[row["release"]]) for death in deaths]
            for edge, action, stack in actions:
                if totals.complete_from < row[edge] <= totals.events:
                    time = int(row[f"{edge}_ns"]) // 1000
                    entry = where | {"action": action, "frames": stack, "time_us": time}
                    timeline.append((int(row[edge]), entry))
    for finding in result.findings:
        if finding.kind == "out_of_memory":
            place = [{"filename": finding.file, "line": finding.line, "name": ""}]
            entry = {"action": "oom", "size": finding.bytes, "stream": 0, "frames": place}
            # SYCL has no portable query for the driver's free memory.
            timeline.append((finding.event, entry | {"device_free": 0}))
    timeline.sort(key=lambda item: item[0])
    traces = [[entry for _, entry in timeline]]
    snapshot = {"segments": _torch_segments(history, frames), "device_traces": traces}
    return pickle.dumps(snapshot, protocol=4)
