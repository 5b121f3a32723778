"""The wheel and the sdist, in a clean environment away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import zipfile
from pathlib import Path

import pytest
from support import BUILD, ROOT
from symbol_versions import assert_loads_on_the_oldest_system

from pyneedle.runtime.folders import cache_root

pytestmark = pytest.mark.workstation

# A package that is linked with fast math folds NaN away, and flushes the host's subnormals too.
EXACT_ARITHMETIC = """
import sys, pyneedle as ndl
zero, small = ndl.zeros(1), ndl.init.constant(1, c=1e-38)
print((zero / zero).item(), (small / 8).item() > 0, sys.float_info.min / 2 > 0)
"""

# The names of the fixtures' class, of a kernel of theirs, and of a binding.
FIXTURES = (b"FakeDevice", b"write_byte", b"multiply_add", b"refuse_allocations_after")


def build(kind, folder, *settings):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    command = [sys.executable, "-m", "build", f"--{kind}", "--no-isolation", "--outdir", folder]
    environment = {**os.environ, "PATH": path, "PYNEEDLE_NVIDIA": "0"}
    environment.pop("PYNEEDLE_FIXTURES", None)
    subprocess.run([*command, *settings, ROOT], env=environment, check=True, timeout=3000)
    (package,) = folder.iterdir()
    return package


def install_and_train(package, folder, cwd=None, **variables):
    venv = folder / "an environment"
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    install = [venv / "bin/python", "-m", "pip", "install", "--quiet", "--no-compile", package]
    subprocess.run(install, cwd=cwd, env={**os.environ, **variables}, check=True)
    shutil.rmtree(folder / "cache", ignore_errors=True)
    if cwd:
        shutil.rmtree(cwd)

    def run(*arguments):
        command = [venv / "bin/pyneedle", *arguments, "--json"]
        output = subprocess.check_output(command, cwd=folder, env={})
        return json.loads(output.splitlines()[-1])

    trained = run("train", "--epochs", "2")
    assert trained["test_accuracy"] > 0.8 and trained["leaked_bytes"] == 0
    assert run("check", "--family=softmax")["passed"]
    script = [venv / "bin/python", "-c", EXACT_ARITHMETIC]
    assert subprocess.check_output(script, cwd=folder, env={}) == b"nan True True\n"
    for twin in cache_root().glob("drivers/*"):  # a path with a space makes one
        if (twin / "libsycl.so.8").resolve().is_relative_to(venv):
            shutil.rmtree(twin)
    shutil.rmtree(venv)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    # From a copy of the objects that are built already, so that little but the link is repeated.
    folder = tmp_path_factory.mktemp("wheel")
    objects = shutil.copytree(BUILD, folder / "objects")
    (objects / "CMakeCache.txt").unlink()
    return build("wheel", folder / "dist", f"-Cbuild-dir={objects}")


def test_the_wheel_holds_no_fixtures(wheel):
    extension = BUILD / f"_core{sysconfig.get_config_var('EXT_SUFFIX')}"
    assert all(name in extension.read_bytes() for name in FIXTURES)
    for member in (extension.name, "_core.pyi"):
        shipped = zipfile.Path(wheel, f"pyneedle/{member}").read_bytes()
        assert not [name for name in FIXTURES if name in shipped], member


def test_the_wheels_libraries_need_nothing_that_the_oldest_system_lacks(wheel, tmp_path):
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if ".so" in name]
        assert_loads_on_the_oldest_system(*(archive.extract(name, tmp_path) for name in names))


def test_the_wheel_works_with_no_compiler_and_an_empty_environment(wheel, tmp_path):
    names = [Path(name).name for name in zipfile.ZipFile(wheel).namelist()]
    assert {"py.typed", "_core.pyi", "LICENSE"} <= set(names)
    assert [name.split(".")[0] for name in names if ".so" in name or name.endswith(".a")] == [
        "_core"
    ]
    install_and_train(wheel, tmp_path, PYNEEDLE_NO_DOWNLOAD="1")


def test_the_sdist_holds_the_sources_and_no_binary(tmp_path):
    with tarfile.open(build("sdist", tmp_path)) as sdist:
        names = {name.partition("/")[2] for name in sdist.getnames()}
    assert {"LICENSE", "CMakeLists.txt", "tools/releases.py", "sycl_src/pyneedle.hpp"} <= names
    assert not [name for name in names if name.endswith((".so", ".o", ".tar.gz", ".whl"))]


@pytest.mark.full
@pytest.mark.parametrize("source", ["folder", "sdist", "git"])
def test_pip_builds_and_installs_it(tmp_path, source):
    if source == "folder":
        checkout = tmp_path / "a checkout"
        subprocess.run(["git", "clone", "--quiet", ROOT, checkout], check=True)
        install_and_train(".", tmp_path, cwd=checkout)
    else:
        package = build("sdist", tmp_path / "dist") if source == "sdist" else f"git+{ROOT.as_uri()}"
        install_and_train(package, tmp_path, PYNEEDLE_CACHE_DIR=str(tmp_path / "cache"))
