"""However a rank goes, the job ends and says why."""

import pytest
from distributed_support import run_script_on_ranks

pytestmark = pytest.mark.workstation

JOINED = """
    import os, signal, sys, time
    import pyneedle as ndl
    from pyneedle import distributed
    rank = distributed.rank()
"""
NOT_JOINED = """
    import os, sys
    import pyneedle as ndl
    if os.environ["PMI_RANK"] == "0":
        ndl.distributed.barrier()
"""


def failure_of(*sources, **options):
    job = run_script_on_ranks(2, *sources, **options)
    assert job.returncode != 0
    return job.stderr


def test_an_exception_ends_a_rank_that_is_busy_elsewhere():
    errors = failure_of(JOINED, "time.sleep(1000) if rank == 0 else {}['lost']")
    assert "Rank 1 failed" in errors and "KeyError: 'lost'" in errors


def test_an_exception_before_mpi_starts():
    errors = failure_of(NOT_JOINED, "open('/absent/data')")
    assert "Rank 1 failed" in errors and "/absent/data" in errors


def test_an_exit_before_mpi_starts():
    errors = failure_of(NOT_JOINED, env={"PYNEEDLE_JOIN_TIMEOUT": "0.5"})
    assert "Not every rank has reached its first call" in errors


def test_a_rank_with_fewer_steps():
    training = """
        model = distributed.DataParallel(ndl.nn.Linear(2, 2))
        step = ndl.capture(lambda x: model(x).sum().backward())
        for _ in range(2 - rank):
            step(ndl.ones(1, 2))
    """
    errors = failure_of(JOINED, training)
    assert "rank 0 is averaging the gradients of model 1, but rank 1 is exiting" in errors


@pytest.mark.parametrize("leave", ["sys.exit(3)", "sys.modules['mpi4py.MPI'].Finalize()"])
def test_a_rank_that_leaves(leave):
    errors = failure_of(JOINED, f"{leave} if rank == 0 else distributed.barrier()")
    assert "rank 0 is exiting, but rank 1 is calling barrier()" in errors


def test_a_rank_that_is_killed():
    job = run_script_on_ranks(
        2, JOINED, "signal.raise_signal(9) if rank else distributed.barrier()"
    )
    assert job.returncode != 0 and "signal 9" in job.stdout + job.stderr


def test_a_rank_that_is_interrupted_while_it_waits():
    waiting = """
        signal.signal(signal.SIGALRM, lambda *_: sys.exit())
        if rank == 1:
            time.sleep(1000)
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        distributed.barrier()
    """
    assert "Rank 0 was interrupted" in failure_of(JOINED, waiting)


def test_a_rank_may_work_on_after_the_others_are_done():
    job = run_script_on_ranks(2, JOINED, "if rank == 0: time.sleep(0.3); print('done')")
    assert (job.returncode, job.stdout, job.stderr) == (0, "done\n", "")


@pytest.mark.parametrize(
    "change",
    [
        "sys.stdout = types.SimpleNamespace(write=len, flush=int)",
        "sys.stdout = None",
        "sys.excepthook = lambda *error: sys.__excepthook__(*error)",
    ],
)
def test_an_exception_ends_the_job_whatever_the_script_has_set_up(change):
    start = f"import sys, time, types, pyneedle as ndl; {change}"
    errors = failure_of(start, "{}['lost'] if ndl.distributed.rank() else time.sleep(1000)")
    assert "Rank 1 failed" in errors and "KeyError: 'lost'" in errors


def test_a_forked_child_cannot_stand_in_for_its_rank():
    forking = """
        if rank == 1 and not os.fork():
            try:
                distributed.barrier()
            except ndl.DistributedError as error:
                print(error, flush=True)
            os._exit(0)
        if rank == 1:
            os.wait()
        distributed.barrier()
    """
    job = run_script_on_ranks(2, JOINED, forking)
    assert job.returncode == 0, job.stderr
    assert "this process is only a fork of it" in job.stdout
