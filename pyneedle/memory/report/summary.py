"""A trace as text."""

from __future__ import annotations

from collections.abc import Mapping

from pyneedle._core import format_bytes
from pyneedle.memory.report import planned
from pyneedle.memory.trace.file import Result
from pyneedle.memory.trace.findings import HOW_HELD, counted, printable, quoted
from pyneedle.memory.trace.history import Share, Site, shares

_ROWS = 8
_WIDTH, _LEAST_SOURCE = 110, 50


def _line_of(site: Site) -> str:
    """Only the source is cut short, since the whole path tells one line from another."""
    if not site.stack:
        return "(before the trace, or outside Python)"
    return quoted(site.frame)[: max(_WIDTH, len(str(site.frame)) + _LEAST_SOURCE)]


def _table(title: str, groups: Mapping[str, Share], whole: int) -> list[str]:
    rows = list(groups.items())
    if rest := [share for _, share in rows[_ROWS:]]:
        others = Share(sum(share.bytes for share in rest), sum(share.blocks for share in rest))
        rows[_ROWS:] = [(f"({len(rest)} more)", others)]
    lines = [
        f"{format_bytes(share.bytes):>12} {share.bytes / whole:4.0%} {share.blocks:6,} x  {name}"
        for name, share in rows
    ]
    return ["", title, *lines] if rows else []


def summarise(result: Result) -> str:
    history, totals = result.history, result.history.totals
    peak, survivors = history.at_peak(), history.survivors()
    lines = [
        f"Memory trace of {result.device}: {counted(totals.events, 'event')} in "
        f"{totals.elapsed_ns / 1e9:.2f} s",
        f"Peak {format_bytes(totals.peak_live_bytes)} live, "
        f"{format_bytes(totals.peak_reserved_bytes)} reserved. New and still live at the end: "
        f"{format_bytes(int(survivors['bytes'].sum()))} in {counted(len(survivors), 'block')}.",
    ]
    if totals.dropped_events:
        lines.append(
            f"{counted(totals.dropped_events, 'old event')} dropped; the peak and the leaks are "
            "still exact."
        )
    for message in [finding.message for finding in result.findings] or ["No findings."]:
        lines += ["", message]
    lines += planned.summarise(result)
    tables = {
        "At the peak, by role": shares(peak, history.sites, lambda site: site.role),
        "By module": shares(peak, history.sites, lambda site: site.module or "(none)"),
        "By line": shares(peak, history.sites, _line_of),
        "Saved for backward, by op": history.saved_at_peak(),
    }
    for title, groups in tables.items():
        lines += _table(title, groups, totals.peak_live_bytes)
    if result.exchanges:
        lines += ["", "Shared with other libraries", *(f"  {each}" for each in result.exchanges)]
    return printable("\n".join(lines))


def complain_of_leaks(result: Result) -> str:
    """Each line that leaks, with its holders; "" if there is none."""
    history, survivors = result.history, result.history.survivors()
    growth = [str(finding) for finding in result.findings if finding.kind != "out_of_memory"]
    if not len(survivors):
        return "\n".join(growth)
    holds: dict[str, dict[str, None]] = {}
    for block, site in survivors[["id", "site"]].tolist():
        holder, cause = result.holders[block]
        holds.setdefault(_line_of(history.sites[site]), {})[HOW_HELD[cause].format(holder)] = None
    total = format_bytes(int(survivors["bytes"].sum()))
    lines = [f"{total} in {counted(len(survivors), 'block')} leaked:"]
    for line, share in shares(survivors, history.sites, _line_of).items():
        lines.append(f"  {format_bytes(share.bytes)} in {counted(share.blocks, 'block')} at {line}")
        lines += [f"    held by {hold}" for hold in list(holds[line])[:3]]
    return printable("\n".join([*lines, *growth]))
