"""A whole run in one file: its objects' states, plain values, and the random generators."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

from pyneedle import random
from pyneedle.serialization.flat import FilePath
from pyneedle.serialization.nested import load_on_host, map_tensors, save, to_device
from pyneedle.tensor import Tensor


@runtime_checkable
class Stateful(Protocol):
    def state_dict(self) -> Mapping[str, Any]: ...

    def load_state_dict(self, state: Mapping[str, Any], /) -> object: ...


class _Generators:
    def state_dict(self) -> Mapping[str, Any]:
        return random.get_state()

    def load_state_dict(self, state: Mapping[str, Any], /) -> None:
        random.set_state(state)


def save_checkpoint(path: FilePath, /, **parts: object) -> None:
    """Save the random state, and each part: its `state_dict()` if it has one, or else itself.

    `save_checkpoint(path, model=model, optimizer=optimizer, schedule=schedule, epoch=3)`
    """
    if "random" in parts:
        raise ValueError("a checkpoint keeps the name 'random' for the generators' state")
    parts["random"] = _Generators()
    state = {
        name: part.state_dict() if isinstance(part, Stateful) else part
        for name, part in parts.items()
    }
    save(state, path)


def _copy_to_host(value: Any) -> Any:
    return value.numpy() if isinstance(value, Tensor) else value.copy()


def load_checkpoint(
    path: FilePath, /, *, restore_random: bool = True, **parts: Stateful
) -> dict[str, Any]:
    """Restore the random state and the given objects: all of them, or none if one does not fit.

    Returns the checkpoint's other parts, such as the epoch.
    """
    saved = load_on_host(path)
    if restore_random:
        parts["random"] = _Generators()
    for name, part in parts.items():
        if not isinstance(part, Stateful):
            raise TypeError(f"{name} has no load_state_dict; plain values come back in the result")
        if not isinstance(saved.get(name), dict):
            found = ", ".join(map(str, list(saved)[:8])) + (", ..." if len(saved) > 8 else "")
            raise ValueError(f"{os.fspath(path)} has no state of {name!r}; it holds {found}")
    others = {name: value for name, value in saved.items() if name not in {*parts, "random"}}
    rest: dict[str, Any] = to_device(others, None)

    earlier: list[tuple[Stateful, Mapping[str, Any]]] = []
    try:
        for name, part in parts.items():
            earlier.append((part, map_tensors(part.state_dict(), _copy_to_host)))
            part.load_state_dict(saved[name])
    except BaseException as error:
        for part, state in reversed(earlier):
            part.load_state_dict(state)
        if isinstance(error, ValueError):
            raise ValueError(f"cannot restore {name} from {os.fspath(path)}: {error}") from None
        raise
    return rest
