"""How long a rank waits for the others, and what ends the job if it waits inside MPI."""

from __future__ import annotations

import contextlib
import math
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator

from pyneedle.runtime import launcher

_JOIN_TIMEOUT, _RANK_TIMEOUT = "PYNEEDLE_JOIN_TIMEOUT", "PYNEEDLE_RANK_TIMEOUT"

LONGEST_TICK_SECONDS = 1.0
"""The most that one look at the clock adds to a wait: a job that was suspended is not stuck."""

# A process and not a thread, since MPI_Init holds the GIL.
_JOIN_WATCHDOG = """
import os, select, signal, sys, time
if not select.select([sys.stdin], [], [], float(sys.argv[1]))[0]:
    print(sys.argv[2], file=sys.stderr, flush=True)
    time.sleep(0.2)  # for mpiexec to pass it on
    os.kill(os.getppid(), signal.SIGKILL)
"""


def _seconds(variable: str, default: float) -> float:
    text = os.environ.get(variable) or default
    with contextlib.suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise ValueError(f"{variable} must be a number of seconds above 0, or inf, not {text!r}")


def rank_timeout() -> float:
    return _seconds(_RANK_TIMEOUT, 1800)


def overdue(rank: int, activity: str, seconds: float, whom: str) -> str:
    return (
        f"rank {rank} is {activity}, and has waited {seconds:g} s for {whom}. If that is slow and "
        f"not stuck, raise {_RANK_TIMEOUT}."
    )


@contextlib.contextmanager
def to_join() -> Iterator[None]:
    """MPI_Init waits for ever for a rank that has left without calling it."""
    seconds = _seconds(_JOIN_TIMEOUT, 600)
    if seconds == math.inf:
        yield
        return
    message = (
        f"Not every rank has reached its first call of pyneedle.distributed after {seconds:g} s, "
        f"so the job ends. One may have exited early; if it is only slow, raise {_JOIN_TIMEOUT}."
    )
    command = [sys.executable, "-I", "-S", "-c", _JOIN_WATCHDOG, str(seconds), message]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as watchdog:
        try:
            yield
        finally:
            watchdog.kill()


class TransferWatchdog:
    """Ends the job if a blocking MPI call does not return. Polling would slow large transfers."""

    def __init__(self, rank: int, seconds: float) -> None:
        self._rank, self._seconds = rank, seconds
        self._transfer: list[str] | None = None

    def start(self) -> None:
        threading.Thread(target=self._watch, name="pyneedle-watchdog", daemon=True).start()

    @contextlib.contextmanager
    def during(self, activity: str) -> Iterator[None]:
        try:
            self._transfer = [activity]  # a new object, which tells it from the one before
            yield
        finally:
            self._transfer = None

    def _watch(self) -> None:
        tick = min(self._seconds / 4, LONGEST_TICK_SECONDS)
        seen, waited = None, 0.0
        while seen is None or waited < self._seconds:
            time.sleep(tick)
            transfer = self._transfer
            seen, waited = transfer, waited + tick if transfer is seen else 0.0
        reason = overdue(self._rank, seen[0], self._seconds, "another rank's data")
        launcher.kill_job(f"The job ends: {reason}")
