"""The trace file: one JSON object, with a format name and a version."""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from pyneedle.memory.trace.exchanges import Exchange
from pyneedle.memory.trace.findings import Count, Finding
from pyneedle.memory.trace.history import ROW, History, Limit, Rows, Site, Totals
from pyneedle.memory.trace.origins import ROLES, Frame, Stack
from pyneedle.memory.trace.plans import BLOCK, LAUNCH, PHASES, PlannedStep
from pyneedle.serialization import atomic

FORMAT = "pyneedle-trace"
VERSION = 1

PathLike = str | os.PathLike[str]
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
    limits: list[Limit]
    plans: list[PlannedStep] = dataclasses.field(default_factory=list)
    """The largest first."""
    other_replays: int = 0
    """Of the plans that were not kept."""


def write(path: PathLike, contents: bytes) -> None:
    """Leaves an older file as it was if the write fails."""
    with atomic.replacing(path) as draft:
        draft.write_bytes(contents)


class _Site(msgspec.Struct):
    shape: tuple[Count, ...]
    dtype: str
    usm: str
    op: str
    module: str
    role: str
    saved_by: str
    stack: list[Count]


class _Plan(msgspec.Struct):
    name: str
    replays: Count
    budget_bytes: Count | None
    step_bytes: Count
    arena_bytes: Count
    extra_work: Annotated[float, msgspec.Meta(ge=-1, le=1e12)]
    sites: list[_Site]
    blocks: dict[str, list[Count]]
    kernels: list[str]
    launches: dict[str, list[Count]]


class _Document(msgspec.Struct, omit_defaults=True):
    """Version 1. A stack lists positions in `frames`, and a table of rows is stored by column.

    A reader passes over the keys that it does not know, so an optional one needs no new version.
    """

    format: str
    version: int
    device: str
    totals: Totals
    findings: list[Finding]
    exchanges: list[Exchange]
    holders: list[tuple[Count, str, str]]
    sites: list[_Site]
    stacks: list[list[Count]]
    frames: list[Frame]
    blocks: dict[str, list[Count]]
    segments: dict[str, list[Count]]
    limits: list[Limit] = []
    plans: list[_Plan] = []
    other_replays: Count = 0


def as_json(result: Result) -> Any:
    history = result.history
    frames: dict[Frame, int] = {}

    def numbered(stack: Stack) -> list[int]:
        return [frames.setdefault(frame, len(frames)) for frame in stack]

    def columns(rows: Rows) -> dict[str, list[int]]:
        return {name: rows[name].tolist() for name in rows.dtype.names or ()}

    def stored(sites: list[Site]) -> list[_Site]:
        return [
            _Site(s.shape, s.dtype, s.usm, s.op, s.module, s.role, s.saved_by, numbered(s.stack))
            for s in sites
        ]

    plans = [
        _Plan(
            *(p.name, p.replays, p.budget_bytes, p.step_bytes, p.arena_bytes, p.extra_work),
            *(stored(p.sites), columns(p.blocks), p.kernels, columns(p.launches)),
        )
        for p in result.plans
    ]
    document = _Document(
        FORMAT,
        VERSION,
        result.device,
        history.totals,
        result.findings,
        result.exchanges,
        holders=[(block, *hold) for block, hold in result.holders.items()],
        sites=stored(history.sites),
        stacks=[numbered(stack) for stack in history.stacks],
        frames=list(frames),
        blocks=columns(history.blocks),
        segments=columns(history.segments),
        limits=result.limits,
        plans=plans,
        other_replays=result.other_replays,
    )
    data = msgspec.to_builtins(document)
    for finding in data["findings"]:
        for optional in ("limit_bytes", "time_ns"):
            if not finding.get(optional):
                finding.pop(optional, None)
    return data


def encode(result: Result) -> str:
    # msgspec's own JSON refuses the lone surrogates that a Python name may hold.
    return json.dumps(as_json(result), separators=(",", ":"))


def _rows(columns: dict[str, list[int]], kind: np.dtype[np.void] = ROW) -> Rows:
    names = kind.names or ()
    rows = np.zeros(len(columns[names[0]]), kind)
    for name in names:
        if len(columns[name]) != len(rows):
            raise ValueError(f"the column {name} has another length than the column {names[0]}")
        rows[name] = columns[name]
    return rows


def _require(conditions: Mapping[str, object]) -> None:
    for subject, holds in conditions.items():
        if not holds:
            raise ValueError(f"{subject} does not match the rest")


def _check_plan(step: PlannedStep) -> None:
    blocks, launches = step.blocks, step.launches
    born, died = blocks["born"], blocks["died"]
    flags = [name for name in BLOCK.names or () if name.startswith("is_")]
    conditions = {
        "a plan's site": (blocks["site"] < len(step.sites)).all(),
        "a plan's role": all(site.role in ROLES for site in step.sites),
        "a plan's lifetime": ((born < died) & (died <= max(len(launches), 1))).all(),
        "a plan's size": ((blocks["bytes"] > 0) & (blocks["bytes"] <= step.step_bytes)).all(),
        "a plan's flag": all((blocks[name] <= 1).all() for name in flags),
        "a plan's kernel": (launches["kernel"] < len(step.kernels)).all(),
        "a plan's phase": (launches["phase"] < len(PHASES)).all(),
    }
    _require(conditions)
    _require({"a plan's peak": max(step.peak_bytes, step.arena_bytes) <= step.step_bytes})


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
    _require(conditions)


def _decode(document: _Document) -> Result:
    def stack(numbers: list[int]) -> Stack:
        return tuple(document.frames[number] for number in numbers)

    def sites(stored: list[_Site]) -> list[Site]:
        return [
            Site(s.shape, s.dtype, s.usm, s.op, s.module, s.role, s.saved_by, stack(s.stack))
            for s in stored
        ]

    plans = [
        PlannedStep(
            *(p.name, p.replays, p.budget_bytes, p.step_bytes, p.arena_bytes, p.extra_work),
            *(sites(p.sites), _rows(p.blocks, BLOCK), p.kernels, _rows(p.launches, LAUNCH)),
        )
        for p in document.plans
    ]
    for step in plans:
        _check_plan(step)
    history = History(
        document.totals,
        sites(document.sites),
        [stack(numbers) for numbers in document.stacks],
        _rows(document.blocks),
        _rows(document.segments),
    )
    _check(history)
    holders = {block: (holder, cause) for block, holder, cause in document.holders}
    found = document.findings, holders, document.exchanges, document.limits
    return Result(document.device, history, *found, plans, document.other_replays)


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
        return _decode(msgspec.convert(data, _Document))
    except (LookupError, ValueError) as error:
        detail = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{name} is a damaged trace: {detail}") from None
