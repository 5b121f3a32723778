"""The job's ranks. They meet before every exchange, so a stray one is an error and not a hang."""

from __future__ import annotations

import atexit
import functools
import importlib
import itertools
import math
import os
import pickle
import struct
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from numpy.typing import NDArray

from pyneedle import _core
from pyneedle.distributed import deadlines, startup
from pyneedle.errors import CaptureError, DistributedError
from pyneedle.runtime import generators, launcher

_Value = TypeVar("_Value")

# What a rank is about to do, and a number that it tells the others.
_CARD = struct.Struct("120sQ")
_EXITING = "exiting"
_SPIN_SECONDS = 0.002
_LONGEST_NAP_SECONDS = 0.01
_ROLL_CALL_TAG, _ROLL_CALL_SECONDS = 1, 0.5


def _describe(activities: Sequence[str]) -> str:
    """Names the first rank of each activity."""
    first = {activity: activities.index(activity) for activity in activities}
    return ", but ".join(f"rank {rank} is {activity}" for activity, rank in first.items())


def _pack(value: object) -> tuple[bytes, list[pickle.PickleBuffer]]:
    """Arrays stay where they are, and travel beside the pickle."""
    buffers: list[pickle.PickleBuffer] = []
    return pickle.dumps(value, protocol=5, buffer_callback=buffers.append), buffers


def _unpack(packed: tuple[bytes, list[pickle.PickleBuffer]]) -> Any:
    return pickle.loads(packed[0], buffers=packed[1])


def _copy_to_send(error: Exception, rank: int) -> Exception:
    try:
        copy: Exception = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = DistributedError(f"{type(error).__name__}: {error}")
    copy.add_note(f"This happened on rank {rank}.")
    return copy


class World:
    def __init__(self) -> None:
        self._timeout = deadlines.rank_timeout()
        self._mpi = mpi = startup.start_mpi()
        # pkl5 passes 2 GiB.
        self._comm = importlib.import_module("mpi4py.util.pkl5").Intracomm(startup.join(mpi))
        self.rank: int = self._comm.Get_rank()
        self.size: int = self._comm.Get_size()
        self._owner, self._has_left = os.getpid(), False
        self._unfinished: tuple[object, ...] = ()
        """The request and the buffers of a meeting that this rank has entered but not left."""
        self._watchdog = deadlines.TransferWatchdog(self.rank, self._timeout)
        if self.size > 1:
            self._watchdog.start()
            launcher.end_job_on_error()
            generators.set_stream(self.rank)
            atexit.register(self._leave)
            # MPI_Finalize deletes this first, in case the user calls it.
            key = mpi.Comm.Create_keyval(delete_fn=lambda *_: self._leave())
            mpi.COMM_SELF.Set_attr(key, True)

    def _is_called(self, source: int) -> bool:
        return bool(self._comm.Iprobe(source, _ROLL_CALL_TAG))

    def _call_the_roll(self) -> str:
        """Names the ranks that are not waiting. Each one that is answers with a call of its own."""
        absent = [rank for rank in range(self.size) if rank != self.rank]
        self._unfinished += tuple(self._comm.Isend(b"", rank, _ROLL_CALL_TAG) for rank in absent)
        deadline = time.perf_counter() + _ROLL_CALL_SECONDS
        while absent and time.perf_counter() < deadline:
            time.sleep(_LONGEST_NAP_SECONDS)
            absent = [rank for rank in absent if not self._is_called(rank)]
        return " and ".join(f"rank {rank}" for rank in absent) or "a rank that came too late"

    def _wait(self, request: Any, activity: str) -> None:
        """MPI's own wait spins, which takes a core from the very rank that is being waited for."""
        # A rank may work on for any time after the others have finished.
        timeout = math.inf if activity == _EXITING else self._timeout
        waited, then = 0.0, time.perf_counter()
        while not request.Test():
            now = time.perf_counter()
            waited, then = waited + min(now - then, deadlines.LONGEST_TICK_SECONDS), now
            if waited < _SPIN_SECONDS:
                os.sched_yield()
            elif waited < timeout and not self._is_called(self._mpi.ANY_SOURCE):
                time.sleep(min(waited / 50, _LONGEST_NAP_SECONDS))
            else:
                whom = self._call_the_roll()
                raise DistributedError(
                    deadlines.overdue(self.rank, activity, round(waited, 1), whom)
                )

    def _exchange_cards(self, activity: str, note: int) -> list[tuple[str, int]]:
        mine, cards = _CARD.pack(activity.encode(), note), bytearray(_CARD.size * self.size)
        request = self._comm.Iallgather(mine, cards)
        self._unfinished = request, mine, cards
        self._wait(request, activity)
        self._unfinished = ()
        return [(text.rstrip(b"\0").decode(), told) for text, told in _CARD.iter_unpack(cards)]

    def _leave(self) -> None:
        """Answer every meeting with "exiting", until the others exit too."""
        if self._has_left or os.getpid() != self._owner:
            return
        self._has_left = True
        try:
            while not self._unfinished and any(
                activity != _EXITING for activity, _ in self._exchange_cards(_EXITING, 0)
            ):
                pass
        finally:
            if self._unfinished:
                news = f"Rank {self.rank} was interrupted while it waited, so the job ends.\n"
                os.write(2, news.encode())
                launcher.end_job()

    def _require_able(self, activity: str) -> None:
        if _core.capture.is_recording():
            raise CaptureError(
                f"a replay would not repeat {activity}: do that outside the captured step, or in "
                "a host_step"
            )
        if os.getpid() != self._owner:
            cause = "this process is only a fork of it"
        elif self._has_left:
            cause = "MPI is finalised"
        elif self._unfinished:
            cause = "an earlier exchange is unfinished"
        else:
            startup.require_able_thread(self._mpi)
            return
        raise DistributedError(f"rank {self.rank} cannot start {activity}: {cause}")

    def _allgather(self, activity: str, value: object) -> list[Any]:
        with self._watchdog.during(activity):
            return list(self._comm.allgather(value))

    def meet(self, activity: str, note: int = 0) -> list[int]:
        """Wait for all, and return their notes. Raises on all unless the activity is the same."""
        self._require_able(activity)
        activities, notes = zip(*self._exchange_cards(activity, note), strict=True)
        if len(set(activities)) > 1:
            raise DistributedError(
                f"the ranks are out of step: {_describe(activities)}. Every rank must make the "
                "same calls, and the same number of backward passes."
            )
        return list(notes)

    def attempt(self, activity: str, work: Callable[[], _Value]) -> _Value:
        """Do `work`, and meet. If it fails on one rank it raises on all, so they stay in step."""
        self._require_able(activity)
        try:
            result = work()
        except Exception as error:
            self.meet(activity, note=1)
            self._allgather(activity, _copy_to_send(error, self.rank))
            raise
        if any(self.meet(activity)):
            raise next(error for error in self._allgather(activity, None) if error is not None)
        return result

    def broadcast(self, activity: str, value: _Value) -> _Value:
        packed = self.attempt(activity, lambda: _pack(value if self.rank == 0 else None))
        with self._watchdog.during(activity):
            packed = self._comm.bcast(packed, root=0)
        return value if self.rank == 0 else _unpack(packed)

    def gather(self, activity: str, value: _Value) -> list[_Value]:
        packed = self.attempt(activity, lambda: _pack(value))
        return [_unpack(each) for each in self._allgather(activity, packed)]

    def add_up(self, activity: str, values: NDArray[Any]) -> None:
        """Replace `values` with their sum over the ranks."""
        self.meet(activity)
        with self._watchdog.during(activity):
            self._comm.Allreduce(self._mpi.IN_PLACE, values)

    def require_same(self, what: str, facts: Sequence[str]) -> None:
        """Raises on every rank, and names the first fact that differs."""
        first, *others = self.gather(f"comparing {what}", list(facts))
        for rank, theirs in enumerate(others, 1):
            for ours, other in itertools.zip_longest(first, theirs, fillvalue="nothing more"):
                if ours != other:
                    raise DistributedError(
                        f"the ranks' {what} differ: rank 0 has {ours}, but rank {rank} has {other}"
                    )


@functools.cache
def current() -> World:
    return World()


def rank() -> int:
    """This process's number, from 0."""
    return current().rank


def size() -> int:
    """The number of ranks: 1 without mpiexec."""
    return current().size


def barrier() -> None:
    """Wait until every rank is here."""
    current().meet("calling barrier()")


def broadcast(value: _Value) -> _Value:
    """Rank 0's value, which may be anything that pickles."""
    return current().broadcast("calling broadcast()", value)


def gather(value: _Value) -> list[_Value]:
    """Every rank's value, in order of rank, on every rank."""
    return current().gather("calling gather()", value)
