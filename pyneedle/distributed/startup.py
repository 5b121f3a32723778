"""Importing and starting MPI, with an error for each way in which that goes wrong."""

from __future__ import annotations

import contextlib
import math
import os
import subprocess
import sys
from collections.abc import Iterator
from types import ModuleType

from pyneedle import extras, launcher
from pyneedle.errors import DistributedError

_TIMEOUT, _DEFAULT_SECONDS = "PYNEEDLE_JOIN_TIMEOUT", "600"

# A process and not a thread, since MPI_Init holds the GIL.
_WATCHDOG = """
import os, select, signal, sys, time
if not select.select([sys.stdin], [], [], float(sys.argv[1]))[0]:
    print(sys.argv[2], file=sys.stderr, flush=True)
    time.sleep(0.2)  # for mpiexec to pass it on
    os.kill(os.getppid(), signal.SIGKILL)
"""


def _timeout() -> float:
    text = os.environ.get(_TIMEOUT) or _DEFAULT_SECONDS
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise ValueError(f"{_TIMEOUT} must be a number of seconds above 0, not {text!r}")


@contextlib.contextmanager
def _deadline() -> Iterator[None]:
    """MPI_Init waits for ever for a rank that has left without calling it."""
    seconds = _timeout()
    message = (
        f"Not every rank has reached its first call of pyneedle.distributed after {seconds:g} s, "
        f"so the job ends. One may have exited early; if it is only slow, raise {_TIMEOUT}."
    )
    command = [sys.executable, "-I", "-S", "-c", _WATCHDOG, str(seconds), message]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as watchdog:
        try:
            yield
        finally:
            watchdog.kill()


def start_mpi() -> ModuleType:
    """mpi4py's MPI module, initialised."""
    with _deadline() if launcher.started_several() else contextlib.nullcontext():
        try:
            mpi = extras.require("mpi4py.MPI", "mpi")
        except RuntimeError as error:  # mpi4py's, when it finds no libmpi
            raise ImportError(
                'the extra "mpi" is installed, but needs an MPI library too: load your '
                f"cluster's, or run `pip install mpich`. mpi4py says: {error}"
            ) from error
        if not mpi.Is_initialized():
            mpi.Init()
    started, found = launcher.size(), mpi.COMM_WORLD.Get_size()
    if started not in (None, found):
        raise DistributedError(
            f"the launcher started {started} processes, but MPI sees {found}: use the mpiexec "
            f"of the library that mpi4py loads, which is {mpi.get_vendor()[0]}"
        )
    return mpi
