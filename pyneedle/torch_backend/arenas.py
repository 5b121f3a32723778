"""The arenas that compiled graphs share: one for each budget, and one for all that have none."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Protocol

from pyneedle._core import capture as native


class Tenant(Protocol):
    replay: native.PausedReplay | None


class SharedArena:
    def __init__(self, budget: int | None) -> None:
        self.native, self._budget = native.Arena(), budget
        self._tenant: Callable[[], Tenant | None] = lambda: None

    def claim(self, tenant: Tenant) -> native.Arena | None:
        """None if a forward pass that awaits its backward pass is still in it.

        The newcomer then takes its temporaries from the pool. Under a budget there is no room for
        both, so the earlier one loses its place, and runs again when its backward pass comes.
        """
        earlier = self._tenant()
        replay = None if earlier is None or earlier is tenant else earlier.replay
        if self._budget is None and replay is not None and replay.can_resume:
            return None
        self._tenant = weakref.ref(tenant)
        return self.native


_in_use = weakref.WeakValueDictionary[int | None, SharedArena]()


def shared(budget: int | None) -> SharedArena:
    """It is freed with the last graph that uses it."""
    return _in_use.setdefault(budget, SharedArena(budget))
