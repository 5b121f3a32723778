"""A trace's result, and the questions that it answers."""

from __future__ import annotations

import dataclasses
import html
from collections.abc import Callable
from typing import Literal

from pyneedle.memory.report import exports, page, summary
from pyneedle.memory.trace import file
from pyneedle.memory.trace.exchanges import Exchange
from pyneedle.memory.trace.file import PathLike, Result
from pyneedle.memory.trace.findings import Finding
from pyneedle.memory.trace.history import Allocation, Rows, Site, shares
from pyneedle.memory.trace.plans import PlannedStep

_GROUPINGS: dict[str, Callable[[Site], str]] = {
    "line": lambda site: f"{site.file}:{site.line}",
    "module": lambda site: site.module,
    "role": lambda site: site.role,
    "op": lambda site: site.op,
}


class Trace:
    """Every allocation and release of one device's pool. `trace` and `load_trace` make one."""

    def __init__(self, result: Result | None = None) -> None:
        self._finished = result

    def _result(self) -> Result:
        assert self._finished is not None
        return self._finished

    @property
    def peak_live_bytes(self) -> int:
        """It includes what was live before the trace began."""
        return self._result().history.totals.peak_live_bytes

    @property
    def peak_reserved_bytes(self) -> int:
        return self._result().history.totals.peak_reserved_bytes

    @property
    def events(self) -> int:
        """Allocations and releases of blocks and of segments, dropped ones included."""
        return self._result().history.totals.events

    @property
    def dropped_events(self) -> int:
        return self._result().history.totals.dropped_events

    def allocations(self) -> list[Allocation]:
        """All that the trace remembers, oldest first."""
        history = self._result().history
        return [history.allocation(row) for row in history.blocks]

    def at_peak(self) -> list[Allocation]:
        """What was live when live bytes were highest, largest first."""
        history = self._result().history
        return [history.allocation(row) for row in _largest_first(history.at_peak())]

    def peak_by(self, key: Literal["line", "module", "role", "op"]) -> dict[str, int]:
        """The peak's bytes for each line, module, role or op, largest first."""
        if key not in _GROUPINGS:
            raise ValueError(f"the peak can be grouped by {', '.join(_GROUPINGS)}; not {key!r}")
        history = self._result().history
        groups = shares(history.at_peak(), history.sites, _GROUPINGS[key])
        return {name: share.bytes for name, share in groups.items()}

    def saved_for_backward(self) -> dict[str, int]:
        """The peak's bytes that each kind of op kept for backward, parameters aside."""
        return {op: share.bytes for op, share in self._result().history.saved_at_peak().items()}

    def leaks(self) -> list[Allocation]:
        """What was allocated inside the block and is live at its end, largest first."""
        result = self._result()
        leaks = []
        for row in _largest_first(result.history.survivors()):
            holder, cause = result.holders.get(int(row["id"]), ("", ""))
            allocation = result.history.allocation(row)
            leaks.append(dataclasses.replace(allocation, holder=holder, cause=cause))
        return leaks

    def findings(self) -> list[Finding]:
        """Growth, waste and failed allocations. A healthy program has none."""
        return list(self._result().findings)

    def exchanges(self) -> list[Exchange]:
        """The memory that was imported from or exported to other libraries, by line."""
        return list(self._result().exchanges)

    def plans(self) -> list[PlannedStep]:
        """Those of the captured steps and compiled graphs that ran, largest first."""
        return list(self._result().plans)

    def summary(self) -> str:
        return summary.summarise(self._result())

    def save(self, path: PathLike) -> None:
        """Write the file that `load_trace` and `pyneedle report` read."""
        file.write(path, file.encode(self._result()).encode())

    def report(self, html_path: PathLike) -> None:
        """Write one page that needs no network."""
        file.write(html_path, page.render(self._result()).encode())

    def export_chrome(self, path: PathLike) -> None:
        """Write Chrome trace JSON, for Perfetto."""
        file.write(path, exports.chrome_trace(self._result()))

    def export_torch(self, path: PathLike) -> None:
        """Write PyTorch's memory snapshot, for its memory_viz."""
        file.write(path, exports.torch_snapshot(self._result()))

    def _repr_html_(self) -> str:
        source = html.escape(page.render(self._result()))
        style = "width: 100%; height: 900px; border: 0"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{source}"></iframe>'


def _largest_first(rows: Rows) -> Rows:
    return rows[(-rows["bytes"]).argsort(kind="stable")]


def load_trace(path: PathLike) -> Trace:
    """Read what `Trace.save` or `pyneedle trace` wrote. It needs no device."""
    return Trace(file.read(path))
