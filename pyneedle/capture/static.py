"""`static=True`: one recording of a step serves later calls, with none of its Python."""

from __future__ import annotations

import gc
import operator
import pickle
import random
import warnings
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, NoReturn

import numpy as np

from pyneedle._core import Array, capture as native
from pyneedle.autograd import Node, Op, Value, scopes
from pyneedle.autograd.node import next_serial
from pyneedle.autograd.value import wrap
from pyneedle.capture import blame, recording, trees
from pyneedle.errors import CaptureError
from pyneedle.memory.leaks import heap
from pyneedle.optim.labels import hand_written
from pyneedle.runtime import trees as walks
from pyneedle.runtime.rollback import Attributes, Fields, Rollback
from pyneedle.runtime.unrecorded import unrecorded
from pyneedle.tensor import Tensor


def _refusal(change: str) -> str:
    return f"a static step cannot {change}, which its replays would skip: drop static=True"


def can_stand_in(tensor: Tensor) -> bool:
    """A subclass, or a tensor that ops have made, is more than its values and its gradient."""
    return type(tensor) is Tensor and (tensor._node is None or tensor._node.op is None)


def state_of(tensor: Value) -> tuple[bool, bool]:
    """Whether backward would give it a gradient, and whether it would add to the one it has."""
    return tensor.requires_grad, tensor._has_pending_grad


class StaticResult(Op):
    """Stands for the graph of a result, which a replay does not build."""

    def gradient(self, grad: Tensor, node: Node) -> NoReturn:
        raise CaptureError(
            "backward() cannot enter a static step: call it inside the step, detach() the step's "
            "result, or drop static=True"
        )


class _Changes(Rollback):
    """Also learns which gradients the step reads, and refuses what a replay could not repeat."""

    def __init__(self) -> None:
        super().__init__(next_serial(), hand_written())
        self.given: dict[Tensor, Array] = {}
        """The stand-ins, with the arrays that they began with."""
        self.found: dict[Fields, bool] = {}
        """The tensors whose `.grad` the step read before it set it, and whether they had one."""
        self.known: set[Fields] = set()

    def stand_in(self, tensor: Tensor) -> Tensor:
        stand_in = wrap(native.stand_in_for(tensor._array))
        stand_in.requires_grad = tensor.requires_grad
        self.given[stand_in] = stand_in._array
        return stand_in

    def reads_grad(self, tensor: Value) -> None:
        fields = self.note_tensor(tensor)
        if fields is not None and fields not in self.known:
            self.known.add(fields)
            self.found[fields] = tensor._grad is not None
            if tensor._grad is not None:  # a replay takes the gradient that the tensor has then
                tensor._grad = self.stand_in(tensor._grad)

    def writes_grad(self, tensor: Value) -> None:
        if (fields := self.note_tensor(tensor)) is not None:
            self.known.add(fields)

    def before_step(self, optimizer: Any) -> None:
        unrecorded(optimizer.state_dict)  # makes the state that is due, once and for all

    def allow(self, change: str) -> NoReturn:
        raise CaptureError(_refusal(change))


class StaticRecording(NamedTuple):
    """When a recording suits a call, and what the step does in Python.

    Tensors are numbered: the `inputs`, then the new ones, then the `fixed` ones.
    """

    key: object
    call: native.StaticCall
    modes: list[tuple[Any, bool, bool]]
    """Each module whose mode the step read or set, with its mode before and after."""
    leaves: dict[Value, tuple[bool, bool]]
    """The state of each tensor, other than an argument, whose `.grad` the step read or set."""
    found: list[tuple[Value, bool]]
    has_graph: list[bool]
    """For each new tensor."""
    fixed: list[Any]
    grads: list[tuple[int, int | None, bool]]
    """Tensors, with the gradient that the step leaves them and whether backward adds to it."""
    result_form: trees.Form
    result_tensors: list[int]

    def inputs(self, key: object, arguments: list[Tensor]) -> list[Tensor] | None:
        """The arguments and the gradients that the step finds, if this recording suits the call."""
        if key != self.key:
            return None
        for module, training, _ in self.modes:
            if module.training != training:
                return None
        for leaf, state in self.leaves.items():
            if state_of(leaf) != state:
                return None
        inputs = arguments + [each._grad for each in arguments if each._grad is not None]
        for leaf, had_grad in self.found:
            if had_grad != (leaf._grad is not None):
                return None
            if leaf._grad is not None:
                inputs.append(leaf._grad)
        return inputs if self.call.fits([tensor._array for tensor in inputs]) else None

    def finish(self, inputs: list[Tensor], outputs: list[Array]) -> Any:
        """After a replay, set the modes and the gradients, and return the step's result."""
        tensors = inputs + [
            wrap(array, Node(array, StaticResult()) if has_graph else None)
            for array, has_graph in zip(outputs, self.has_graph, strict=True)
        ]
        tensors += self.fixed
        for module, before, after in self.modes:
            if after != before:
                module.training = after
        for leaf, grad, adds in self.grads:
            tensors[leaf]._set_grad(None if grad is None else tensors[grad], adds)
        return trees.rebuild(self.result_form, [tensors[i] for i in self.result_tensors])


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
    return result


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
        recording.detach_spent(result, log.first_serial)
        result_form, returned = trees.flatten(result)
        owners: list[Any] = [*given, *(leaf for leaf, _ in _alive(log.known))]
        grads = [(owner, owner._grad, owner._has_pending_grad) for owner in owners]
        modules = [(reference(), before) for reference, before in log.modes.values()]
        modes = [(each, before, each.training) for each, before in modules if each is not None]

        inputs = {t if t._array is array else wrap(array): None for t, array in log.given.items()}
        named = [*returned, *owners, *(grad for _, grad, _ in grads if grad is not None)]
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
        modes=modes,
        leaves={leaf: state_of(leaf) for leaf, _ in _alive(log.tensors.values())},
        found=[(leaf, log.found[fields]) for leaf, fields in _alive(log.found)],
        has_graph=[tensor._node is not None for tensor in outputs],
        fixed=fixed,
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
            stacklevel=5,
        )
    return made
