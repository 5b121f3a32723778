"""A running trace: it follows the pool and the program's steps, and looks for leaks."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import operator
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from types import TracebackType
from typing import Any, Self

from pyneedle import backend
from pyneedle._core import Device, capture, tracing
from pyneedle.autograd import Node, labels, scopes
from pyneedle.autograd.node import next_serial
from pyneedle.backend import DeviceLike
from pyneedle.errors import OutOfMemoryError
from pyneedle.interop import ledger
from pyneedle.memory import out_of_memory, pool
from pyneedle.memory.leaks import growth, heap, holders, verdicts
from pyneedle.memory.leaks.watch import Watch
from pyneedle.memory.report import summary
from pyneedle.memory.report.queries import Trace
from pyneedle.memory.trace import history, replays
from pyneedle.memory.trace.exchanges import Tally
from pyneedle.memory.trace.file import Result
from pyneedle.memory.trace.findings import Finding
from pyneedle.nn.labels import label_outermost
from pyneedle.nn.module import Module
from pyneedle.optim.labels import label_optimiser
from pyneedle.optim.optimizer import Optimizer
from pyneedle.runtime import arrays
from pyneedle.runtime.arrays import ArrayOwner

MAX_EVENTS = 500_000
_ERRORS_KEPT = 4


def _label_idle(objects: list[object]) -> None:
    """Label the modules among `objects` that did not run during the trace, and the optimisers."""
    known = set(labels.paths)
    label_outermost(
        [part for part in objects if isinstance(part, Module) and id(part) not in known]
    )
    for part in objects:
        if isinstance(part, Optimizer):
            label_optimiser(part)
    # A module may be half built, so it is named afresh when it runs.
    for key in set(labels.paths) - known:
        labels.paths.pop(key, None)


class LiveTrace(Trace):
    """A trace that records while its `with` block runs. Inside it, answers are as of now."""

    def __init__(self, device: DeviceLike, max_events: int, watch: bool) -> None:
        if not 2 <= operator.index(max_events) < 2**62:
            raise ValueError(f"max_events must be from 2 to 2**62, but is {max_events}")
        super().__init__()
        self._device = backend.device(device)
        self._max_events = operator.index(max_events)
        self._recorder: tracing.Trace | None = None
        self._step_ends = collections.deque[tuple[int, int]](maxlen=self._max_events)
        self._has_own_steps = False
        self._is_watched = watch
        self._watch: Watch | None = None
        self._errors: collections.deque[Finding] = collections.deque(maxlen=_ERRORS_KEPT)
        self._last_error: Callable[[], OutOfMemoryError | None] = lambda: None
        self._limits = collections.deque[history.Limit](maxlen=self._max_events)
        self._replays = replays.Tally(self._device, self._max_events)

    def __enter__(self) -> Self:
        if self._recorder is not None or self._finished is not None:
            raise RuntimeError("a trace records once: call trace() again for another")
        self._in_view_at_start: Mapping[int, int] = {}
        if self._device.pool.stats().live_bytes >= verdicts.LEAST_PINNED_BYTES:
            with heap.looking():
                self._in_view_at_start = holders.bytes_in_view(
                    self._device, heap.instances(ArrayOwner, Node)
                )
        with contextlib.ExitStack() as undo:
            self._start(undo)
            self._undo = undo.pop_all()
        return self

    def _start(self, undo: contextlib.ExitStack) -> None:
        undo.callback(self._forget_recorder)
        self._recorder = recorder = tracing.Trace(self._max_events)
        self._start_ns = time.monotonic_ns()
        self._limits.append(history.Limit(0, 0, self._device.pool.stats().limit_bytes))
        tracing.attach(self._device.pool, recorder)
        undo.callback(tracing.detach, self._device.pool, recorder)
        self._first_serial = next_serial()
        self._nodes_made_before = collections.Counter(scopes.nodes_made.copy())
        self._watch = Watch(self._look) if self._is_watched else None
        labels.paths.clear()  # this trace has none of the labels that were given so far
        scopes.models_run.clear()
        undo.enter_context(scopes.observed())
        self._shared = Tally(self._device)
        subscriptions: list[tuple[list[Any], object]] = [
            (scopes.step_listeners, self._on_step),
            (ledger.listeners, self._shared.add),
            (out_of_memory.listeners, self._on_error),
            (pool.limit_listeners, self._on_limit),
            (replays.listeners, self._replays.add),
            (replays.step_listeners, self._on_step),
        ]
        if self._watch is not None:
            subscriptions.append((arrays.run_listeners, self._watch.on_run))
        for listeners, listener in subscriptions:
            listeners.append(listener)
            undo.callback(listeners.remove, listener)

    def _forget_recorder(self) -> None:
        self._recorder = self._watch = None

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        with self._undo:
            self._finished = self._with_past_findings(self._examine(error))

    def step(self) -> None:
        """Say that a step has ended. Once this is used, steps are no longer guessed."""
        if not self._has_own_steps:
            self._has_own_steps = True
            self._step_ends.clear()
            if self._watch is not None:
                self._watch.restart()
        self._end_step()

    def _on_step(self) -> None:
        # A captured call is one step, which ends with its replay.
        if not self._has_own_steps and not capture.is_recording():
            self._end_step()

    def _end_step(self) -> None:
        if self._recorder is None:
            return
        self._step_ends.append((self._recorder.events, next_serial()))
        if self._watch is not None:
            self._watch.on_step()

    def _now_ns(self) -> int:
        return time.monotonic_ns() - self._start_ns

    def _on_limit(self, device: Device, n_bytes: int) -> None:
        if (recorder := self._recorder) is not None and device is self._device:
            self._limits.append(history.Limit(recorder.events, self._now_ns(), n_bytes))

    def _on_error(self, error: OutOfMemoryError) -> None:
        if (recorder := self._recorder) is None:
            return
        event, time_ns = recorder.events, self._now_ns()
        if self._last_error() is error:  # a step has added its plan to it
            earlier = self._errors.pop()
            event, time_ns = earlier.event, earlier.time_ns
        self._last_error = weakref.ref(error)
        finding = Finding(
            kind="out_of_memory",
            cause=error.cause,
            file=error.file,
            line=error.line,
            bytes=error.requested_bytes,
            message=f"Out of memory: {error}",
            event=event,
            limit_bytes=error.limit_bytes,
            time_ns=time_ns,
        )
        self._errors.append(finding)

    def _result(self) -> Result:
        return self._finished or self._with_past_findings(self._examine())

    def _with_past_findings(self, now: Result) -> Result:
        lines = {(finding.file, finding.line) for finding in now.findings}
        seen = self._watch.findings() if self._watch else []
        earlier = [f for f in seen if (f.file, f.line) not in lines]
        return dataclasses.replace(now, findings=[*self._errors, *now.findings, *earlier])

    def _evidence(self, recorder: tracing.Trace) -> verdicts.Evidence:
        objects = heap.instances(ArrayOwner, Node, Module, Optimizer)
        _label_idle(objects)
        recorded = history.read(recorder)
        nodes = [
            node
            for node in objects
            if type(node) is Node and hasattr(node, "origin") and node.serial > self._first_serial
        ]
        ends = list(self._step_ends)
        events, serials = [event for event, _ in ends], [serial for _, serial in ends]
        steps = growth.Steps(events, serials, self._has_own_steps)
        made = collections.Counter(scopes.nodes_made.copy()) - self._nodes_made_before
        in_view = self._in_view_at_start
        return verdicts.Evidence(recorded, self._device, steps, objects, nodes, made, in_view)

    def _look(self, by_repetition: bool) -> list[verdicts.Sighting]:
        recorder = self._recorder  # another thread may end the trace
        if recorder is None or (by_repetition and self._has_own_steps):
            return []
        with heap.looking():
            return verdicts.look(self._evidence(recorder), by_repetition)

    def _examine(self, error: BaseException | None = None) -> Result:
        if self._recorder is None:
            raise RuntimeError("this trace has not started: use `with ndl.memory.trace() as tr:`")
        with heap.looking():
            evidence = self._evidence(self._recorder)
            recorded, found = evidence.history, verdicts.examine(evidence, error)
            del evidence
        name = f"{self._device.id} ({self._device.name})"
        result = Result(name, recorded, *found, self._shared.exchanges(), list(self._limits))
        return self._replays.added_to(result)


def trace(
    device: DeviceLike = None, *, max_events: int = MAX_EVENTS, watch: bool = False
) -> LiveTrace:
    """A `with` block that records every allocation and release on the device, in all threads.

    Past `max_events` the oldest releases are forgotten; the peak and the leaks stay exact.
    `watch` also looks for growth after 4, 8, 16 and so on steps, or repetitions of a line within
    a step, which finds a leak that is gone by the end because its function has returned.
    """
    return LiveTrace(device, max_events, watch)


@contextlib.contextmanager
def assert_no_leaks(device: DeviceLike = None) -> Iterator[Trace]:
    """Fail if a block that was allocated inside is still live at the end, or a graph has grown."""
    __tracebackhide__ = True
    with trace(device) as recorded:
        yield recorded
    if complaint := summary.complain_of_leaks(recorded._result()):
        raise AssertionError(complaint)
