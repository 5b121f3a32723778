"""The weights and the optimisers' state among Python's objects."""

from __future__ import annotations

import gc
from collections.abc import Iterable, Iterator

from pyneedle._core import Array
from pyneedle.autograd import Value
from pyneedle.nn.parts import CONTAINERS, Parameter
from pyneedle.optim.optimizer import Optimizer


def array_of(tensor: object) -> Array | None:
    """None also for a tensor whose constructor is still running, or has failed."""
    return getattr(tensor, "_array", None)


def weights(objects: Iterable[object]) -> list[Value]:
    """Parameters, and whatever else an optimiser trains."""
    found: list[object] = []
    for item in objects:
        if isinstance(item, Parameter):
            found.append(item)
        elif isinstance(item, Optimizer):
            found += getattr(item, "params", ())
    return [each for each in found if isinstance(each, Value) and array_of(each) is not None]


def arrays_in(optimiser: object) -> Iterator[Array | None]:
    """In its attributes, and in their containers to any depth. Its weights are among them."""
    waiting, seen = gc.get_referents(optimiser), set()
    for item in waiting:
        kind = type(item)
        if kind is Array:
            yield item
        elif issubclass(kind, Value):
            yield array_of(item)
        elif id(item) not in seen and (
            issubclass(kind, CONTAINERS) or str(kind.__module__).startswith("pyneedle.optim.")
        ):
            seen.add(id(item))
            waiting += gc.get_referents(item)
