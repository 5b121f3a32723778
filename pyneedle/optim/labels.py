"""Tells a trace which blocks are an optimiser's state, and which are its parameters.

A hand-written optimiser opens no scope. What it allocates is known by the function on the call
stack, and what it holds is labelled between steps.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterable

from pyneedle._core import tracing
from pyneedle.autograd import labels, scopes
from pyneedle.tensor import Tensor

_hand_written: labels.Table = {}


def note_hand_written(optimiser: object) -> None:
    labels.remember(_hand_written, optimiser)


def hand_written() -> list[object]:
    """The live optimisers whose `step` is the user's."""
    return [each for _, ref in _hand_written.copy().values() if (each := ref()) is not None]


def note_class(kind: type) -> None:
    for name in ("__init__", "step"):
        if inspect.isfunction(method := vars(kind).get(name)):
            code = getattr(inspect.unwrap(method), "__code__", method.__code__)
            labels.function_roles[code.co_filename, code.co_qualname] = labels.OPTIMISER_STATE


def label_optimiser(optimiser: object) -> None:
    """State that is keyed by a parameter belongs to that parameter's module."""
    parameters = {id(p): p for p in getattr(optimiser, "params", ()) if isinstance(p, Tensor)}
    for member in [*vars(optimiser).values()]:  # copies, since another thread may be in its step
        entries: Iterable[tuple[object, object]] = [(None, member)]
        if isinstance(member, dict):
            entries = dict.copy(member).items()
        elif isinstance(member, list | tuple):
            entries = enumerate(member)
        for key, value in entries:
            if isinstance(value, Tensor) and id(value) not in parameters:
                tracing.annotate(value._array, labels.path_of(key), labels.OPTIMISER_STATE, 0)
    for parameter in parameters.values():
        labels.label_parameter(parameter)


def _label_hand_written() -> None:
    for optimiser in hand_written():
        label_optimiser(optimiser)


scopes.labellers.append(_label_hand_written)
