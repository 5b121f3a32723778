"""No rank waits for ever, and MPI is called only from threads that may call it."""

import pytest
from distributed_support import run_script_on_ranks
from support import output_of

pytestmark = pytest.mark.workstation

JOINED = """
    import os, signal, sys, time
    import numpy as np
    import pyneedle as ndl
    from pyneedle import distributed
    rank = distributed.rank()
"""


def failure_of(count, *sources, **env):
    job = run_script_on_ranks(count, *sources, env=env, timeout=60)
    assert job.returncode != 0
    return job.stderr


def test_a_stuck_rank_is_named_and_the_job_ends():
    stuck = "time.sleep(1000) if rank == 1 else (time.sleep(rank / 10), distributed.barrier())"
    errors = failure_of(3, JOINED, stuck, PYNEEDLE_RANK_TIMEOUT="1")
    assert "DistributedError" in errors and "is calling barrier(), and has waited" in errors
    assert "s for rank 1. If that is slow and not stuck, raise PYNEEDLE_RANK_TIMEOUT" in errors


def test_a_rank_that_is_stuck_halfway_through_an_exchange_ends_the_job():
    stuck = """
        world = distributed.world.current()
        if rank == 1:
            world.meet("adding")
            time.sleep(1000)
        world.add_up("adding", np.ones(4))
    """
    errors = failure_of(2, JOINED, stuck, PYNEEDLE_RANK_TIMEOUT="1")
    assert "rank 0 is adding, and has waited 1 s for another rank's data" in errors


def test_a_rank_that_never_joins_an_mpi_that_the_script_has_started():
    script = """
        import time
        from mpi4py import MPI
        import pyneedle as ndl
        time.sleep(1000) if MPI.COMM_WORLD.rank else ndl.distributed.rank()
    """
    assert "Not every rank has reached" in failure_of(2, script, PYNEEDLE_JOIN_TIMEOUT="0.5")


def test_the_limit_is_on_one_wait_and_spares_work_after_the_last():
    slow = """
        for _ in range(4):
            time.sleep(0.4 * rank)
            distributed.gather(rank)
        if rank == 1:
            time.sleep(2)
            print("done")
    """
    job = run_script_on_ranks(2, JOINED, slow, env={"PYNEEDLE_RANK_TIMEOUT": "1.5"})
    assert (job.returncode, job.stdout, job.stderr) == (0, "done\n", "")


def test_a_rank_that_fails_keeps_what_it_has_written(tmp_path):
    failing = f"""
        if rank == 1:
            log = open({str(tmp_path / "log")!r}, "w")
            log.write("loss 0.5")
            1 / 0
    """
    assert "ZeroDivisionError" in failure_of(2, JOINED, failing)
    assert (tmp_path / "log").read_text() == "loss 0.5"


def test_mpi_that_is_left_to_us_serves_any_thread_and_is_finalised():
    script = """
        import atexit, concurrent.futures, os, mpi4py
        mpi4py.rc.initialize = False
        from mpi4py import MPI
        import pyneedle as ndl
        atexit.register(lambda: os.write(1, f"{total} {level} {MPI.Is_finalized()}\\n".encode()))
        ndl.distributed.barrier()
        level = MPI.Query_thread() >= MPI.THREAD_SERIALIZED
        with concurrent.futures.ThreadPoolExecutor() as pool:
            total = sum(pool.submit(ndl.distributed.gather, 2).result())
    """
    job = run_script_on_ranks(2, script)
    assert (job.returncode, job.stdout) == (0, "4 True True\n" * 2), job.stderr


def test_mpi_that_was_started_for_one_thread_refuses_the_others():
    script = """
        import concurrent.futures, mpi4py
        mpi4py.rc.thread_level = "funneled"
        import pyneedle as ndl
        ndl.distributed.barrier()
        with concurrent.futures.ThreadPoolExecutor() as pool:
            print(repr(pool.submit(ndl.distributed.barrier).exception()))
    """
    assert output_of(script).startswith("DistributedError('MPI was started for one thread")
