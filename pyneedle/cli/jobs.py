"""What `pyneedle train` does differently under mpiexec. Alone, it needs no MPI."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from pyneedle import distributed, serialization
from pyneedle.data import DataLoader
from pyneedle.distributed import DataParallel, ShardedLoader, world
from pyneedle.nn import Module
from pyneedle.runtime import launcher

_Number = TypeVar("_Number", int, float, NDArray[np.int64])


class Alone:
    size, leads = 1, True
    loader: type[DataLoader] = DataLoader
    save_checkpoint = staticmethod(serialization.save_checkpoint)
    load_checkpoint = staticmethod(serialization.load_checkpoint)

    def say(self, text: str) -> None:
        if self.leads:
            print(text)

    def require_same(self, what: str, facts: Sequence[str]) -> None:
        """One process always agrees with itself."""

    def share(self, model: Module) -> Module:
        return model

    def total(self, value: _Number) -> _Number:
        return value


class Ranks(Alone):
    loader = ShardedLoader
    save_checkpoint = staticmethod(distributed.save_checkpoint)
    load_checkpoint = staticmethod(distributed.load_checkpoint)

    def __init__(self) -> None:
        self.size, self.leads = distributed.size(), distributed.rank() == 0

    def require_same(self, what: str, facts: Sequence[str]) -> None:
        world.current().require_same(what, facts)

    def share(self, model: Module) -> Module:
        return DataParallel(model)

    def total(self, value: _Number) -> _Number:
        return functools.reduce(operator.add, distributed.gather(value))


def job_of_this_process() -> Alone:
    if launcher.started_several():
        return Ranks()
    if launcher.may_have_started_several():
        # Without MPI there is no job to join, and any other rank says so.
        with contextlib.suppress(ImportError):
            if distributed.size() > 1:
                return Ranks()
    return Alone()
