"""Takes the tensors out of nested arguments or results, and puts others in their places."""

from __future__ import annotations

import copy
import dataclasses
import types
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pyneedle.ndarray import NDArray
from pyneedle.nn.module import Module
from pyneedle.ops.tuples import TensorTuple
from pyneedle.tensor import Tensor

Form = Any
"""A value without its tensors: a tensor's position, a Constant, or (type, names, children, blank).
Two forms are equal if a step cannot tell the values apart."""

_MAX_DEPTH = 32


class Constant:
    """Anything but a tensor or a container."""

    __slots__ = ("key", "value")

    def __init__(self, value: object) -> None:
        self.value = value
        self.key: object
        if isinstance(value, np.ndarray | np.generic):
            self.key = value.dtype, value.shape, value.tobytes()
        elif isinstance(value, float | complex):
            self.key = repr(value)  # tells -0.0 from 0.0, and NaN equals itself
        elif isinstance(value, set):
            self.key = frozenset(value)
        elif isinstance(value, slice):
            self.key = value.start, value.stop, value.step
        elif isinstance(value, Module) or not self.can_be_compared(value):
            self.key = id(value)
        else:
            self.key = value

    @staticmethod
    def can_be_compared(value: object) -> bool:
        """An unhashable object may change after it was recorded, and still equal itself."""
        if isinstance(value, Module | np.ndarray | set | slice):
            return True
        return type(value).__hash__ is not None and not isinstance(value, NDArray)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Constant)
            and type(self.value) is type(other.value)
            and self.key == other.key
        )


class _Blank:
    """An empty container like the user's, to be copied and filled. It takes no part in equality."""

    def __init__(self, container: Any) -> None:
        self.container = copy.copy(container)
        if isinstance(container, dict):
            self.container.clear()
        else:
            for name in _field_names(container):
                object.__setattr__(self.container, name, None)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Blank)


def _field_names(record: Any) -> tuple[str, ...]:
    if hasattr(record, "__dict__"):
        return tuple(vars(record))
    return tuple(field.name for field in dataclasses.fields(record))


def _is_record(value: object) -> bool:
    if isinstance(value, type | Module):
        return False
    return isinstance(value, types.SimpleNamespace) or dataclasses.is_dataclass(value)


def flatten(value: object) -> tuple[Form, list[Tensor]]:
    """The form of `value`, and its tensors, each object once."""
    positions: dict[Tensor, int] = {}
    return _form_of(value, positions, 0), list(positions)


def _form_of(value: Any, positions: dict[Tensor, int], depth: int) -> Form:
    if isinstance(value, Tensor):
        return positions.setdefault(value, len(positions))
    kind = type(value)
    names: tuple[Any, ...] = ()
    blank = None
    items: Iterable[Any]
    if kind in (tuple, list, TensorTuple) or (isinstance(value, tuple) and hasattr(value, "_make")):
        items = value
    elif isinstance(value, dict):
        names, items = tuple(value), value.values()
        blank = None if kind is dict else _Blank(value)
    elif _is_record(value):
        names, blank = _field_names(value), _Blank(value)
        items = [getattr(value, name) for name in names]
    else:
        return Constant(value)
    if depth > _MAX_DEPTH:
        raise ValueError(
            f"a captured step cannot take or return a {kind.__name__} that holds itself, or that "
            f"is nested more than {_MAX_DEPTH} deep"
        )
    return kind, names, [_form_of(item, positions, depth + 1) for item in items], blank


def rebuild(form: Form, tensors: Sequence[Tensor]) -> Any:
    """A value of that form, in new containers."""
    if isinstance(form, int):
        return tensors[form]
    if isinstance(form, Constant):
        return form.value
    kind, names, children, blank = form
    items = [rebuild(child, tensors) for child in children]
    if not issubclass(kind, dict) and blank is None:
        return getattr(kind, "_make", kind)(items)
    result = {} if blank is None else copy.copy(blank.container)
    for name, item in zip(names, items, strict=True):
        if isinstance(result, dict):
            result[name] = item
        else:
            object.__setattr__(result, name, item)
    return result


def constants(form: Form) -> list[object]:
    if isinstance(form, int):
        return []
    if isinstance(form, Constant):
        return [form.value]
    return [value for child in form[2] for value in constants(child)]
