"""`capture`, and the callable that it returns."""

from __future__ import annotations

import functools
import inspect
import threading
import types
import warnings
from collections.abc import Callable, Iterable
from typing import Any, Generic, ParamSpec, TypeVar, cast

from pyneedle._core import capture as native
from pyneedle.autograd import scopes
from pyneedle.autograd.node import next_serial
from pyneedle.capture import footprint, recording
from pyneedle.capture.static import Recordings
from pyneedle.capture.summary import Footprints, PlanSummary
from pyneedle.errors import CaptureError, OutOfMemoryError
from pyneedle.memory import out_of_memory
from pyneedle.memory.sizes import as_bytes
from pyneedle.memory.trace import replays
from pyneedle.optim.labels import hand_written

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

REWRITES = tuple(native.rewrite_names())
"""In the order in which they run."""
SPARE_WORK = 0.02


def _chosen(rewrites: bool | Iterable[str]) -> tuple[str, ...]:
    if isinstance(rewrites, bool):
        return REWRITES if rewrites else ()
    names = (rewrites,) if isinstance(rewrites, str) else tuple(rewrites)
    for name in names:
        if name not in REWRITES:
            raise ValueError(f"there is no rewrite {name!r}; they are {', '.join(REWRITES)}")
    return names


class CapturedStep(Generic[_Parameters, _Result]):
    """What `capture` returns. Dropping it frees its plans and their arena."""

    def __init__(
        self,
        fn: Callable[_Parameters, _Result],
        make_planner: Callable[..., native.Planner],
        max_plans: int,
        is_static: bool,
    ) -> None:
        functools.update_wrapper(self, fn, updated=())
        self._fn, self._make_planner = fn, make_planner
        self._max_plans, self._is_static = max_plans, is_static
        self._lock, self._is_running = threading.RLock(), False
        self.recordings = 0
        """How many plans it has made."""
        self.reset()

    def reset(self) -> None:
        """Drop the plans and the arena. A static step runs its Python again at the next call."""
        self._footprints = Footprints(self._make_planner())
        self._statics = Recordings(self._max_plans)

    @property
    def plans(self) -> list[PlanSummary]:
        """The last used comes first."""
        return list(self._footprints.summaries())

    @property
    def plan(self) -> PlanSummary | None:
        """That of the last call or `prepare`, or None before the first."""
        return next(self._footprints.summaries(), None)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, /, *args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        if native.is_recording():
            return self._fn(*args, **kwargs)  # it becomes a part of the outer step
        return cast("_Result", self._take_turn(args, kwargs, runs=True))

    def prepare(self, /, *args: _Parameters.args, **kwargs: _Parameters.kwargs) -> PlanSummary:
        """The plan for a call with these arguments. It runs `fn`'s Python, but none of its work."""
        if native.is_recording():
            raise CaptureError("a captured step cannot prepare another: do that before")
        return cast("PlanSummary", self._take_turn(args, kwargs, runs=False))

    def _take_turn(self, args: Any, kwargs: Any, runs: bool) -> Any:
        recording.refuse_course_mode()
        native.refuse_if_forked()  # a thread that this process lacks may hold the lock
        with self._lock:
            if self._is_running:
                raise ValueError("a captured step cannot be called from one of its own host steps")
            footprints = self._footprints
            planner = footprints.planner
            made = planner.plans_made
            try:
                self._is_running = True
                serve = self._skip_python if self._is_static else self._run_python
                result = serve(footprints, args, kwargs, runs)
            finally:
                self._is_running = False
                made = planner.plans_made - made
                self.recordings += made
            if made and self.recordings == 2 * self._max_plans + 1:
                warnings.warn(
                    f"this captured step has been recorded {self.recordings} times, and keeps "
                    f"{self._max_plans} plans. Pad its inputs to a few shapes, or raise max_plans.",
                    RuntimeWarning,
                    stacklevel=3,
                )
            return result if runs else next(footprints.summaries())

    def _explain(self, error: OutOfMemoryError, call: native.Call, planner: native.Planner) -> None:
        out_of_memory.add_step(
            error, call, planner, lambda budget: self._make_planner(budget=budget, use_arena=True)
        )

    def _note_replay(self, planner: native.Planner, call: native.Call) -> None:
        if replays.listeners:
            name = getattr(self._fn, "__name__", None) or type(self._fn).__name__
            replays.note(replays.Replay(str(name), planner, call, planner.arena_id))
        replays.note_step()

    def _run_python(self, footprints: Footprints, args: Any, kwargs: Any, runs: bool) -> Any:
        planner = footprints.planner
        if not (scopes.active or planner.plans_made):
            with scopes.observed():  # so that a step that does not fit can name its lines
                return self._run_python(footprints, args, kwargs, runs)
        changes = footprint.Changes(next_serial(), hand_written())
        records, call = native.Recording(scopes.active), None
        try:
            result = recording.record(lambda: self._fn(*args, **kwargs), records, changes)
            recording.trim_graphs(result, records, changes.first_serial)
            call = native.Call(records)
            measure = functools.partial(footprint.of_call, call, (args, kwargs), changes)
            if not runs:
                planner.prepare(call)
                return footprints.note(measure)
            try:
                planner.run(call)
                footprints.note_replay(measure)
            finally:
                footprints.note_if_new(measure)  # a plan that could not run has one too
            self._note_replay(planner, call)
            return result
        except OutOfMemoryError as error:
            if call is not None:
                self._explain(error, call, planner)
            raise
        finally:
            if call is None or not call.is_finished:
                records.discard()
                changes.undo()

    def _skip_python(self, footprints: Footprints, args: Any, kwargs: Any, runs: bool) -> Any:
        if found := self._statics.find(self._fn, args, kwargs):
            (recorded, inputs), planner = found, footprints.planner
            call = recorded.call
            given = args, kwargs
            measure = functools.partial(footprint.of_static_call, recorded, given, len(inputs))
            try:
                if not runs:
                    planner.prepare(call.call)
                    return footprints.note(measure)
                outputs = call.replay([tensor._array for tensor in inputs], planner)
                if outputs is not None:
                    footprints.note_replay(measure)
            except OutOfMemoryError as error:
                self._explain(error, call.call, planner)
                raise
            finally:
                footprints.note_if_new(measure)
            if outputs is not None:  # or else it writes to memory that its inputs share
                result = recorded.finish(inputs, outputs)
                self._note_replay(planner, call.call)
                return result
        return self._run_python(footprints, args, kwargs, runs)


def capture(
    fn: Callable[_Parameters, _Result],
    memory_budget: float | str | None = None,
    static: bool = False,
    *,
    rewrites: bool | Iterable[str] = True,
    arena: bool = True,
    spare_work: float = SPARE_WORK,
    max_plans: int = 128,
) -> CapturedStep[_Parameters, _Result]:
    """`fn`, whose launches are planned as a whole and replayed from C++.

    Each call runs `fn`, which launches nothing, and then the plan for the launches that it asked
    for. So `fn` may do whatever Python does, except read a tensor on the host.

    `static=True` promises that only tensors' values change between calls, and skips the Python.
    Such a step still follows its arguments, the learning rate, and train or eval mode.

    With a `memory_budget`, in bytes or as "200MB", kernels take a slice of their rows at a time and
    temporaries are made again, where that is needed to stay within it. If nothing can, the call
    raises OutOfMemoryError before anything has run. With or without one, a large step spends up to
    the share `spare_work` of its time on a lower peak.

    `rewrites` is True, False, or some of the names in `REWRITES`. Without `arena`, temporaries come
    from the pool, as they do eagerly. Past `max_plans`, the plan that was used longest ago goes.
    """
    if not callable(fn):
        raise TypeError(f"capture needs a function, not {type(fn).__name__}")
    lazy = inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction
    if any(test(fn) for test in lazy):
        raise TypeError("capture needs a function that does its work when called, not a generator")
    if not isinstance(max_plans, int) or max_plans < 1:
        raise ValueError(f"max_plans must be a whole number above 0, not {max_plans!r}")
    if not isinstance(spare_work, int | float) or not 0 <= spare_work <= 1:
        raise ValueError(f"spare_work must be a share from 0 to 1, not {spare_work!r}")
    recording.refuse_course_mode()
    budget = None if memory_budget is None else as_bytes(memory_budget, "memory_budget")
    make_planner = functools.partial(
        native.Planner,
        _chosen(rewrites),
        use_arena=bool(arena),
        budget=budget,
        spare_work=float(spare_work),
        max_plans=max_plans,
    )
    return CapturedStep(fn, make_planner, max_plans, bool(static))
