"""The report: one HTML file with its data, its script and Plotly inside."""

from __future__ import annotations

import json
import re
from pathlib import Path

from pyneedle.memory.trace import file
from pyneedle.memory.trace.origins import ROLES, short_path


def render(result: file.Result) -> str:
    from plotly.offline import get_plotlyjs  # slow to import, and only reports need it

    data = file.as_json(result)
    data["roles"] = ROLES
    data["frames"] = [(short_path(path), line, name) for path, line, name in data["frames"]]
    data["exchanges"] = [str(exchange) for exchange in result.exchanges]
    data["times_us"] = (result.history.times_ns() // 1000).tolist()
    for table in (data["blocks"], data["segments"]):
        for unused in ("requested", "born_ns", "died_ns"):
            del table[unused]
    folder = Path(__file__).parent
    parts = {
        "style": (folder / "report.css").read_text("utf-8"),
        "script": (folder / "report.js").read_text("utf-8"),
        "plotly": get_plotlyjs(),
        # With no "<" left, no name in the data can end the element that holds it.
        "data": json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    }
    template = (folder / "report.html").read_text("utf-8")
    return re.sub(r"/\* (\w+) \*/", lambda slot: parts[slot[1]], template)
