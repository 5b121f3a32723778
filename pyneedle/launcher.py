"""What `mpiexec` tells a process, and how one process ends the whole job. It imports no MPI."""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import stat
import sys
import termios
import time
import traceback
from types import TracebackType

_SIZE = "PMI_SIZE", "OMPI_COMM_WORLD_SIZE"
_RANK = "PMI_RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK"
_LOCAL_RANK = "MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"


def _number(names: tuple[str, ...]) -> int | None:
    values = (os.environ.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdecimal()), None)


def size() -> int | None:
    """How many processes the launcher started, if it says."""
    return _number(_SIZE)


def started_several() -> bool:
    count = size()
    return "PMIX_RANK" in os.environ if count is None else count > 1


def rank() -> int | None:
    """This process's number, if the launcher says."""
    return _number(_RANK)


def local_rank() -> int:
    """This process's number among the job's on this machine."""
    return (_number(_LOCAL_RANK) or 0) if started_several() else 0


def _deliver_output() -> None:
    """mpiexec drops what it has not yet read from a rank's pipes when the job is aborted."""
    for stream in (sys.stderr, sys.stdout):
        with contextlib.suppress(Exception):  # a script may have put anything there
            stream.flush()
    deadline = time.monotonic() + 2
    for descriptor in (2, 1):
        with contextlib.suppress(OSError):
            is_pipe = stat.S_ISFIFO(os.fstat(descriptor).st_mode)
            while is_pipe and time.monotonic() < deadline:
                if not any(fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4))):
                    break
                time.sleep(0.005)
    time.sleep(0.05)  # for the rest of the way, and for other ranks that have the same news


def end_job() -> None:
    """Stop every rank now. Open files other than stdout and stderr are not flushed."""
    _deliver_output()
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is not None and mpi.Is_initialized() and not mpi.Is_finalized():
        mpi.COMM_WORLD.Abort(1)
    # MPICH's mpiexec overlooks an exit status from before MPI_Init, but not a signal.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.raise_signal(signal.SIGTERM)


class _EndingHook:
    """Prints an uncaught exception as the hook before it would, and then ends the job."""

    def __init__(self) -> None:
        self._earlier, self._owner = sys.excepthook, os.getpid()

    def __call__(
        self, kind: type[BaseException], error: BaseException, frames: TracebackType | None
    ) -> None:
        if os.getpid() != self._owner:
            self._earlier(kind, error, frames)
            return
        try:
            who = "A rank" if rank() is None else f"Rank {rank()}"
            heading = f"{who} failed, so the job ends.\n"
            if self._earlier is sys.__excepthook__:
                # In one write, so that the lines of several ranks do not mix.
                sys.stderr.write("".join([heading, *traceback.format_exception(error)]))
            else:
                sys.stderr.write(heading)
                self._earlier(kind, error, frames)
        finally:
            end_job()


def end_job_on_error() -> None:
    """An uncaught exception will stop every rank, until another `sys.excepthook` is set."""
    if not isinstance(sys.excepthook, _EndingHook):
        sys.excepthook = _EndingHook()
