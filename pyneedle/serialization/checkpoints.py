"""A whole run in one file: its objects' states, plain values, and the random generators."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

import numpy as np

from pyneedle.serialization import host_generators
from pyneedle.serialization.flat import FilePath
from pyneedle.serialization.nested import (
    AS_STORED,
    copy_to_host,
    load_on_host,
    map_tensors,
    save,
    to_device,
)
from pyneedle.serialization.run_state import BareTensor, Progress, Randomness
from pyneedle.tensor import Tensor

_RANDOM, _PROGRESS = "random", "pyneedle.progress"


@runtime_checkable
class Stateful(Protocol):
    def state_dict(self) -> Mapping[str, Any]: ...

    def load_state_dict(self, state: Mapping[str, Any], /) -> object: ...


def _with_state_dict(part: Any) -> Any:
    return host_generators.Generator(part) if host_generators.is_generator(part) else part


def save_checkpoint(path: FilePath, /, **parts: object) -> None:
    """Save the random state, and each part: its state if it is an object that has one, as a module
    or a generator does, or else itself.

    `save_checkpoint(path, model=model, optimizer=optimizer, schedule=schedule, epoch=3)`
    """
    for name in {_RANDOM, _PROGRESS} & set(parts):
        raise ValueError(f"a checkpoint keeps the name {name!r} for state of its own")
    savers = {name: _with_state_dict(part) for name, part in parts.items()}
    objects = [name for name, saver in savers.items() if isinstance(saver, Stateful)]
    state = {
        name: saver.state_dict() if name in objects else saver for name, saver in savers.items()
    }
    state[_RANDOM] = Randomness(parts).state_dict()
    state[_PROGRESS] = {**Progress(parts).state_dict(), "objects": objects, "keeps_dtypes": True}
    save(state, path)


def _loaders(
    path: FilePath, saved: dict[str, Any], parts: Mapping[str, Any]
) -> dict[str, Stateful]:
    loaders = {}
    for name, part in parts.items():
        loaders[name] = BareTensor(part) if isinstance(part, Tensor) else _with_state_dict(part)
        if not isinstance(loaders[name], Stateful):
            raise TypeError(f"{name} has no load_state_dict; plain values come back in the result")
        if isinstance(part, Tensor) and isinstance(saved.get(name), np.ndarray):
            saved[name] = {"value": saved[name]}
        if not isinstance(saved.get(name), dict):
            names = [str(other) for other in saved if other != _PROGRESS]
            found = ", ".join(names[:8]) + (", ..." if len(names) > 8 else "")
            raise ValueError(f"{os.fspath(path)} has no state of {name!r}; it holds {found}")
    return loaders


def load_checkpoint(
    path: FilePath, /, *, restore_random: bool = True, **parts: object
) -> dict[str, Any]:
    """Restore the random state and the given objects: all of them, or none if one does not fit.

    Returns the checkpoint's other parts, such as the epoch.
    """
    saved = load_on_host(path)
    randomness = {_RANDOM: Randomness(parts)} if restore_random else {}
    loaders = _loaders(path, saved, {**parts, **randomness})
    others = {name: saved[name] for name in saved if name not in {*parts, _RANDOM, _PROGRESS}}
    notes = saved[_PROGRESS] if isinstance(saved.get(_PROGRESS), dict) else {}
    # A file without this note holds 16-bit floats only as host data, which is widened.
    rest: dict[str, Any] = to_device(others, None, AS_STORED if notes.get("keeps_dtypes") else None)

    objects = notes.get("objects")
    # A model alone may be wanted for its weights, in whichever mode the caller has put it.
    resumes = (
        isinstance(objects, list) and len(parts) > 1 and all(n in list(parts) for n in objects)
    )
    progress = Progress(parts, resumes)
    restore_gradients = progress.way_back()
    earlier: list[tuple[Stateful, Mapping[str, Any]]] = []
    try:
        for name, loader in loaders.items():
            earlier.append((loader, map_tensors(loader.state_dict(), copy_to_host)))
            loader.load_state_dict(saved[name])
        if (name := _PROGRESS) in saved:
            progress.load_state_dict(saved[name])
    except BaseException as error:
        for loader, state in reversed(earlier):
            loader.load_state_dict(state)
        restore_gradients()
        if isinstance(error, ValueError):
            raise ValueError(f"cannot restore {name} from {os.fspath(path)}: {error}") from None
        raise
    return rest
