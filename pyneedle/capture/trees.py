"""Takes the tensors out of nested arguments or results, and puts others in their places."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from pyneedle.nn.module import Module
from pyneedle.runtime import trees
from pyneedle.runtime.arrays import BareArray
from pyneedle.tensor import Tensor

Form = tuple[trees.Form, list["int | Constant"]]
"""A value without its tensors: its containers, and for each leaf a tensor's position or a Constant.
Two forms are equal if a step cannot tell the values apart."""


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
        return type(value).__hash__ is not None and not isinstance(value, BareArray)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Constant)
            and type(self.value) is type(other.value)
            and self.key == other.key
        )


def _is_leaf(value: object) -> bool:
    return isinstance(value, (Tensor, Module))  # a module may be a dataclass


def flatten(value: object) -> tuple[Form, list[Tensor]]:
    """The form of `value`, and its tensors, each object once."""
    try:
        containers, leaves = trees.flatten(value, _is_leaf)
    except trees.TooDeepError as error:
        raise ValueError(f"a captured step cannot take or return this value: {error}") from None
    positions: dict[Tensor, int] = {}
    slots = [
        positions.setdefault(leaf, len(positions)) if isinstance(leaf, Tensor) else Constant(leaf)
        for leaf in leaves
    ]
    return (containers, slots), list(positions)


def rebuild(form: Form, tensors: Sequence[Tensor]) -> Any:
    """A value of that form, in new containers."""
    containers, slots = form
    leaves = [slot.value if isinstance(slot, Constant) else tensors[slot] for slot in slots]
    return trees.rebuild(containers, leaves)


def constants(form: Form) -> list[object]:
    return [slot.value for slot in form[1] if isinstance(slot, Constant)]


def tensors_in(value: object) -> list[Tensor]:
    """The tensors that `flatten` finds, also in a value that holds itself."""
    if isinstance(value, Tensor):
        return [value]
    return [leaf for leaf in trees.leaves(value, _is_leaf) if isinstance(leaf, Tensor)]
