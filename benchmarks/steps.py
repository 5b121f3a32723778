"""The tables of whole steps: each workload, in each of the ways that a side can run it."""

from __future__ import annotations

import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from benchmarks import worker
from benchmarks.cases import (
    CAPTURED,
    COMPILED,
    COMPILED_GRAPHED,
    EAGER,
    GRAPHED,
    STATIC,
    WITHOUT_AUTOCAST,
    Memory,
    Step,
    Values,
    Way,
    Weights,
)
from benchmarks.sides import (
    FAILURES,
    Sides,
    ask,
    compare,
    error_ratio,
    milliseconds,
    print_heading,
    print_row,
    ratio,
)

LOSS_TOLERANCE = 1e-3  # Adam's first update turns a gradient's rounding near 0 into a whole step
NARROW_LOSS_TOLERANCE = 2e-2  # a few units in bfloat16's last place
IN_JAX = ("mlp", "resnet9")


@dataclass(frozen=True)
class Settings:
    device: str
    rounds: int
    compile: bool
    jax: ProcessPoolExecutor | None = None


@dataclass
class Measured:
    start: worker.Start
    changes: Values
    """Of the weights, in those steps."""
    times: list[float] = field(default_factory=list)
    memory: Memory | None = None
    resident: int = 0


class Workload:
    def __init__(self, case: Step, sides: Sides, settings: Settings) -> None:
        self.name, self._case, self._sides, self._settings = case.model, case, sides, settings
        self.ours: dict[Way, Measured] = {}
        self.theirs: dict[Way, Measured] = {}
        self.jax_times: list[float] = []
        self.failures: list[str] = []
        self.is_narrow = case.precision != "float32"
        self.error: float | None = None
        """In 16 bits: that of the logits against float64, over PyTorch's."""
        self._expected: Values | None = None

    def add(self, is_ours: bool, way: Way) -> None:
        """Checks this way's first two losses against eager PyTorch's, and measures its memory."""
        side = self._sides.ours if is_ours else self._sides.theirs
        try:
            start = ask(side, worker.add_way, way)
            if self._expected is None:
                self._expected = start.losses
            tolerance = NARROW_LOSS_TOLERANCE if self.is_narrow else LOSS_TOLERANCE
            compare(start.losses, self._expected, tolerance)
            changes = ask(side, worker.weight_changes)
            memory, resident = ask(side, worker.memory, way)
        except FAILURES as error:
            if way == EAGER:
                raise
            self.failures.append(f"{self.name}, {way}: {error}")
            return
        (self.ours if is_ours else self.theirs)[way] = Measured(
            start, changes, [], memory, resident
        )

    @property
    def peer_bytes(self) -> int:
        memory = self.theirs[EAGER].memory
        assert memory is not None
        return memory.step

    def prepare(self) -> tuple[Values, Weights | None]:
        """Builds both models, and adds PyTorch's eager step. Returns our logits and weights."""
        sides = self._sides
        logits, weights = ask(sides.ours, worker.prepare_step, self._case, None)

        def peer_logits(precision: str) -> Values:
            case = replace(self._case, precision=precision)
            return ask(sides.theirs, worker.prepare_step, case, weights)[0]

        if self.is_narrow:
            exact = peer_logits("float64")
            self.error = error_ratio(logits, peer_logits(self._case.precision), exact)
        else:
            compare(logits, peer_logits("float32"))
        self.add(False, EAGER)
        return logits, weights

    def time_a_round(self) -> None:
        for side, ways in zip(self._sides, (self.ours, self.theirs), strict=True):
            for way, measured in ways.items():
                measured.times.append(ask(side, worker.seconds, way))

    def measure(self) -> None:
        settings = self._settings
        logits, weights = self.prepare()
        self.add(True, EAGER)
        self.add(True, CAPTURED)
        self.add(True, STATIC)
        if self.is_narrow:
            self.add(True, WITHOUT_AUTOCAST)
        if settings.compile:
            self.add(False, COMPILED)
        if settings.device.startswith("gpu"):
            self.add(False, GRAPHED)
            if settings.compile:
                self.add(False, COMPILED_GRAPHED)
        jax = settings.jax if self.name in IN_JAX else None
        if jax is not None:
            compare(ask(jax, worker.prepare_step, self._case, weights)[0], logits)
            losses = self.theirs[EAGER].start.losses
            compare(ask(jax, worker.add_way, COMPILED).losses, losses, LOSS_TOLERANCE)
        for _ in range(settings.rounds):
            if jax is not None:
                self.jax_times.append(ask(jax, worker.seconds, COMPILED))
            self.time_a_round()

    def first_result_seconds(self) -> float:
        """Of a new process, which leaves its compiled kernels to the next."""
        command = [sys.executable, "-m", "benchmarks.first_step", self.name, self._settings.device]
        begin = time.time()
        done = subprocess.run(
            command, cwd=Path(__file__).parents[1], capture_output=True, text=True
        )
        if done.returncode:
            raise RuntimeError(f"a new process failed: {done.stderr[-500:]}")
        return float(done.stdout.split()[-1]) - begin


def _times(ways: dict[Way, Measured], way: Way) -> list[float]:
    return ways[way].times if way in ways else []


def _setup(ways: dict[Way, Measured], way: Way) -> str:
    return f"{ways[way].start.seconds:.2f}" if way in ways else "-"


def _print_speed(workload: Workload) -> None:
    eager, captured, static = (_times(workload.ours, way) for way in (EAGER, CAPTURED, STATIC))
    peer, compiled = (_times(workload.theirs, way) for way in (EAGER, COMPILED))
    starts = [workload.first_result_seconds() for _ in range(2 if captured else 0)]
    print_row(
        workload.name,
        *map(milliseconds, (eager, captured, static, peer, compiled, workload.jax_times)),
        *(ratio(peer, eager), ratio(peer, captured), ratio(peer, static)),
        *(ratio(captured, static), ratio(compiled, captured)),
        ratio(workload.jax_times, captured),
        *(_setup(workload.ours, CAPTURED), _setup(workload.theirs, COMPILED)),
        f"{starts[1]:.2f}" if starts else "-",
    )


def _megabytes(size: int | None) -> str:
    return f"{size / 1e6:.4g}" if size else "-"


def _print_memory(workload: Workload) -> None:
    for side, ways in (("pyneedle", workload.ours), ("PyTorch", workload.theirs)):
        for way, measured in ways.items():
            memory = measured.memory
            assert memory is not None
            print_row(
                workload.name,
                f"{side} {way}",
                _megabytes(memory.step),
                f"{memory.step / workload.peer_bytes:.2f}x",
                f"{memory.arena / memory.arena_bound:.3f}" if memory.arena_bound else "-",
                f"{memory.reserved / memory.live:.2f}" if memory.reserved and memory.live else "-",
                *map(_megabytes, (memory.reserved, measured.resident)),
                milliseconds(measured.times),
                _setup(ways, way) if side == "pyneedle" and way != EAGER else "-",
            )


def _print_against_best(workload: Workload) -> None:
    """PyTorch's time and its memory are each the lowest of all its ways."""
    peers = workload.theirs
    ours = workload.ours[CAPTURED]
    assert ours.memory is not None
    fastest = min(peers, key=lambda way: statistics.median(peers[way].times or [0]))
    least = min(each.memory.step for each in peers.values() if each.memory)
    print_row(
        workload.name,
        *(milliseconds(ours.times), milliseconds(peers[fastest].times), str(fastest)),
        *(ratio(peers[fastest].times, _times(workload.ours, way)) for way in (CAPTURED, STATIC)),
        *(_megabytes(ours.memory.step), f"{ours.memory.step / least:.2f}x"),
        ratio(_times(workload.ours, WITHOUT_AUTOCAST), ours.times),
        "-" if workload.error is None else f"{workload.error:.2f}x",
    )


def run(cases: list[Step], sides: Sides, settings: Settings) -> bool:
    """Prints the tables. Returns whether every case ran and agreed."""
    print_heading(
        *("Step", "Eager, ms", "Captured, ms", "Static, ms"),
        *("PyTorch, ms", "torch.compile, ms", "JAX, ms"),
        *("Eager against PyTorch", "Captured against PyTorch", "Static against PyTorch"),
        *("Captured over static", "Captured against torch.compile"),
        "Captured against JAX",
        *("Capturing, s", "Compiling, s", "Second process's first result, s"),
    )
    workloads, failures = [], []
    for case in cases:
        workload = Workload(case, sides, settings)
        try:
            workload.measure()
            workloads.append(workload)
            _print_speed(workload)
        except FAILURES as error:
            failures.append(f"{case.model}: {error}")
        failures += workload.failures
    print_heading(
        *("Step", "Way", "Step memory, MB", "Of PyTorch's", "Arena over its bound"),
        *("Reserved over live", "Peak reserved, MB", "Peak RSS, MB", "ms"),
        "Capturing, s",
    )
    for workload in workloads:
        _print_memory(workload)
    print_heading(
        *("Step", "Captured, ms", "PyTorch at its best, ms", "Its best"),
        *("Speed-up", "Static speed-up"),
        *("Step memory, MB", "Of PyTorch's least", "Against our float32", "Error over PyTorch's"),
    )
    for workload in workloads:
        if CAPTURED in workload.ours:
            _print_against_best(workload)
    if not settings.compile:
        print("\nWithout --compile, PyTorch's best leaves out torch.compile.")
    for failure in failures:
        print(f"\nFAILED: {failure}")
    return not failures
