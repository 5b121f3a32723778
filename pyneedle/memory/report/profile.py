"""Where the device's time goes, kernel by kernel."""

from __future__ import annotations

from typing import NamedTuple, Self

from pyneedle._core import tracing
from pyneedle.memory.report.exports import Entry, chrome_file
from pyneedle.memory.trace.file import PathLike, write

Shape = tuple[int, ...]
_MAX_SPANS = 200_000


class KernelTime(NamedTuple):
    """The launches of one kernel on one set of shapes."""

    name: str
    device: str
    shapes: tuple[Shape, ...]
    """Of its operands, as the kernel sees them: results first, and images channels-last."""
    calls: int
    seconds: float
    best_seconds: float
    bytes: int
    """The least that one call reads and writes."""
    flops: int | None
    """Of one call, for the kernels that multiply matrices. Masked attention counts in full."""

    @property
    def rate(self) -> str:
        """In the fastest call, since a kernel's first call also compiles it."""
        work, unit = (self.bytes, "GB/s") if self.flops is None else (self.flops, "GFLOP/s")
        return f"{work / max(self.best_seconds, 1e-9) / 1e9:.1f} {unit}"


def _shapes_text(shapes: tuple[Shape, ...]) -> str:
    shown = " ".join("x".join(map(str, shape)) or "scalar" for shape in shapes[:3])
    return f"{shown} +{len(shapes) - 3}" if len(shapes) > 3 else shown


class Profile:
    def __init__(self) -> None:
        self._recorder = tracing.Profile(_MAX_SPANS)
        self._is_running = False

    def __enter__(self) -> Self:
        if self._is_running:
            raise RuntimeError("this profile is running already")
        self._is_running = True
        self._recorder.start()
        return self

    def __exit__(self, *_error: object) -> None:
        self._recorder.stop()
        self._is_running = False

    def _cases(self) -> list[KernelTime]:
        cases = []
        for name, device, operands, n_bytes, flops, calls, *times_ns in self._recorder.cases():
            shapes = tuple(tuple(shape) for shape in operands if shape is not None)
            times = times_ns[0] / 1e9, times_ns[1] / 1e9
            cases.append(KernelTime(name, device, shapes, calls, *times, n_bytes, flops or None))
        return cases

    def kernels(self) -> list[KernelTime]:
        """Those that took the most time first."""
        return sorted(self._cases(), key=lambda case: -case.seconds)

    def summary(self, rows: int = 20) -> str:
        kernels = self.kernels()
        total = sum(kernel.seconds for kernel in kernels)
        width = max((len(kernel.name) for kernel in kernels), default=6)
        lines = [
            f"{sum(kernel.calls for kernel in kernels):,} launches in {total * 1e3:.2f} ms",
            f"{'kernel':{width}}   total ms  share    calls    best ms       best rate  shapes",
        ]
        lines += [
            f"{k.name:{width}} {k.seconds * 1e3:10.3f} {k.seconds / total:6.1%} {k.calls:8,} "
            f"{k.best_seconds * 1e3:10.3f} {k.rate:>15}  {_shapes_text(k.shapes)}"
            for k in kernels[:rows]
        ]
        if rest := kernels[rows:]:
            lines.append(f"({len(rest)} more, {sum(k.seconds for k in rest) * 1e3:.3f} ms)")
        return "\n".join(lines)

    def save(self, chrome_trace_path: PathLike) -> None:
        """Write the first 200,000 launches as Chrome trace JSON, for Perfetto."""
        spans, cases = self._recorder.spans(), self._cases()
        lanes = {device: i for i, device in enumerate(sorted({case.device for case in cases}), 1)}
        events: list[Entry] = [
            {"ph": "M", "name": "thread_name", "pid": 1, "tid": lane, "args": {"name": device}}
            for device, lane in lanes.items()
        ]
        for index, start_ns, duration_ns in spans:
            case = cases[index]
            work = {"shapes": _shapes_text(case.shapes), "bytes": case.bytes, "flops": case.flops}
            span = {"ph": "X", "name": case.name, "pid": 1, "tid": lanes[case.device], "args": work}
            events.append(span | {"ts": start_ns / 1e3, "dur": duration_ns / 1e3})
        write(chrome_trace_path, chrome_file(events))


def profile() -> Profile:
    """A `with` block that times every kernel. It waits for each, so the program runs slower."""
    return Profile()
