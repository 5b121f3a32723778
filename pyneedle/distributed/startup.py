"""Importing and starting MPI, with an error for each way in which that goes wrong."""

from __future__ import annotations

import atexit
import contextlib
import sys
from types import ModuleType
from typing import Any

from pyneedle.distributed import deadlines
from pyneedle.errors import DistributedError
from pyneedle.runtime import extras, launcher


def _finalize(mpi: ModuleType) -> None:
    if not mpi.Is_finalized():
        mpi.Finalize()


def _initialize() -> ModuleType:
    try:
        mpi = extras.require("mpi4py.MPI", "mpi")
    except RuntimeError as error:  # mpi4py's, when it finds no libmpi
        raise ImportError(
            'the extra "mpi" is installed, but needs an MPI library too: load your '
            f"cluster's, or run `pip install mpich`. mpi4py says: {error}"
        ) from error
    if not mpi.Is_initialized():
        # MPI_Init would promise that the process has one thread, and SYCL's runtime has more.
        mpi.Init_thread(mpi.THREAD_MULTIPLE)
        if sys.modules["mpi4py"].rc.finalize is None:  # mpi4py ends only what it has started
            atexit.register(_finalize, mpi)
    return mpi


def _require_joined(mpi: ModuleType) -> None:
    """Under a launcher that it does not know, MPI makes each process a job of its own."""
    told = launcher.announced()
    if told is None or not told.is_among_several or mpi.COMM_WORLD.Get_size() > 1:
        return
    raise DistributedError(
        f"the launcher started {told.size or 'several'} processes, but MPI sees 1: use the mpiexec "
        f"of the library that mpi4py loads, which is {mpi.get_vendor()[0]}, or give srun an --mpi "
        "that suits it. For tasks of srun that are separate runs, unset SLURM_STEP_NUM_TASKS "
        "in each."
    )


def start_mpi() -> ModuleType:
    """mpi4py's MPI module, initialised."""
    with deadlines.to_join() if launcher.may_have_started_several() else contextlib.nullcontext():
        mpi = _initialize()
    _require_joined(mpi)
    return mpi


def require_able_thread(mpi: ModuleType) -> None:
    if mpi.Query_thread() < mpi.THREAD_SERIALIZED and not mpi.Is_thread_main():
        raise DistributedError(
            "MPI was started for one thread, and this is another: start it with "
            "MPI.Init_thread(MPI.THREAD_SERIALIZED) or above, or leave that to pyneedle"
        )


def join(mpi: ModuleType) -> Any:
    """A communicator of all ranks, which keeps our messages apart from the user's."""
    require_able_thread(mpi)
    if mpi.COMM_WORLD.Get_size() == 1:
        return mpi.COMM_WORLD.Dup()
    # If the user has started MPI, this is the first wait for the others.
    with deadlines.to_join():
        ours = mpi.COMM_WORLD.Dup()
        machine = ours.Split_type(mpi.COMM_TYPE_SHARED)
        launcher.settle_local_rank(machine.Get_rank())
        machine.Free()
    return ours
