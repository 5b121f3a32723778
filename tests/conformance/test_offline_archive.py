"""Packing for an offline machine, and the script that runs there."""

import importlib
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, run_command

import pyneedle as ndl
from pyneedle.runtime.folders import find_runtime_library

pytestmark = pytest.mark.workstation

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The script of an unpacked archive that holds this checkout's own extension."""
    folder = tmp_path_factory.mktemp("an offline machine")
    extension = folder / Path(ndl._core.__file__).name
    extension.symlink_to(ndl._core.__file__)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "tools")
        pack = importlib.import_module("pack")
        patch.setattr(pack, "build_extension", lambda python, nvidia: extension)
        patch.setattr(sys, "argv", ["pack", f"--python={PYTHON}", f"--output={folder}/a.tar.gz"])
        pack.main()
    subprocess.run(["tar", "xf", "a.tar.gz"], cwd=folder, check=True)
    # Another prefix, or the loader would find this environment's runtime before the archive's.
    python = folder / "venv/bin/python"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
    env = {
        "OCL_ICD_FILENAMES": str(find_runtime_library("libintelocl.so")),
        "PYTHONPATH": str(Path(pytest.__file__).parents[1]),
    }

    def script(*arguments):
        command = [python, folder / "pyneedle-offline/run", *arguments]
        return subprocess.run(command, env=env, cwd=folder, capture_output=True, text=True)

    return script


def test_the_archive_runs_on_its_own_package_and_runtime(run):
    script = "import pyneedle as n; print(n.ones(3).sum().item(), open('/proc/self/maps').read())"
    total, *mapped = run("python", "-c", script).stdout.splitlines()
    ours = [
        line
        for line in mapped
        if "/libsycl." in line or "/libur_" in line or "pyneedle/_core." in line
    ]
    assert total.startswith("3.0 ") and ours
    assert all("/pyneedle-offline/" in line for line in ours)


def test_a_part_takes_arguments_and_gives_the_status(run):
    passed, failed = run("check", "--family=softmax"), run("check", "--device=gpu:99")
    assert passed.returncode == 0 and "softmax" in passed.stdout and "conv" not in passed.stdout
    assert failed.returncode == 1 and failed.stdout.endswith("== failed: check\n")
    assert "run check,tests" in run("nonsense").stderr


def test_the_archives_tests_are_collected_without_a_workstations_packages(run):
    script = """
import os, runpy, sys, pytest
sys.modules.update(dict.fromkeys(["playwright", "dpctl", "dpnp", "transformers", "mpi4py", "peft"]))
arguments = runpy.run_path("pyneedle-offline/run")["PARTS"]["tests"][2:]
os.chdir("pyneedle-offline")
sys.exit(pytest.main([*arguments, "--collect-only", "-qq"]))
"""
    result = run("python", "-c", script)
    assert result.returncode == 0, result.stdout[-2000:]


def test_a_file_that_is_no_adapter_is_refused():
    result = run_command(ROOT / "tools/pack.py", f"--python={PYTHON}", "--adapter=README.md")
    assert result.returncode == 2 and "README.md is not an adapter" in result.stderr
