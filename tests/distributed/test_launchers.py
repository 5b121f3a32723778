"""Each process finds its place in the job, whatever started it."""

import os
import subprocess
import sys

import pytest
from distributed_support import run_script_on_ranks
from support import output_of, run_script

from pyneedle.cli import jobs
from pyneedle.runtime import launcher


def srun(tasks, task=0, **more):
    place = {"SLURM_NTASKS": tasks, "SLURM_PROCID": task, "SLURM_LOCALID": task % 4}
    return {"SLURM_STEP_NUM_TASKS": tasks, **place, **more}


def open_mpi(size, rank):
    prefix = "OMPI_COMM_WORLD_"
    return {f"{prefix}SIZE": size, f"{prefix}RANK": rank, f"{prefix}LOCAL_RANK": rank % 4}


def mpich(size, rank):
    return {"PMI_SIZE": size, "PMI_RANK": rank, "MPI_LOCALRANKID": rank % 4}


# The variables, and the rank and local rank if there are several processes.
JOBS = {
    "srun with PMI-1": (srun(8, 6), (6, 2)),
    "srun with PMI-2": (srun(8, 6, PMI_SIZE=8, PMI_RANK=6), (6, 2)),
    "srun with PMIx": (srun(8, PMIX_RANK=0), (0, 0)),
    "one task with PMIx": (srun(1, PMIX_RANK=0), None),
    "a batch script": ({"SLURM_NTASKS": 8, "SLURM_PROCID": 0, "SLURM_LOCALID": 0}, None),
    "Open MPI in one task": (srun(1, PMI_SIZE=1, PMI_RANK=0) | open_mpi(8, 6), (6, 2)),
    "Open MPI under MPICH": (mpich(1, 0) | open_mpi(8, 6), (6, 2)),
    "MPICH under Open MPI": (open_mpi(1, 0) | mpich(8, 6), (6, 2)),
    "MPICH, by srun on two machines": (srun(2, 1) | mpich(8, 6), (6, 2)),
    "an mpiexec -n 1 in each task": (srun(8, 6) | mpich(1, 0), None),
    "PALS": ({"PALS_RANKID": 6, "PALS_LOCAL_RANKID": 2, "PMIX_RANK": 6}, (6, 2)),
    "no local rank": ({"PMI_SIZE": 8, "PMI_RANK": 6}, (6, 6)),
}


@pytest.fixture
def launch(monkeypatch):
    monkeypatch.setattr(launcher, "_settled_local_rank", None, raising=False)

    def set_variables(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    return set_variables


@pytest.mark.parametrize("job", JOBS)
def test_the_innermost_launcher_gives_the_place(launch, job):
    variables, place = JOBS[job]
    launch(variables)
    if place is None:
        assert not launcher.started_several() and launcher.local_rank() == 0
        assert type(jobs.job_of_this_process()) is jobs.Alone
    else:
        assert launcher.started_several() and (launcher.rank(), launcher.local_rank()) == place


def test_a_shell_with_several_tasks_reserved_is_one_process(launch, monkeypatch):
    launch(srun(4, SLURM_PTY_PORT=4000))
    monkeypatch.setattr(os, "isatty", lambda descriptor: False)
    assert launcher.started_several()  # a task of an srun that was typed into that shell
    monkeypatch.setattr(os, "isatty", lambda descriptor: True)
    assert not launcher.started_several()


def test_an_error_at_the_prompt_of_one_task_does_not_end_python():
    session = subprocess.run(
        [sys.executable, "-i"],
        input="import pyneedle\n1 / 0\nprint('alive')\n",
        env={**os.environ, "PMIX_RANK": "0"},
        capture_output=True,
        text=True,
        timeout=60,
        check=False,
    )
    assert (session.returncode, session.stdout) == (0, "alive\n")


JOB_SCRIPT = """
    import os
    from pyneedle.runtime import launcher
    from pyneedle.cli import jobs
    size = jobs.job_of_this_process().size
    os.write(1, f"{launcher.rank()} of {size}, here {launcher.local_rank()}\\n".encode())
"""


@pytest.mark.workstation
@pytest.mark.parametrize(
    "before",
    [
        "",
        "import os; del os.environ['MPI_LOCALNRANKS'], os.environ['MPI_LOCALRANKID']",
        "import os; from mpi4py import MPI; os.environ.clear()",
    ],
    ids=["as it is", "only MPI knows the size", "only MPI knows anything"],
)
def test_ranks_that_reach_mpiexec_by_a_port_train_together(before):
    job = run_script_on_ranks(2, before, JOB_SCRIPT, options=["-pmi-port"])
    assert sorted(job.stdout.splitlines()) == ["0 of 2, here 0", "1 of 2, here 1"], job.stderr


@pytest.mark.workstation
def test_mpi_overrules_a_size_that_was_inherited():
    inherit = "import os; os.environ['OMPI_COMM_WORLD_SIZE'] = os.environ['PMI_SIZE'] = '5'"
    job = run_script_on_ranks(2, inherit, JOB_SCRIPT, options=["-pmi-port"])
    assert job.stdout.count("of 2") == 2, job.stderr


@pytest.mark.workstation
def test_tasks_that_mpi_cannot_join_do_not_train_alone():
    result = run_script(JOB_SCRIPT, env=srun(2))
    assert "started 2 processes, but MPI sees 1" in result.stderr and not result.stdout


def test_one_task_needs_no_mpi():
    without_mpi = "\n    import sys; sys.modules['mpi4py'] = None"
    assert output_of(without_mpi + JOB_SCRIPT, env={"PMIX_RANK": 0}) == "0 of 1, here 0"
