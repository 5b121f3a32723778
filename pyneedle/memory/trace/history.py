"""What a trace recorded: every block's and segment's life, in columns."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from pyneedle._core import UsmKind, tracing
from pyneedle.autograd.labels import MODULE_STATE, name_of
from pyneedle.memory.trace import origins
from pyneedle.memory.trace.findings import Count
from pyneedle.memory.trace.origins import Frame, Stack, innermost, user_stack

# `site` and `release` index a History's `sites` and `stacks`. What is still live dies one event
# after the last.
_TIMES = ("born", "died", "born_ns", "died_ns")
COLUMNS = ("id", "bytes", "requested", "address", "segment", "site", "release", *_TIMES)
ROW = np.dtype([(name, np.int64) for name in COLUMNS])
Rows = NDArray[np.void]

_Label = tuple[tuple[int, ...], str, str, bool, UsmKind]
Table = tuple[list[str], bytes, list[_Label]]
"""Lifetimes as the extension hands them over."""

_Key = TypeVar("_Key", bound=Hashable)
_ORIGIN = ("stack", "module", "op", "role", "saved_by")
SOURCES = ("empty", "upload", "random", "mersenne")
"""Kernels that make a tensor from no other tensor. A block that none has written is "empty"."""
SHARED_GRADIENTS = "gradients"
"""In a kernel's place, for the one block that has all of a compiled graph's gradients."""


@dataclasses.dataclass(frozen=True, slots=True)
class Site:
    """What allocations have in common when one place in the program makes them."""

    shape: tuple[int, ...]
    dtype: str
    usm: str
    op: str
    module: str
    role: str
    saved_by: str
    """The op that kept it for backward, or ""."""
    stack: Stack
    """The user's frames. For what backward allocates, those of the forward op."""

    @property
    def frame(self) -> Frame:
        return innermost(self.stack)

    @property
    def file(self) -> str:
        return self.frame.file

    @property
    def line(self) -> int:
        return self.frame.line

    @property
    def contents(self) -> str:
        return f"{self.dtype} {self.shape}" if self.dtype else "bytes"


@dataclasses.dataclass(frozen=True, slots=True)
class Allocation(Site):
    """One block of the pool."""

    bytes: int
    """As `live_bytes` counts it: rounded up to 256."""
    requested_bytes: int
    allocated_at: float | None
    """Seconds into the trace, or None if it was there before."""
    released_at: float | None
    release_stack: Stack
    holder: str = ""
    """For a leak, the expression that still reaches it, such as `losses[*]`."""
    cause: str = ""
    """For a leak, how it is held: one of a Finding's causes."""


class Totals(msgspec.Struct, frozen=True):
    events: Count
    dropped_events: Count
    complete_from: Count
    peak_event: Count
    elapsed_ns: Count
    peak_live_bytes: Count
    peak_reserved_bytes: Count


class Limit(NamedTuple):
    """The memory limit from a moment on."""

    event: Count
    time_ns: Count
    bytes: Count


class Share(NamedTuple):
    bytes: int
    blocks: int


@dataclasses.dataclass(frozen=True)
class History:
    totals: Totals
    sites: list[Site]
    stacks: list[Stack]
    blocks: Rows
    segments: Rows

    def live_at(self, event: int) -> Rows:
        return live_at(self.blocks, event)

    def at_peak(self) -> Rows:
        return self.live_at(self.totals.peak_event)

    def saved_at_peak(self) -> dict[str, Share]:
        """By the first op that saved each block. Parameters would be live anyway."""
        groups = shares(
            self.at_peak(),
            self.sites,
            lambda site: "" if site.role == origins.PARAMETER else site.saved_by,
        )
        return {op: share for op, share in groups.items() if op}

    def survivors(self) -> Rows:
        """The blocks that were allocated during the trace and outlive it."""
        live = self.live_at(self.totals.events)
        return live[live["born"] > 0]

    def allocation(self, row: np.void) -> Allocation:
        site = self.sites[row["site"]]
        return Allocation(
            **{field.name: getattr(site, field.name) for field in dataclasses.fields(Site)},
            bytes=int(row["bytes"]),
            requested_bytes=int(row["requested"]),
            allocated_at=int(row["born_ns"]) / 1e9 if row["born"] else None,
            released_at=int(row["died_ns"]) / 1e9 if row["died"] <= self.totals.events else None,
            release_stack=self.stacks[row["release"]],
        )

    def levels(self, rows: Rows) -> NDArray[np.int64]:
        """The bytes of `rows` that are live after each event from `complete_from` on."""
        first = self.totals.complete_from
        changes = np.zeros(self.totals.events - first + 2, np.int64)
        np.add.at(changes, np.maximum(rows["born"] - first, 0), rows["bytes"])
        np.subtract.at(changes, np.maximum(rows["died"] - first, 0), rows["bytes"])
        return np.cumsum(changes[:-1])

    def times_ns(self) -> NDArray[np.int64]:
        """The time of each event from `complete_from` on."""
        first = self.totals.complete_from
        times = np.zeros(self.totals.events - first + 2, np.int64)
        for rows in (self.blocks, self.segments):
            for edge in ("born", "died"):
                known = rows[rows[edge] >= first]
                times[known[edge] - first] = known[f"{edge}_ns"]
        if first > 0:
            times[0] = times[1]  # that release itself has been forgotten
        return times[:-1]


def live_at(rows: Rows, event: int) -> Rows:
    live: Rows = rows[(rows["born"] <= event) & (event < rows["died"])]
    return live


def shares(rows: Rows, sites: list[Site], key: Callable[[Site], _Key]) -> dict[_Key, Share]:
    """Bytes and blocks for each key, largest first."""
    totals: dict[_Key, Share] = {}
    for site, size in zip(rows["site"].tolist(), rows["bytes"].tolist(), strict=True):
        group = key(sites[site])
        before = totals.get(group, Share(0, 0))
        totals[group] = Share(before.bytes + size, before.blocks + 1)
    return dict(sorted(totals.items(), key=lambda item: -item[1].bytes))


def site_of(
    shape: tuple[int, ...],
    dtype: str,
    kernel: str,
    is_scratch: bool,
    usm: UsmKind = UsmKind.device,
    *,
    stack: int,
    module: int,
    op: int,
    role: int,
    saved_by: int,
) -> Site:
    """The site of a block that `kernel` first wrote, from the numbers of its origin."""
    kernel = kernel or "empty"
    if is_scratch:
        role_name = origins.SCRATCH
    elif kernel == SHARED_GRADIENTS:
        role_name = origins.GRADIENT
    elif role == MODULE_STATE:
        role_name = origins.ACTIVATION if op else origins.PARAMETER
    elif role := role or origins.role_by_function(stack):
        role_name = name_of(role)
    else:
        is_computed = op or module or (not stack and kernel not in SOURCES)
        role_name = origins.ACTIVATION if is_computed else origins.INPUT
    names = name_of(op) or kernel, name_of(module), role_name, name_of(saved_by)
    return Site(shape, dtype, usm.name, *names, user_stack(stack))


def _index(keys: Iterable[Any], make: Callable[[Any], _Key]) -> tuple[list[_Key], list[int]]:
    """The distinct values of `make(key)`, and each key's position among them."""
    values: dict[_Key, int] = {}
    known: dict[Any, int] = {}
    positions = []
    for key in keys:
        if key not in known:
            known[key] = values.setdefault(make(key), len(values))
        positions.append(known[key])
    return list(values), positions


def decode(table: Table) -> tuple[list[Site], list[Stack], Rows, Rows]:
    """Sites, release stacks, blocks and segments."""
    columns, cells, labels = table
    raw = np.frombuffer(cells, [(name, np.int64) for name in columns])
    rows = np.zeros(len(raw), ROW)
    for name in {*COLUMNS} & {*columns}:
        rows[name] = raw[name]
    sites, rows["site"] = _index(
        raw[["label", *_ORIGIN]].tolist(),
        lambda key: site_of(*labels[key[0]], **dict(zip(_ORIGIN, key[1:], strict=True))),
    )
    stacks, rows["release"] = _index(raw["release_stack"].tolist(), user_stack)
    is_segment = raw["is_segment"] != 0
    return sites, stacks, rows[~is_segment], rows[is_segment]


def read(recorder: tracing.Trace) -> History:
    counters, table = recorder.snapshot()
    totals = msgspec.convert(counters, Totals, from_attributes=True)
    history = History(totals, *decode(table))
    for rows in (history.blocks, history.segments):
        rows["died"] = np.minimum(rows["died"], totals.events + 1)
    return history
