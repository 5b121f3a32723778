"""Runs real MPI jobs on this host."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

from support import ROOT


def run_ranks(count, *arguments, env=None, timeout=120, options=()):
    """Python with these arguments, under mpiexec. A job that hangs raises TimeoutExpired."""
    mpiexec = Path(sys.executable).with_name("mpiexec")
    command = list(map(str, [mpiexec, *options, "-n", count, sys.executable, *arguments]))
    variables = {**os.environ, "PYTHONPATH": str(ROOT), **(env or {})}
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=variables, cwd=ROOT, text=True, **pipes) as job:
        try:
            output = job.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            job.terminate()  # unlike a kill, this lets mpiexec stop its ranks
            raise
    return subprocess.CompletedProcess(command, job.returncode, *output)


def run_script_on_ranks(count, *sources, **options):
    return run_ranks(count, "-c", "\n".join(map(textwrap.dedent, sources)), **options)
