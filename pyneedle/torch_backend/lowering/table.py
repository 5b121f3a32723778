"""How a row of the table is found and called.

A row takes the op's arguments as its schema lists them, with every default filled in, but without
those in `_PLUMBING`. If it has a parameter `dtype`, that gets the result's. It raises for arguments
that it cannot serve, and the op then stays with PyTorch.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch._ops import OpOverload

from pyneedle.runtime.dtypes import DType

Row = Callable[..., Any]
_Row = TypeVar("_Row", bound=Row)

TABLE: dict[str, Row] = {}
"""By an op's name and overload, such as "add.Tensor"."""

_PLUMBING = frozenset(
    "dtype layout device pin_memory memory_format non_blocking copy implicit cudnn_enable "  # noqa: SIM905
    "cudnn_enabled".split()
)


def lowers(names: str) -> Callable[[_Row], _Row]:
    """A name without an overload means the default one."""

    def add(row: _Row) -> _Row:
        for name in names.split():
            TABLE[name if "." in name else f"{name}.default"] = row
        return row

    return add


def add_rows(rows: Mapping[str, Row]) -> None:
    for names, row in rows.items():
        lowers(names)(row)


def refuse(condition: object, what: str) -> None:
    if condition:
        raise NotImplementedError(what)


def overload_taking(packet: Any, parameters: Sequence[torch.Argument]) -> OpOverload | None:
    def spelt(listed: Sequence[torch.Argument]) -> list[tuple[str, str]]:
        return [(each.name, str(each.type)) for each in listed]

    forms = (getattr(packet, overload) for overload in packet.overloads())
    return next((x for x in forms if spelt(x._schema.arguments) == spelt(parameters)), None)


def functional_form(op: OpOverload) -> OpOverload | None:
    """`add.Tensor` for `add_.Tensor`, and `__and__` for `__iand__`."""
    name = op.overloadpacket.__name__
    plain = name.replace("__i", "__", 1) if name.startswith("__i") else name.removesuffix("_")
    packet = getattr(torch.ops.aten, plain, None) if plain != name else None
    return overload_taking(packet, op._schema.arguments) if packet else None


class Lowering:
    """A row, and the schema that it is called by."""

    def __init__(self, op: OpOverload, row: Row) -> None:
        self._row, self._parameters = row, op._schema.arguments
        dtype = inspect.signature(row).parameters.get("dtype")
        self._takes_dtype = dtype is not None and dtype.default is dtype.empty

    def __call__(self, args: Sequence[Any], kwargs: Mapping[str, Any], dtype: DType | None) -> Any:
        positional, named = [], {"dtype": dtype} if self._takes_dtype else {}
        for at, each in enumerate(self._parameters):
            value = args[at] if at < len(args) else kwargs.get(each.name, each.default_value)
            if each.name == "generator":
                refuse(value is not None, "a generator of its own")
            elif each.name in _PLUMBING:
                continue
            elif each.kwarg_only:
                named[each.name] = value
            else:
                positional.append(value)
        return self._row(*positional, **named)


@functools.cache
def find(op: OpOverload) -> Lowering | None:
    """For an op that works in place, this gives the new value, and writes nothing."""
    if op.namespace != "aten":
        return None
    row = TABLE.get(op.__name__)
    if row is None and (functional := functional_form(op)) is not None:
        row = TABLE.get(functional.__name__)
    return None if row is None else Lowering(op, row)
