"""Settles which gradients are averaged, since a rank's batch may leave some parameters unused."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from typing import NamedTuple

from pyneedle.distributed import world
from pyneedle.errors import DistributedError

NONE, STALE, FRESH = range(3)
"""A stale gradient is from an earlier backward pass, and any rank's fresh one replaces it."""


class Offer(NamedTuple):
    """What one rank has for one parameter."""

    name: str
    form: str
    gradient: int


def _refuse_replays(offers: Sequence[tuple[list[int], bool]], names: list[str]) -> None:
    for rank, (gradients, is_replay) in enumerate(offers):
        for position, gradient in enumerate(gradients if is_replay else ()):
            if any(other[position] > gradient for other, _ in offers):
                raise DistributedError(
                    f"the captured step of rank {rank} gives {names[position]} no gradient, but "
                    "another rank has one, and a replay cannot adapt. Use the parameter on every "
                    "rank, if only as `0 * parameter.sum()`, or do not capture the step."
                )


def agree(activity: str, offers: Sequence[Offer], is_replay: bool) -> list[int]:
    """For each parameter, the best kind of gradient that any rank has."""
    ranks, mine = world.current(), [offer.gradient for offer in offers]
    if len(set(ranks.meet(activity, zlib.crc32(repr(offers).encode())))) == 1:
        return mine
    ranks.require_same("parameters", [f"{offer.name}: {offer.form}" for offer in offers])
    everyones = ranks.gather(activity, (mine, is_replay))
    _refuse_replays(everyones, [offer.name for offer in offers])
    return [max(kinds) for kinds in zip(*(kinds for kinds, _ in everyones), strict=True)]
