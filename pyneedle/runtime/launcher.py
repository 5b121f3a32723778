"""Where this process stands in a job, and how it ends the whole job. It never starts MPI."""

from __future__ import annotations

import contextlib
import fcntl
import gc
import io
import os
import signal
import stat
import sys
import termios
import time
import traceback
from types import ModuleType, TracebackType
from typing import NamedTuple


class Place(NamedTuple):
    """What a launcher tells a process. None is what it does not say."""

    size: int | None = None
    rank: int | None = None
    local_rank: int | None = None
    local_size: int | None = None

    @property
    def is_among_several(self) -> bool:
        return (self.size or self.local_size or 0) > 1 or bool(self.rank)


# Each launcher's variables for the fields of a Place. The first that is named shows that it ran.
_MPIEXECS = (
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_LOCAL_RANK"),
    ("", "PMI_ID", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),  # MPICH's, with -pmi-port
    ("", "PALS_RANKID", "PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE"),
)
_PMI = "PMI_SIZE", "PMI_RANK", "MPI_LOCALRANKID"
_PMIX = "", "PMIX_RANK"
# Not SLURM_NTASKS, which a batch script has too, though it is one process.
_SRUN = "SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_LOCALID"

_settled_local_rank: int | None = None

_FILES = io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom


def _number(name: str) -> int | None:
    value = os.environ.get(name, "")
    return int(value) if value.isdecimal() else None


def _read(names: tuple[str, ...]) -> Place | None:
    return None if _number(names[0] or names[1]) is None else Place(*map(_number, names))


def _slurm_step() -> Place | None:
    step = _read(_SRUN)
    if step and step.is_among_several and "SLURM_PTY_PORT" in os.environ and os.isatty(2):
        return step._replace(size=None)  # in `srun -n 4 --pty bash`, the other shells are gone
    return step


def announced() -> Place | None:
    """The innermost launcher's word. A process also inherits the variables of outer ones."""
    found, pmi = list(map(_read, _MPIEXECS)), _read(_PMI)
    if pmi and pmi.local_rank is not None:  # MPICH's mpiexec, which no scheduler is
        found.append(pmi)
    places = list(filter(None, found if any(found) else [_slurm_step(), pmi, _read(_PMIX)]))
    return max(places, key=lambda place: place.is_among_several, default=None)


def _running_mpi() -> ModuleType | None:
    mpi = sys.modules.get("mpi4py.MPI")
    return mpi if mpi is not None and mpi.Is_initialized() and not mpi.Is_finalized() else None


def _place() -> Place:
    """MPI knows best. But it sees one process under another MPI's launcher, which is an error."""
    told, mpi = announced() or Place(size=1), _running_mpi()
    if mpi is None or (mpi.COMM_WORLD.Get_size() == 1 and told.is_among_several):
        return told
    local_rank = told.local_rank if told.size != 1 else None
    return Place(mpi.COMM_WORLD.Get_size(), mpi.COMM_WORLD.Get_rank(), local_rank)


def started_several() -> bool:
    """Whether the job is known to have other processes."""
    return _place().is_among_several


def may_have_started_several() -> bool:
    """Also true if the launcher gives no size, so that only starting MPI can tell."""
    place = _place()
    return place.is_among_several or place.size is None


def rank() -> int | None:
    """This process's number, if it is known."""
    return _place().rank


def settle_local_rank(number: int) -> int:
    """For a launcher that gives none. The first answer stands, so that "gpu" stays one device."""
    global _settled_local_rank
    if _settled_local_rank is None:
        _settled_local_rank = number
    return _settled_local_rank


def local_rank() -> int:
    """This process's number among the job's on this machine; failing that, among all."""
    place = _place()
    if not place.is_among_several:
        return 0
    return settle_local_rank(place.rank or 0) if place.local_rank is None else place.local_rank


def _flush_files() -> None:
    """As Python's own exit would. Not pipes and sockets, whose reader may be stuck."""
    for file in gc.get_objects():
        if issubclass(type(file), _FILES):
            with contextlib.suppress(Exception):  # closed, or no real file
                if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                    file.flush()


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


def kill_job(reason: str) -> None:
    """As `end_job`, for a thread that may not call MPI because another is inside it."""
    os.write(2, f"{reason}\n".encode())
    _flush_files()
    _deliver_output()
    os.kill(os.getpid(), signal.SIGKILL)


def end_job() -> None:
    """Stop every rank now. Only this one flushes its open files."""
    _flush_files()
    _deliver_output()
    if mpi := _running_mpi():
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
