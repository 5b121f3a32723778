"""What a module's `state_dict` knows of each value. It travels with the value, also in a file."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from pyneedle.tensor import Tensor

Layout = Literal["needle", "torch"]
_Value = TypeVar("_Value", bound="Tensor | np.ndarray[Any, Any]")


class Mark(NamedTuple):
    layout: Layout
    is_late: bool = False
    """Whether the module made the tensor as it ran, so that a new module may lack it."""


class _MarkedArray(np.ndarray[Any, Any]):
    """A plain array takes no attribute."""

    def __reduce_ex__(self, _protocol: object) -> tuple[Any, ...]:
        return marked, (np.asarray(self), mark_of(self))


def mark_of(value: object) -> Mark | None:
    return getattr(value, "_state_mark", None)


def is_late(value: object) -> bool:
    return (mark := mark_of(value)) is not None and mark.is_late


def marked(value: _Value, mark: Mark | None) -> _Value:
    if mark is None:
        return value
    result: Any = value if isinstance(value, Tensor) else value.view(_MarkedArray)
    result._state_mark = mark
    return result  # type: ignore[no-any-return]
