"""Records a static step, and refuses what its replays could not repeat."""

from __future__ import annotations

import gc
import operator
import pickle
import random
import warnings
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import numpy as np

from pyneedle._core import Array, capture as native
from pyneedle.autograd import Node, Value, scopes
from pyneedle.autograd.node import next_serial
from pyneedle.autograd.value import wrap
from pyneedle.capture import blame, recording, trees
from pyneedle.capture.static_recording import (
    NO_GRAPH,
    Dependency,
    StaticRecording,
    can_stand_in,
    is_leaf,
    state_of,
)
from pyneedle.errors import CaptureError
from pyneedle.memory.leaks import heap
from pyneedle.optim.fused import FusedOptimizer
from pyneedle.optim.labels import hand_written
from pyneedle.optim.optimizer import Optimizer
from pyneedle.runtime import trees as walks
from pyneedle.runtime.rollback import UNSET, Attributes, Fields, Rollback
from pyneedle.runtime.unrecorded import unrecorded
from pyneedle.tensor import Tensor


def _refusal(change: str) -> str:
    return f"a static step cannot {change}, which its replays would skip: drop static=True"


class _Changes(Rollback):
    """Also learns which gradients the step reads, and refuses what a replay could not repeat."""

    def __init__(self) -> None:
        for optimizer in hand_written():
            if isinstance(optimizer, FusedOptimizer):
                optimizer._follow_parameters()  # which would otherwise look like the step's doing
        super().__init__(next_serial(), hand_written())
        self.given: dict[Tensor, Array] = {}
        """The stand-ins, with the arrays that they began with."""
        self.found: dict[Fields, bool] = {}
        """The tensors whose `.grad` the step read before it set it, and whether they had one."""
        self.known: set[Fields] = set()
        self.settings: dict[tuple[int, str], Dependency] = {}

    def stand_in(self, tensor: Tensor) -> Tensor:
        array = native.stand_in_for(tensor._array)
        stand_in = wrap(array, None if is_leaf(tensor) else Node(array, NO_GRAPH))
        stand_in._requires_grad = tensor._requires_grad
        self.given[stand_in] = array
        return stand_in

    def depend_on(self, owner: object, name: str, value: object) -> None:
        self.settings.setdefault((id(owner), name), (getattr, owner, name, value))

    def reads_setting(self, group: dict[str, Any], key: str) -> None:
        self.settings.setdefault((id(group), key), (dict.get, group, key, group.get(key)))

    def reads_grad(self, tensor: Value) -> None:
        fields = self.fields_of(tensor)
        if fields is not None and fields not in self.known:
            self.known.add(fields)
            self.found[fields] = tensor._grad is not None
            if tensor._grad is not None:  # a replay takes the gradient that the tensor has then
                tensor._grad = self.stand_in(tensor._grad)

    def writes_grad(self, tensor: Value) -> None:
        if (fields := self.fields_of(tensor)) is not None:
            self.known.add(fields)

    def before_step(self, optimizer: Any) -> None:
        # This makes the state that is due, once. It stays, whatever becomes of the call.
        unrecorded(lambda: optimizer._named_tensors(optimizer.param_groups))
        for owner in (optimizer, *optimizer.param_groups):
            self._noted.pop(id(owner), None)
        self.depend_on(optimizer, "_membership", optimizer._membership)

    def allow(self, change: str) -> NoReturn:
        raise CaptureError(_refusal(change))


def _is_unchanged(before: Attributes) -> bool:
    def contents(container: object) -> list[int]:
        return [id(item) for _, item in walks.items(container) or ()]

    return all(contents(container) == contents(copy) for container, copy in before.copies)


def _alive(records: Iterable[Fields]) -> list[tuple[Value, Fields]]:
    return [(tensor, fields) for fields in records if (tensor := fields.tensor()) is not None]


def _run(fn: Callable[..., Any], form: trees.Form, given: list[Tensor], log: _Changes) -> Any:
    args, kwargs = trees.rebuild(form, given)
    result = fn(*args, **kwargs)
    form_after, given_after = trees.flatten((args, kwargs))
    if form_after != form or not all(map(operator.is_, given_after, given)):
        log.allow("change a list, dict or record that it was given")
    if any(each._array is not log.given[each] or not can_stand_in(each) for each in given):
        log.allow("rebind an argument, or tie it to its graph")
    for before in log.objects():
        if not _is_unchanged(before):
            log.allow(f"change the attributes of {type(before.owner).__name__}")
        # A hand-written optimiser keeps its rate and settings in Python.
        for name, value in vars(before.owner).items():
            if isinstance(value, int | float):
                log.depend_on(before.owner, name, value)
        if isinstance(before.owner, Optimizer):
            log.depend_on(before.owner, "_membership", before.owner._membership)
    return result


def _modes_set(log: _Changes) -> list[tuple[Any, bool]]:
    """Also notes the modes that the step found. Its other attributes stay as it has set them."""
    modes = []
    for (number, name), (reference, before) in list(log.of_modules.items()):
        if (module := reference()) is None:
            continue
        after = vars(module).get(name, UNSET)
        if name == "training":
            log.depend_on(module, name, before is UNSET or before)
            if after != before:
                modes.append((module, after))
        elif after is not before and trees.tensors_in(after):
            raise blame.error_at(blame.here(), _refusal(f"rebind {type(module).__name__}.{name}"))
        else:
            del log.of_modules[number, name]
    return modes


def _record(
    fn: Callable[..., Any],
    key: object,
    form: trees.Form,
    arguments: list[Tensor],
    records: native.Recording,
) -> StaticRecording:
    log, given = _Changes(), list[Tensor]()

    def work() -> Any:
        given.extend(map(log.stand_in, arguments))
        for stand_in, argument in zip(given, arguments, strict=True):
            if argument._grad is not None:
                stand_in._set_grad(log.stand_in(argument._grad), argument._has_pending_grad)
        return _run(fn, form, given, log)

    try:
        result = recording.record(work, records, log)
        recording.cut_spent_graphs(result, log.first_serial)
        result_form, returned = trees.flatten(result)
        modes = _modes_set(log)
        new_leaves = [t for t in returned if t._array.is_pending and is_leaf(t) and t.requires_grad]
        owners: list[Any] = [*given, *new_leaves, *(leaf for leaf, _ in _alive(log.known))]
        grads = [(owner, owner._grad, owner._has_pending_grad) for owner in owners]
        flagged: list[Any] = [*given, *new_leaves]
        flagged += [
            t for t, was in _alive(log.tensors.values()) if t.requires_grad != was.requires_grad
        ]
        flags = [(tensor, tensor.requires_grad) for tensor in flagged]

        inputs = {t if t._array is array else wrap(array): None for t, array in log.given.items()}
        named = [*returned, *owners, *flagged, *(grad for _, grad, _ in grads if grad is not None)]
        others = [tensor for tensor in dict.fromkeys(named) if tensor not in inputs]
        outputs = [tensor for tensor in others if tensor._array.is_pending]
        fixed = [tensor for tensor in others if not tensor._array.is_pending]
        numbers = {tensor: i for i, tensor in enumerate([*inputs, *outputs, *fixed])}
        call = native.StaticCall(records, list(log.given.values()), [t._array for t in outputs])
    finally:
        records.discard()
        log.undo()
    return StaticRecording(
        key=key,
        call=call,
        buffers=frozenset([*call.buffer_ids(), *(tensor._array.buffer_id for tensor in fixed)]),
        settings=list(log.settings.values()),
        leaves={leaf: state_of(leaf) for leaf, _ in _alive(log.tensors.values())},
        found=[(leaf, log.found[fields]) for leaf, fields in _alive(log.found)],
        has_graph=[not is_leaf(tensor) for tensor in outputs],
        fixed=fixed,
        modes=modes,
        flags=[(numbers[tensor], flag) for tensor, flag in flags],
        grads=[(numbers[owner], numbers.get(grad), adds) for owner, grad, adds in grads],
        result_form=result_form,
        result_tensors=[numbers[tensor] for tensor in returned],
    )


def _host_generators() -> bytes:
    return pickle.dumps((np.random.get_state(legacy=False), random.getstate()))


def record(
    fn: Callable[..., Any], key: object, form: trees.Form, arguments: list[Tensor]
) -> StaticRecording:
    """Run `fn` on stand-ins for the arguments, and put back what it changes."""
    for value in trees.constants(form):
        if not trees.Constant.can_be_compared(value):
            raise TypeError(
                f"a static step cannot take a {type(value).__name__}, since it could not tell "
                "when that changes: pass Tensors, hashable values, or containers of them"
            )
    generators, records = _host_generators(), native.Recording(keeps_origins=True)
    with scopes.observed():  # for a trace that begins later
        made = _record(fn, key, form, arguments, records)
    if kept := records.survivors():
        with heap.looking():
            gc.collect()
            kept = records.survivors()
    if kept:
        # A kept tensor's graph may hold older ones.
        raise blame.error_at(kept[-1].stack, _refusal("keep the tensor that is made here"))
    if _host_generators() != generators:
        warnings.warn(
            "NumPy's or Python's global generator was drawn from while this static step was "
            "recorded. Every replay will use the same numbers: draw them outside, or drop "
            "static=True.",
            RuntimeWarning,
            stacklevel=6,
        )
    return made
