"""One checkpoint for the whole job."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from typing import Any

from pyneedle import serialization
from pyneedle.distributed import world
from pyneedle.serialization.flat import FilePath
from pyneedle.serialization.run_state import Progress, Randomness

_GENERATORS = "random_by_rank"


def _own_state(parts: Mapping[str, object]) -> dict[str, Any]:
    """What differs between ranks: every generator, and gradients that are not yet averaged."""
    gradients = Progress(parts).state_dict()["gradients"]
    on_host = {name: gradient.numpy() for name, gradient in gradients.items()}
    return {**Randomness(parts).state_dict(), "gradients": on_host}


def save_checkpoint(path: FilePath, /, **parts: object) -> None:
    """`ndl.save_checkpoint` on rank 0, with every rank's random state. Every rank calls it, and
    it returns once the file is whole. If writing fails, every rank raises the error."""
    if _GENERATORS in parts:
        raise ValueError(f"a checkpoint keeps the name {_GENERATORS!r} for the generators' state")
    ranks = world.current()
    parts[_GENERATORS] = ranks.gather("saving a checkpoint", _own_state(parts))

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
    """`ndl.load_checkpoint` on every rank. Each gets its own random state back, or rank 0's if
    the job that saved it had no such rank. If loading fails, every rank raises the error."""
    ranks = world.current()
    # Before anything changes: on another machine, the path may lead to an older file or to none.
    fingerprint = ranks.attempt("opening a checkpoint", lambda: _fingerprint(path))
    ranks.require_same("checkpoints", [fingerprint])

    def load() -> dict[str, Any]:
        rest = serialization.load_checkpoint(path, restore_random=restore_random, **parts)
        by_rank = rest.pop(_GENERATORS, [])
        own = by_rank[ranks.rank] if ranks.rank < len(by_rank) else {}
        if restore_random and own:
            Randomness(parts).load_state_dict(own)
        Progress(parts).replace_gradients(own.get("gradients", {}))
        return rest

    return ranks.attempt("loading a checkpoint", load)
