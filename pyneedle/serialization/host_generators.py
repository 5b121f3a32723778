"""The state of the standard random generators: NumPy's, Python's and PyTorch's."""

from __future__ import annotations

import contextlib
import functools
import inspect
import random
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from pyneedle.runtime import trees
from pyneedle.runtime.generators import as_lists
from pyneedle.tensor import Tensor

# A longer list is a dataset's items, and no place for a generator.
_LONGEST_SEARCHED = 256
_DEEPEST_SEARCHED = 32


def is_generator(value: object) -> bool:
    if isinstance(value, random.Random):
        return not isinstance(value, random.SystemRandom)
    of_torch = getattr(sys.modules.get("torch"), "Generator", ())
    kinds = np.random.Generator, np.random.RandomState, np.random.BitGenerator
    return issubclass(type(value), (*kinds, of_torch))


class Generator:
    """Gives any of them a state dict."""

    def __init__(self, generator: Any) -> None:
        is_wrapper = isinstance(generator, np.random.Generator)
        self._generator = generator.bit_generator if is_wrapper else generator

    def state_dict(self) -> dict[str, Any]:
        generator = self._generator
        if isinstance(generator, np.random.BitGenerator):
            return {"state": as_lists(generator.state)}
        if isinstance(generator, np.random.RandomState):
            return {"state": as_lists(generator.get_state(legacy=False))}
        if hasattr(generator, "getstate"):
            return {"state": generator.getstate()}
        return {"state": generator.get_state().numpy().tobytes().hex()}

    def load_state_dict(self, state: Mapping[str, Any], /) -> None:
        generator = self._generator
        try:
            values = state["state"]
            if isinstance(generator, np.random.BitGenerator):
                generator.state = values
            elif isinstance(generator, np.random.RandomState):
                generator.set_state(values)
            elif hasattr(generator, "setstate"):
                generator.setstate(values)
            else:
                torch = sys.modules["torch"]
                generator.set_state(torch.tensor(list(bytes.fromhex(values)), dtype=torch.uint8))
        except (LookupError, TypeError, ValueError, OverflowError, RuntimeError) as error:
            raise ValueError(f"this is no state of a {type(generator).__name__}: {error}") from None


def of_process() -> dict[str, Generator]:
    """Python's global generator, and PyTorch's if it is in use."""
    found = {"global:python": Generator(random)}
    if (of_torch := getattr(sys.modules.get("torch"), "default_generator", None)) is not None:
        found["global:torch"] = Generator(of_torch)
    return found


def _members(value: Any) -> trees.Pairs:
    if (pairs := trees.items(value, (dict, list, tuple))) is not None:
        is_short = len(value) <= _LONGEST_SEARCHED
        return [pair for pair in pairs if isinstance(pair[0], str | int)] if is_short else ()
    if inspect.ismethod(value):
        return [("__self__", value.__self__)]
    if isinstance(value, functools.partial):
        return [("func", value.func), ("args", value.args), ("keywords", value.keywords)]
    if inspect.isfunction(value):
        names, cells = value.__code__, value.__closure__ or ()
        used = [(name, value.__globals__.get(name)) for name in names.co_names]
        for name, cell in zip(names.co_freevars, cells, strict=True):
            with contextlib.suppress(ValueError):  # an empty cell
                used.append((name, cell.cell_contents))
        return [(name, item) for name, item in used if is_generator(item)]
    if isinstance(value, Tensor | type) or inspect.ismodule(value) or is_generator(value):
        return ()
    return getattr(value, "__dict__", {}).items()


def held_by(name: str, part: object) -> dict[str, Generator]:
    """By path, those that an object holds, as a loader holds its dataset's and its transforms'."""
    # By level, since checkpoints name each by its shortest path.
    below = trees.walk(part, _members, by_level=True, deepest=_DEEPEST_SEARCHED)
    return {
        ".".join(map(str, (name, *path))): Generator(value)
        for path, value in below
        if is_generator(value)
    }
