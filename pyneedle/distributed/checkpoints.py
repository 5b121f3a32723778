"""One checkpoint for the whole job."""

from __future__ import annotations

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
    ranks, failure = world.current(), None
    generators = ranks.gather("saving a checkpoint", random.get_state())
    if ranks.rank == 0:
        try:
            serialization.save_checkpoint(path, **parts, **{_GENERATORS: generators})
        except (OSError, TypeError, ValueError) as error:
            failure = error
    if failure := ranks.broadcast("saving a checkpoint", failure):
        raise failure


def load_checkpoint(
    path: FilePath, /, *, restore_random: bool = True, **parts: Stateful
) -> dict[str, Any]:
    """`ndl.load_checkpoint` on every rank. Each gets its own random state back, or rank 0's if
    the job that saved it had no such rank."""
    ranks = world.current()
    rest = serialization.load_checkpoint(path, restore_random=restore_random, **parts)
    generators = rest.pop(_GENERATORS, [])
    if restore_random and ranks.rank < len(generators):
        random.set_state(generators[ranks.rank])
    ranks.meet("loading a checkpoint")
    return rest
