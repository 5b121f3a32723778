"""Findings, and the words for them."""

from __future__ import annotations

import dataclasses
import re
from typing import Annotated

import msgspec

from pyneedle.memory.trace.origins import Frame

Count = Annotated[int, msgspec.Meta(ge=0, lt=2**63 - 1)]
"""The bounds are checked when a trace file is read."""

_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")

HOW_HELD = {
    "kept_graph": "a kept graph: `{}` still has the graph that computed it",
    "container": "`{}`",
    "view": "a small view: `{}` pins the whole buffer that it was cut from",
    "cycle": "a reference cycle: {}",
    "export": "{}",
    "unknown": "{}",
}


@dataclasses.dataclass(frozen=True)
class Finding:
    """Something that a trace shows to be wrong."""

    kind: str
    """One of "growth", "waste" (held once, to no purpose) and "out_of_memory"."""
    cause: str
    """One of "kept_graph", "container", "view", "cycle", "export" and "unknown"; or the
    error's cause."""
    file: str
    line: Count
    """The line that made the tensor that is kept, or that asked for the memory."""
    bytes: Count
    message: str
    event: Count
    """When it was found."""
    holder: str = ""
    kept_at_line: Count = 0
    """The line that stores into `holder`, where the source shows it; else 0."""
    kept_at_file: str = ""
    blocks: Count = 0
    nodes: Count = 0
    steps: Count = 0
    limit_bytes: Count = 0
    """For "out_of_memory": the limit or the budget that was in force."""
    time_ns: Count = 0
    """For "out_of_memory": how long into the trace it failed."""

    def __str__(self) -> str:
        return self.message


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: str) -> str:
    """Names come from keys and files, and must not steer a terminal or fail to encode."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def quoted(frame: Frame) -> str:
    return f"{frame}: {frame.source}" if frame.source else str(frame)
