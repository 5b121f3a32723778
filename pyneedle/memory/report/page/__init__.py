"""The report: one HTML file with its data, its scripts and Plotly inside.

A panel is a section of report.html and a script, which adds itself to `panels` in trace.js.
"""

from __future__ import annotations

import collections
import json
import re
from pathlib import Path, PurePath

from pyneedle.memory.trace import file
from pyneedle.memory.trace.origins import ROLES, short_path
from pyneedle.memory.trace.plans import PHASES

_SCRIPTS = ("text", "trace", "overview", "timeline", "flame", "segments", "table", "plans", "main")
"""They share one scope, and run in this order."""


def _short_names(paths: set[str]) -> dict[str, str]:
    """For each file, its name with as many folders as it takes to tell it from the others."""

    def endings(path: str) -> list[str]:
        parts = PurePath(path).parts
        return [str(PurePath(*parts[start:])) for start in reversed(range(len(parts)))]

    uses = collections.Counter(ending for path in paths for ending in endings(path))
    return {path: next((e for e in endings(path) if uses[e] == 1), path) for path in paths}


def render(result: file.Result) -> str:
    from plotly.offline import get_plotlyjs  # slow to import, and only reports need it

    data = file.as_json(result)
    data["roles"], data["phases"] = ROLES, PHASES
    names = _short_names({path for path, _, _ in data["frames"]})
    data["frames"] = [
        {"path": short_path(path), "file": names[path], "line": line, "name": name}
        for path, line, name in data["frames"]
    ]
    for shown, step in zip(data.get("plans", ()), result.plans, strict=True):
        shown["savings"] = [
            {**each._asdict(), "place": f"{names[each.file]}:{each.line}" if each.file else ""}
            for each in step.savings()
        ]
        for unused in ("address", "value", "is_in_arena"):
            del shown["blocks"][unused]
    data["exchanges"] = [str(exchange) for exchange in result.exchanges]
    data["limits"] = [limit._asdict() for limit in result.limits]
    data["times_us"] = (result.history.times_ns() // 1000).tolist()
    for table in (data["blocks"], data["segments"]):
        for unused in ("requested", "born_ns", "died_ns"):
            del table[unused]
    folder = Path(__file__).parent
    scripts = [(folder / "scripts" / f"{name}.js").read_text("utf-8") for name in _SCRIPTS]
    parts = {
        "style": (folder / "report.css").read_text("utf-8"),
        "script": "\n".join(['"use strict";', *scripts]),
        "plotly": get_plotlyjs(),
        # With no "<" left, no name in the data can end the element that holds it.
        "data": json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    }
    template = (folder / "report.html").read_text("utf-8")
    return re.sub(r"/\* (\w+) \*/", lambda slot: parts[slot[1]], template)
