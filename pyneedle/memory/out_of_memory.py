"""Adds to an OutOfMemoryError who asked, and who has the memory. The extension calls this."""

from __future__ import annotations

from collections.abc import Callable

from pyneedle._core import format_bytes
from pyneedle.errors import Holder, OutOfMemoryError
from pyneedle.memory.trace.findings import printable, quoted
from pyneedle.memory.trace.history import Site, Table, decode, shares
from pyneedle.memory.trace.origins import SCRATCH, Frame

_HOLDERS_SHOWN = 5

listeners: list[Callable[[OutOfMemoryError], None]] = []


def _identity(site: Site) -> tuple[tuple[int, ...], str, str, str, str, str, int]:
    is_known = site.stack or site.module or site.role == SCRATCH
    role = site.role if is_known else ""
    return site.shape, site.dtype, site.op, site.module, role, site.file, site.line


def _describe(holder: Holder) -> str:
    contents = f"{holder.dtype} {holder.shape}" if holder.dtype else "bytes"
    text = f"{format_bytes(holder.bytes):>12}  {holder.blocks} x {contents} from {holder.op}"
    module = f"module {holder.module}" if holder.module else ""
    place = str(Frame(holder.file, holder.line, "")) if holder.file else ""
    return ", ".join(filter(None, (text, holder.role, module, place)))


def _largest(*tables: Table) -> tuple[Holder, ...]:
    holders = []
    for sites, _, blocks, _ in map(decode, tables):
        groups = shares(blocks, sites, _identity).items()
        holders += [Holder(share.bytes, share.blocks, *identity) for identity, share in groups]
    return tuple(sorted(holders, key=lambda holder: -holder.bytes)[:_HOLDERS_SHOWN])


def add_plan(error: OutOfMemoryError, *contents: Table) -> None:
    """For a step that could not run: what it would hold at its peak."""
    if not (largest := _largest(*contents)):
        return
    if error.cause == "memory_budget":
        error.holders, error.file, error.line = largest, largest[0].file, largest[0].line
    lines = [str(error), "At its peak, the step holds most in:", *map(_describe, largest)]
    error.args = (printable("\n".join(lines)),)


def add_holders(error: OutOfMemoryError, wanted: Table, live: Table) -> None:
    site = decode(wanted)[0][0]
    error.shape, error.dtype, error.file, error.line = site.shape, site.dtype, site.file, site.line
    error.holders = _largest(live)

    what = f"scratch for {site.op}" if site.role == SCRATCH else site.contents
    inside = f" in module {site.module}" if site.module else ""
    lines = [str(error), f"Asked for: {what}{inside}, at {quoted(site.frame)}"]
    if error.holders:
        lines += ["Largest holders:", *map(_describe, error.holders)]
        if not listeners and error.cause != "block_limit":
            lines.append("To see their lines, run under `pyneedle trace` or ndl.memory.trace().")
    error.args = (printable("\n".join(lines)),)
    for listener in tuple(listeners):
        listener(error)
