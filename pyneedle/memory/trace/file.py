"""The trace file: one JSON object, with a format name and a version."""

from __future__ import annotations

import dataclasses
import json
import os
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from pyneedle.memory.trace.exchanges import Exchange
from pyneedle.memory.trace.findings import Finding
from pyneedle.memory.trace.history import COLUMNS, COLUMNS_OF_TIME, ROW, History, Rows, Site, Totals
from pyneedle.memory.trace.origins import ROLES, Frame, Stack
from pyneedle.serialization import atomic

FORMAT = "pyneedle-trace"
VERSION = 1

PathLike = str | os.PathLike[str]
_Record = TypeVar("_Record", Site, Finding, Exchange)
_OPENING = f'{{"format":"{FORMAT}"'.encode()


@dataclasses.dataclass(frozen=True)
class Result:
    """All that is known once a trace has ended. It refers to no tensor."""

    device: str
    history: History
    findings: list[Finding]
    holders: dict[int, tuple[str, str]]
    """For each leaked block's id, its holder and the cause."""
    exchanges: list[Exchange]


def write(path: PathLike, contents: bytes) -> None:
    """Leaves an older file as it was if the write fails."""
    with atomic.replacing(path) as draft:
        draft.write_bytes(contents)


def as_json(result: Result) -> dict[str, Any]:
    history = result.history
    frames: dict[Frame, int] = {}

    def numbered(stack: Stack) -> list[int]:
        return [frames.setdefault(frame, len(frames)) for frame in stack]

    def columns(rows: Rows) -> dict[str, list[int]]:
        return {name: rows[name].tolist() for name in (*COLUMNS, *COLUMNS_OF_TIME)}

    names = [field.name for field in dataclasses.fields(Site)]
    return {
        "format": FORMAT,
        "version": VERSION,
        "device": result.device,
        "totals": history.totals._asdict(),
        "findings": [dataclasses.asdict(finding) for finding in result.findings],
        "exchanges": [dataclasses.asdict(exchange) for exchange in result.exchanges],
        "holders": [[block, *hold] for block, hold in result.holders.items()],
        "sites": [
            {name: getattr(site, name) for name in names} | {"stack": numbered(site.stack)}
            for site in history.sites
        ],
        "stacks": [numbered(stack) for stack in history.stacks],
        "frames": list(frames),
        "blocks": columns(history.blocks),
        "segments": columns(history.segments),
    }


def encode(result: Result) -> str:
    return json.dumps(as_json(result), separators=(",", ":"))


def _typed(value: Any, kind: type, name: str) -> Any:
    if type(value) is not kind or (isinstance(value, int) and not 0 <= value < 2**64):
        raise ValueError(f"{name} cannot be {value!r:.40}")
    return value


def _record(kind: type[_Record], fields: dict[str, Any]) -> _Record:
    record = kind(**fields)
    for field in dataclasses.fields(record):
        expected = {"int": int, "str": str}.get(str(field.type), tuple)
        _typed(getattr(record, field.name), expected, field.name)
    return record


def _rows(columns: dict[str, Any]) -> Rows:
    rows = np.zeros(len(columns["id"]), ROW)
    for name in (*COLUMNS, *COLUMNS_OF_TIME):
        values = np.array(columns[name], np.int64)
        if values.shape != rows.shape or (values < 0).any():
            raise ValueError(f"the column {name} has wrong entries")
        rows[name] = values
    return rows


def _check(history: History) -> None:
    totals, blocks = history.totals, history.blocks
    rows = np.concatenate([blocks, history.segments])
    conditions = {
        "a site": (rows["site"] < len(history.sites)).all(),
        "a stack": (rows["release"] < len(history.stacks)).all(),
        "a role": all(site.role in ROLES for site in history.sites),
        "a lifetime": ((rows["born"] < rows["died"]) & (rows["died"] <= totals.events + 1)).all(),
        "the count of events": 0 <= totals.events - totals.complete_from <= 2 * len(rows),
        "the peak": history.at_peak()["bytes"].sum() == totals.peak_live_bytes,
        "a size": (rows["bytes"] > 0).all(),
    }
    for subject, holds in conditions.items():
        if not holds:
            raise ValueError(f"{subject} does not match the rest")


def _decode(data: dict[str, Any]) -> Result:
    frames = [
        Frame(_typed(file, str, "a file"), int(line), _typed(function, str, "a function"))
        for file, line, function in data["frames"]
    ]

    def stack(numbers: list[int]) -> Stack:
        return tuple(frames[_typed(number, int, "a frame")] for number in numbers)

    def site(fields: dict[str, Any]) -> Site:
        shape = tuple(_typed(extent, int, "an extent") for extent in fields["shape"])
        return _record(Site, fields | {"shape": shape, "stack": stack(fields["stack"])})

    history = History(
        Totals(*(_typed(data["totals"][name], int, name) for name in Totals._fields)),
        [site(fields) for fields in data["sites"]],
        [stack(numbers) for numbers in data["stacks"]],
        _rows(data["blocks"]),
        _rows(data["segments"]),
    )
    _check(history)
    findings = [_record(Finding, fields) for fields in data["findings"]]
    holders = {int(block): (str(holder), str(cause)) for block, holder, cause in data["holders"]}
    exchanges = [_record(Exchange, fields) for fields in data["exchanges"]]
    return Result(_typed(data["device"], str, "the device"), history, findings, holders, exchanges)


def read(path: PathLike) -> Result:
    name = os.fspath(path)
    contents = Path(path).read_bytes()
    try:
        data = json.loads(contents)
    except (ValueError, RecursionError):
        if _OPENING.startswith(contents[: len(_OPENING)]):
            problem = f"is cut short or damaged: its {len(contents):,} bytes are no whole trace"
            raise ValueError(f"{name} {problem}") from None
        data = None
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise ValueError(
            f"{name} is not a pyneedle trace; Trace.save and `pyneedle trace` write one"
        )
    if data.get("version") != VERSION:
        raise ValueError(
            f"{name} is a trace of version {data.get('version')!r}, but this pyneedle reads "
            f"version {VERSION}"
        )
    try:
        return _decode(data)
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        detail = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{name} is a damaged trace: {detail}") from None
