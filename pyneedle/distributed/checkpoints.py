"""One checkpoint for the whole job."""

from __future__ import annotations

import hashlib
from typing import Any

from pyneedle import random, serialization
from pyneedle.distributed import world
from pyneedle.serialization.checkpoints import Stateful
from pyneedle.serialization.flat import FilePath

_GENERATORS = "random_by_rank"


def save_checkpoint(path: FilePath, /, **parts: object) -> None:
    """`ndl.save_checkpoint` on rank 0, with every rank's random state. Every rank calls it, and
    it returns once the file is whole. If writing fails, every rank raises the error."""
    if _GENERATORS in parts:
        raise ValueError(f"a checkpoint keeps the name {_GENERATORS!r} for the generators' state")
    ranks = world.current()
    parts[_GENERATORS] = ranks.gather("saving a checkpoint", random.get_state())

    def write() -> None:
        if ranks.rank == 0:
            serialization.save_checkpoint(path, **parts)

    ranks.attempt("writing a checkpoint", write)


def _fingerprint(path: FilePath) -> str:
    with open(path, "rb") as file:
        return f"a file with SHA-256 {hashlib.file_digest(file, 'sha256').hexdigest()[:12]}"


def load_checkpoint(
    path: FilePath, /, *, restore_random: bool = True, **parts: Stateful
) -> dict[str, Any]:
    """`ndl.load_checkpoint` on every rank. Each gets its own random state back, or rank 0's if
    the job that saved it had no such rank. If loading fails, every rank raises the error."""
    ranks = world.current()
    # Before anything changes: on another machine, the path may lead to an older file or to none.
    fingerprint = ranks.attempt("opening a checkpoint", lambda: _fingerprint(path))
    ranks.require_same("checkpoints", [fingerprint])

    def load() -> dict[str, Any]:
        rest = serialization.load_checkpoint(path, restore_random=restore_random, **parts)
        generators = rest.pop(_GENERATORS, [])
        if restore_random and ranks.rank < len(generators):
            random.set_state(generators[ranks.rank])
        return rest

    return ranks.attempt("loading a checkpoint", load)
