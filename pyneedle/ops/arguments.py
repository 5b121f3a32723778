"""Brings the forms in which users give shapes, axes and numbers into one."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Iterable
from typing import Any, SupportsIndex, TypeVar

import numpy as np

from pyneedle.autograd.value import describe

Ints = SupportsIndex | Iterable[SupportsIndex]
_Result = TypeVar("_Result")


def as_ints(values: Ints) -> tuple[int, ...]:
    items = values if isinstance(values, Iterable) else (values,)
    result = tuple([operator.index(item) for item in items])
    if any(abs(value) >> 63 for value in result):
        raise ValueError(f"{result} holds a number that does not fit in 64 bits")
    return result


def as_pair(name: str, value: Ints) -> tuple[int, int]:
    """A setting for the height and the width, given once or for each."""
    if type(value) is int and not value >> 63:  # every conv comes here, three times
        return value, value
    values = as_ints(value)
    if len(values) not in (1, 2):
        raise ValueError(f"{name} must be one integer or two, not {value!r}")
    return values[0], values[-1]


def as_number(value: object) -> float:
    """A Python number from one, or from a NumPy scalar or one-element array."""
    if isinstance(value, np.generic | np.ndarray) and value.size == 1:
        value = value.item()
    if not isinstance(value, int | float):
        raise TypeError(f"expected a Tensor or a number, not {describe(value)}")
    return value


def as_flag(name: str, value: object, advice: str = "") -> bool:
    """Anything has a truth value, so an argument that was meant for another place would pass."""
    if not isinstance(value, (bool, np.bool_)):
        got = repr(value) if isinstance(value, int | float | str | None) else type(value).__name__
        raise TypeError(f"{name} must be True or False, not {got}{advice}")
    return bool(value)


def as_axis(axis: SupportsIndex, rank: int) -> int:
    """`axis` counted from the front."""
    position = operator.index(axis)
    if not -rank <= position < rank:
        raise ValueError(f"axis {position} is out of range for a tensor with {rank} axes")
    return position % rank


def as_axes(axes: Ints | None, rank: int) -> tuple[int, ...]:
    """The same for several, where None stands for all."""
    if axes is None:
        return tuple(range(rank))
    result = tuple([as_axis(axis, rank) for axis in as_ints(axes)])
    if len(set(result)) != len(result):
        raise ValueError(f"axes {as_ints(axes)} name an axis twice")
    return result


_SPELLINGS = {
    "axes": ("axis", "dim", "dims"),
    "axis": ("dim",),
    "keepdims": ("keepdim",),
    "correction": ("ddof", "unbiased"),
}


def any_spelling(function: Callable[..., _Result]) -> Callable[..., _Result]:
    """Lets a function take PyTorch's and NumPy's names for its keyword arguments."""
    names = inspect.signature(function).parameters
    ours = {theirs: name for name in names for theirs in _SPELLINGS.get(name, ())}

    @functools.wraps(function)
    def call(*args: object, **given: object) -> _Result:
        if not given:
            return function(*args)
        renamed = {ours.get(name, name): value for name, value in given.items()}
        if len(renamed) != len(given):
            raise TypeError(f"{function.__name__}() got one argument twice among {list(given)}")
        return function(*args, **renamed)

    return call


def checking_position(
    check: Callable[[Any], None], position: int = 1
) -> Callable[[Callable[..., _Result]], Callable[..., _Result]]:
    """Shows `check` an argument that is given by position, where PyTorch may have another."""

    def decorate(function: Callable[..., _Result]) -> Callable[..., _Result]:
        @functools.wraps(function)
        def call(*args: object, **given: object) -> _Result:
            if len(args) > position:
                check(args[position])
            return function(*args, **given)

        return call

    return decorate
