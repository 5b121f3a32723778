"""The C++ package as another project uses it, and the examples for dpnp and numba-dpex."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import BUILD, ROOT, cmake, host_compiler, run_command, sycl_compiler

pytestmark = pytest.mark.workstation

PREFIX = Path(sys.prefix)


def test_a_cpp_project_finds_the_package_and_trains(tmp_path):
    installed, moved, build = tmp_path / "installed", tmp_path / "a prefix", tmp_path / "build"
    result = cmake("--install", BUILD, "--component", "cpp", "--prefix", installed)
    assert result.returncode == 0, result.stderr
    installed.rename(moved)
    compiler = sycl_compiler()
    project = "-S", ROOT / "examples/cpp", "-GNinja", f"-DCMAKE_PREFIX_PATH={moved}"

    other = f"-DCMAKE_CXX_COMPILER={host_compiler()}"
    assert compiler in cmake(*project, "-B", tmp_path / "wrong", other).stderr

    (toolchain,) = moved.glob("lib*/cmake/pyneedle/toolchain.cmake")
    options = "--toolchain", toolchain, "-DCMAKE_BUILD_TYPE=Release"
    for arguments in ((*project, "-B", build, *options), ("--build", build)):
        result = cmake(*arguments)
        assert result.returncode == 0, result.stdout + result.stderr
    environment = {**os.environ, "LD_LIBRARY_PATH": str(PREFIX / "lib")}
    assert b"__vm." not in (build / "spirals").read_bytes()  # its link renamed the intrinsics
    text = subprocess.check_output([build / "spirals"], env=environment, text=True, timeout=300)
    assert int(re.search(r"(\d+) of 600 points", text)[1]) > 590
    assert re.search(r"1 x  float32 \(600, 2\) from spirals", text)
    assert text.endswith("New and still live: 0 B in 0 blocks\n")


def test_the_dpnp_example_shares_both_ways_and_finds_the_solution():
    result = run_command(ROOT / "examples/share_with_dpnp.py")
    assert result.returncode == 0, result.stderr
    assert "imported in 2 arrays" in result.stdout and "exported in 1 array" in result.stdout
    assert float(result.stdout.split()[-1]) < 1e-3


def test_numba_dpex_names_the_build_that_it_needs():
    result = run_command(ROOT / "examples/dpex_kernel.py")
    assert "ImportError" in result.stderr and "PYNEEDLE_DPCPP=2024.2" in result.stderr
