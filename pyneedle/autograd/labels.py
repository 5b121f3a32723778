"""The names of modules, ops and roles, as the numbers that the runtime keeps with each block."""

from __future__ import annotations

import functools
import weakref
from typing import TYPE_CHECKING, Any

from pyneedle._core import tracing
from pyneedle.runtime.locks import fork_safe_lock

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

_names = [""]
_numbers = {"": 0}
_naming = fork_safe_lock()


@functools.cache
def number_of(name: str) -> int:
    with _naming():  # two threads may both miss the cache
        _names.append(name)
        return _numbers.setdefault(name, len(_names) - 1)


def name_of(number: int) -> str:
    return _names[number]


PARAMETER = number_of("parameter")
OPTIMISER_STATE = number_of("optimiser state")
GRADIENT = number_of("gradient")
MODULE_STATE = number_of("module state")
"""A module's plain tensor. It counts as a parameter, unless an op made it."""

function_roles: dict[tuple[str, str], int] = {}
"""By file and qualified name: the role of what a function allocates, if it opens no scope."""

Table = dict[int, tuple[int, weakref.ref[Any]]]
"""A number for each of some live objects. It goes by id, since they may be unhashable."""

paths: Table = {}
"""The module path of each module and parameter that has been labelled."""


def remember(table: Table, owner: object, number: int = 0) -> None:
    # The callback is no Python function, inside which a Ctrl-C would be lost.
    table[id(owner)] = number, weakref.ref(owner, functools.partial(table.pop, id(owner)))


def path_of(part: object) -> int:
    entry = paths.get(id(part))
    return 0 if entry is None else entry[0]


def label_parameter(parameter: Tensor) -> None:
    tracing.annotate(parameter._array, path_of(parameter), PARAMETER, 0)
    if parameter._grad is not None:
        tracing.annotate(parameter._grad._array, path_of(parameter), GRADIENT, 0)
