"""`capture`, and the callable that it returns."""

from __future__ import annotations

import functools
import inspect
import types
import warnings
from collections.abc import Callable, Iterable
from typing import Any, Generic, ParamSpec, TypeVar, cast

from pyneedle import _core
from pyneedle.autograd import modes
from pyneedle.capture import recorder, trees
from pyneedle.capture.plan import Plan, PlanSummary
from pyneedle.errors import CaptureError
from pyneedle.memory.sizes import as_bytes
from pyneedle.runtime.habits import habits

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

REWRITES = tuple(_core.capture.rewrite_names())
"""In the order in which they run."""


def _refuse_course_mode() -> None:
    if habits.rebound_storage or habits.numpy_dropout or habits.kept_graphs:
        raise CaptureError(
            "capture does not work in course mode, which rebinds parameters and draws dropout on "
            "the host. `import needle` turns it on; pyneedle.set_course_mode(False) turns it off."
        )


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
        self, fn: Callable[_Parameters, _Result], options: recorder.Options, max_plans: int
    ) -> None:
        functools.update_wrapper(self, fn, updated=())
        self._fn, self._options, self._max_plans = fn, options, max_plans
        self.recordings = 0
        """How many plans it has made."""
        self.reset()

    def reset(self) -> None:
        """Drop the plans and the arena, so that the next call records again."""
        # The last used comes first. The list is replaced and never changed, for threads' sake.
        self._plans: list[Plan] = []
        self._arena = _core.capture.Arena()

    @property
    def plans(self) -> list[PlanSummary]:
        """The last used comes first."""
        return [plan.summary for plan in self._plans]

    @property
    def plan(self) -> PlanSummary | None:
        """That of the last call or `prepare`, or None before the first."""
        return self._plans[0].summary if self._plans else None

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, /, *args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        _refuse_course_mode()
        if _core.capture.is_recording():
            return self._fn(*args, **kwargs)  # it becomes a part of the outer step
        call = self._describe(args, kwargs)
        for plan in self._plans:
            if (result := self._replay(plan, call)) is not None:
                return cast("_Result", result[0])
        result = self._replay(self._record(call), call)
        if result is None:
            raise CaptureError(
                "a module, an optimiser or a variable that the step uses changed while the step "
                "was being recorded, so no replay would be right"
            )
        return cast("_Result", result[0])

    def prepare(self, /, *args: _Parameters.args, **kwargs: _Parameters.kwargs) -> PlanSummary:
        """The plan for a call with these arguments, recorded if need be. It runs no kernel."""
        _refuse_course_mode()
        if _core.capture.is_recording():
            raise CaptureError("a captured step cannot prepare another: do that before")
        call = self._describe(args, kwargs)
        for plan in self._plans:
            inputs = plan.inputs(call.key, call.arguments)
            if inputs is not None and plan.native.fits(inputs):
                self._use(plan)
                return plan.summary
        return self._record(call).summary

    def _describe(self, args: object, kwargs: object) -> recorder.Call:
        form, arguments = trees.flatten((args, kwargs))
        key = form, modes.thread.recording, [(type(t), t.requires_grad) for t in arguments]
        return recorder.Call(self._fn, key, form, arguments)

    def _record(self, call: recorder.Call) -> Plan:
        plan = recorder.record(call, self._options)
        self._use(plan)
        self.recordings += 1
        if self.recordings == 2 * self._max_plans + 1:
            warnings.warn(
                f"this captured step has been recorded {self.recordings} times, and keeps "
                f"{self._max_plans} plans. Pass values that change as Tensors, pad inputs to a few "
                "shapes, or raise max_plans.",
                RuntimeWarning,
                stacklevel=3,
            )
        return plan

    def _replay(self, plan: Plan, call: recorder.Call) -> tuple[Any] | None:
        inputs = plan.inputs(call.key, call.arguments)
        result = None if inputs is None else plan.replay(call.arguments, inputs, self._arena)
        if result is not None and self._plans[:1] != [plan]:
            self._use(plan)
        return result

    def _use(self, plan: Plan) -> None:
        others = [other for other in self._plans if other is not plan]
        self._plans = [plan, *others][: self._max_plans]


def capture(
    fn: Callable[_Parameters, _Result],
    memory_budget: float | str | None = None,
    *,
    rewrites: bool | Iterable[str] = True,
    arena: bool = True,
    spare_work: float = 0.01,
    max_plans: int = 8,
) -> CapturedStep[_Parameters, _Result]:
    """`fn`, recorded at its first call and replayed from C++ at every call, the first included.

    Its Python code runs only when it is recorded. That happens again for arguments of another
    form, and after a change to a setting that it read, such as train or eval mode. It must keep
    its state in tensors that it writes in place, and cannot read or upload one. Its results are
    detached.

    With a `memory_budget`, in bytes or as "200MB", temporaries are made again where that is needed
    to stay within it. If nothing can, the call raises OutOfMemoryError before anything has run.
    Without one, a large step spends up to the share `spare_work` of its time on a lower peak.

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
    _refuse_course_mode()
    budget = None if memory_budget is None else as_bytes(memory_budget, "memory_budget")
    options = recorder.Options(_chosen(rewrites), bool(arena), budget, float(spare_work))
    return CapturedStep(fn, options, max_plans)
