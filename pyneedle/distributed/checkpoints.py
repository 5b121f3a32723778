"""One checkpoint for the whole job."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from typing import Any

from pyneedle import serialization
from pyneedle.distributed import world
from pyneedle.nn import Module
from pyneedle.serialization.flat import FilePath
from pyneedle.serialization.nested import copy_to_host, map_tensors
from pyneedle.serialization.run_state import Progress, Randomness
from pyneedle.tensor import Tensor

# Version 0.1 kept only generators under this name.
_BY_RANK = "random_by_rank"


def _unshared_tensors(model: Module) -> dict[str, Tensor]:
    shared = {parameter._array.buffer_id for parameter in model.parameters()}
    return {name: t for name, t in model.state_dict().items() if t._array.buffer_id not in shared}


def _own_state(parts: Mapping[str, object]) -> dict[str, Any]:
    """What may differ between ranks, on the host."""
    models = {name: part for name, part in parts.items() if isinstance(part, Module)}
    own = {
        "tensors": {name: _unshared_tensors(model) for name, model in models.items()},
        "progress": Progress(parts).state_dict(),
    }
    return {**Randomness(parts).state_dict(), **map_tensors(own, copy_to_host)}


def _load_own_state(parts: Mapping[str, object], own: Mapping[str, Any]) -> None:
    for name, tensors in own["tensors"].items():
        if isinstance(model := parts.get(name), Module):
            model.load_state_dict(tensors, "needle", strict=False)
    Progress(parts).load_own_share(own["progress"])


def save_checkpoint(path: FilePath, /, **parts: object) -> None:
    """`ndl.save_checkpoint` on rank 0, with every rank's own state. Every rank calls it, and
    it returns once the file is whole. If writing fails, every rank raises the error."""
    if _BY_RANK in parts:
        raise ValueError(f"a checkpoint keeps the name {_BY_RANK!r} for each rank's state")
    ranks = world.current()
    parts[_BY_RANK] = ranks.gather("saving a checkpoint", _own_state(parts))

    def write() -> None:
        if ranks.rank == 0:
            serialization.save_checkpoint(path, **parts)

    ranks.attempt("writing a checkpoint", write)


def _fingerprint(path: FilePath) -> str:
    with open(path, "rb") as file:
        return f"a file with SHA-256 {hashlib.file_digest(file, 'sha256').hexdigest()[:12]}"


def load_checkpoint(
    path: FilePath, /, *, restore_random: bool = True, **parts: object
) -> dict[str, Any]:
    """`ndl.load_checkpoint` on every rank. Each gets its own state back, or rank 0's if the
    job that saved it had no such rank. If loading fails, every rank raises the error."""
    ranks = world.current()
    # Before anything changes: on another machine, the path may lead to an older file or to none.
    fingerprint = ranks.attempt("opening a checkpoint", lambda: _fingerprint(path))
    ranks.require_same("checkpoints", [fingerprint])

    def load() -> dict[str, Any]:
        rest = serialization.load_checkpoint(path, restore_random=restore_random, **parts)
        by_rank = rest.pop(_BY_RANK, [])
        own = by_rank[ranks.rank] if ranks.rank < len(by_rank) else {}
        if restore_random and own:
            Randomness(parts).load_state_dict(own)
        if "tensors" in own:
            _load_own_state(parts, own)
        return rest

    return ranks.attempt("loading a checkpoint", load)
