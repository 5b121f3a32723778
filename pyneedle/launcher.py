"""What `mpiexec` tells a process, and how one process ends the whole job. It imports no MPI."""

from __future__ import annotations

import contextlib
import functools
import os
import signal
import sys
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


def local_rank() -> int:
    """This process's number among the job's on this machine."""
    return (_number(_LOCAL_RANK) or 0) if started_several() else 0


def end_job() -> None:
    """Stop every rank now. Open files other than stdout and stderr are not flushed."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is not None and mpi.Is_initialized() and not mpi.Is_finalized():
        mpi.COMM_WORLD.Abort(1)
    # MPICH's mpiexec overlooks an exit status from before MPI_Init, but not a signal.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.raise_signal(signal.SIGTERM)


@functools.cache
def end_job_on_error() -> None:
    """From now on, an uncaught exception is printed and then stops every rank."""
    earlier, owner = sys.excepthook, os.getpid()

    def hook(kind: type[BaseException], error: BaseException, frames: TracebackType | None) -> None:
        if os.getpid() != owner:
            earlier(kind, error, frames)
            return
        try:
            rank = _number(_RANK)
            heading = f"{'A rank' if rank is None else f'Rank {rank}'} failed, so the job ends.\n"
            if earlier is sys.__excepthook__:
                # In one write, so that the lines of several ranks do not mix.
                sys.stderr.write("".join([heading, *traceback.format_exception(error)]))
            else:
                sys.stderr.write(heading)
                earlier(kind, error, frames)
        finally:
            end_job()

    sys.excepthook = hook
