"""Runs a step's Python once, with no kernel, and makes a plan of it."""

from __future__ import annotations

import operator
import pickle
import random
import warnings
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np

from pyneedle import _core
from pyneedle._core import Array
from pyneedle.autograd import engine
from pyneedle.autograd.value import wrap
from pyneedle.capture import blame, guards, hooks, strays, trees
from pyneedle.capture.guards import Guards, Reading
from pyneedle.capture.journal import Journal
from pyneedle.capture.plan import Effects, Plan, PlanSummary
from pyneedle.errors import CaptureError
from pyneedle.tensor import Tensor


class Call(NamedTuple):
    fn: Callable[..., Any]
    key: object
    form: trees.Form
    """Of the positional and the keyword arguments."""
    arguments: list[Tensor]


class Options(NamedTuple):
    rewrites: tuple[str, ...]
    arena: bool
    memory_budget: int | None
    spare_work: float


def _stand_in(tensor: Tensor) -> Tensor:
    """A leaf of the same layout, on a buffer with no memory.

    So the recording can tell an argument from the same tensor reached some other way.
    """
    array = tensor._array
    reaches = [max(n - 1, 0) * stride for n, stride in zip(array.shape, array.strides, strict=True)]
    buffer = _core.empty(array.device, (sum(map(abs, reaches)) + 1,), array.dtype, array.usm)
    result = wrap(buffer.as_strided(array.shape, array.strides, -sum(min(r, 0) for r in reaches)))
    result.requires_grad = tensor.requires_grad
    result._set_grad(tensor.grad, tensor._has_pending_grad)
    return result


class _Attempt:
    """One recording. It keeps none of the step's tensors past `_compile`, so that any that are
    still alive then are held by the user."""

    def __init__(self, call: Call, pinned: Collection[int], options: Options) -> None:
        self.call, self.options = call, options
        self.pinned = {position: call.arguments[position] for position in pinned}
        self.journal = Journal()
        self.variables = guards.variables(call.fn, trees.constants(call.form))
        self.journal.settings.note_step(call.fn, trees.constants(call.form))
        self.given: list[Tensor] = []
        self.returned: Any = None

    def _run(self) -> None:
        call, journal = self.call, self.journal
        for position, tensor in enumerate(call.arguments):
            self.given.append(tensor if position in self.pinned else _stand_in(tensor))
            journal.admit(self.given[-1], is_stand_in=position not in self.pinned)
        args, kwargs = trees.rebuild(call.form, self.given)
        with hooks.reporting_to(journal):
            self.returned = call.fn(*args, **kwargs)
        form, tensors = trees.flatten((args, kwargs))
        if form != call.form or not all(map(operator.is_, tensors, self.given)):
            raise CaptureError(
                "a captured step cannot change a list, dict or record that it was given: return "
                "the new values, or write to its tensors in place"
            )

    def _effects(self, tensors: list[Tensor], results: list[Array]) -> Effects:
        numbers = {tensor: position for position, tensor in enumerate(tensors)}

        def number(tensor: Tensor) -> int:
            if tensor not in numbers:
                numbers[tensor] = len(tensors) + len(results)
                results.append(tensor._array)
            return numbers[tensor]

        form, returned = trees.flatten(self.returned)
        effects = Effects(form, list(map(number, returned)), [], set(), [], [])
        for position, tensor in enumerate(tensors):
            notes, grad = self.journal.notes(tensor), tensor.grad
            if notes.changes_grad(grad):
                effects.grads.append((position, None if grad is None else number(grad)))
                if tensor._has_pending_grad:
                    effects.pending.add(position)
            if "requires_grad" in notes.written and tensor.is_leaf():
                effects.requires_grad.append((position, tensor.requires_grad))
        for module, write in self.journal.live_module_writes():
            if write.name == "training":
                effects.modes.append((module, module.training))
        return effects

    def _guards(self, state: list[Tensor]) -> Guards:
        journal = self.journal
        readings = list(journal.readings.values())
        readings.append(Reading(engine, "gradient_hooks", engine.gradient_hooks))
        for tensor in state:
            if "requires_grad" in journal.notes(tensor).read:
                readings.append(Reading(tensor, "requires_grad", tensor.requires_grad))
        used = {*map(id, state), *(id(reading.owner) for reading in journal.readings.values())}
        for variable in self.variables:
            value = variable.value
            parts = value if isinstance(value, tuple) else guards.members(value)
            if not used.isdisjoint(map(id, (value, *parts))):
                readings.append(variable)
        return Guards([*readings, *journal.settings.take_unchanged()])

    def _compile(self) -> Plan:
        journal = self.journal
        records = _core.capture.record(self._run)
        journal.attribution.held.clear()
        # A tensor that the step only returns, or only stores as a gradient, is its state too.
        for tensor in trees.flatten((self.returned, journal.written_grads()))[1]:
            if tensor not in journal.made:
                journal.notes(tensor)
        tensors = list(journal.tensors)
        state = tensors[len(self.given) :]

        results: list[Array] = []
        effects = self._effects(tensors, results)
        self.given, self.returned = [], None
        journal.restore_tensors()
        journal.restore_modules(only="training")

        readers = [i for i, tensor in enumerate(tensors) if "grad" in journal.notes(tensor).read]
        grads = {i: grad._array for i in readers if (grad := tensors[i].grad) is not None}
        had_pending_grad = {
            i: notes.had_pending_grad
            for i, notes in enumerate(journal.tensors.values())
            if "_has_pending_grad" in notes.read
        }
        inputs = [*(tensor._array for tensor in tensors), *grads.values()]
        native = _core.capture.Plan(records, inputs, results, *self.options)
        journal.forget_stand_ins()
        return Plan(
            native=native,
            summary=PlanSummary.of(native),
            key=self.call.key,
            argument_count=len(self.call.arguments),
            pinned=self.pinned,
            state=state,
            guards=self._guards(state),
            with_grad=list(grads),
            without_grad=[i for i in readers if i not in grads],
            had_pending_grad=had_pending_grad,
            effects=effects,
            layout=journal.attribution.layout(native.at_peak),
        )

    def plan(self) -> Plan:
        """If this fails, tensors, modules and the step's variables are as they were."""
        try:
            plan = self._compile()
            strays.refuse(plan.native, self.journal, self.variables)
        except BaseException as error:
            self.given, self.returned = [], None
            strays.undo(self.journal, self.variables)
            if not isinstance(error, MemoryError):
                strays.spoil(self.journal)
            if isinstance(error, CaptureError):
                blame.add_line(error)
            raise
        return plan


def _entangled(plan: Plan, call: Call) -> set[int]:
    """The arguments that no stand-in can play, because the step also reaches them another way."""
    inputs = plan.inputs(call.key, call.arguments)
    if inputs is None or plan.native.fits(inputs):
        return plan.met_twice(call.arguments)
    sharers, positions = Counter(array.buffer_id for array in inputs), range(len(call.arguments))
    return {i for i in positions if sharers[inputs[i].buffer_id] > 1} or set(positions)


def _host_generators() -> bytes:
    return pickle.dumps((np.random.get_state(legacy=False), random.getstate()))


def record(call: Call, options: Options) -> Plan:
    for value in trees.constants(call.form):
        if not trees.Constant.can_be_compared(value):
            raise TypeError(
                f"a captured step cannot take a {type(value).__name__}, since it could not tell "
                "when that changes: pass Tensors, hashable values, or containers of them"
            )
    # A Parameter, or a user's subclass, is more than its values.
    pinned = {i for i, tensor in enumerate(call.arguments) if type(tensor) is not Tensor}
    generators = _host_generators()
    while True:
        plan = _Attempt(call, pinned, options).plan()
        entangled = _entangled(plan, call)
        if not entangled or len(pinned) == len(call.arguments):
            break
        pinned |= entangled - pinned or set(range(len(call.arguments)))
    if _host_generators() != generators:
        warnings.warn(
            "NumPy's or Python's global generator was drawn from while this step was recorded. "
            "Every replay will use the same numbers: draw them outside, and pass them as Tensors.",
            RuntimeWarning,
            stacklevel=4,
        )
    return plan
