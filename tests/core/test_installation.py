"""The loader, and what the build downloads and installs."""

import contextlib
import importlib
import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support import ROOT, output_of, run_command, run_script

EXTENSION = "_core" + sysconfig.get_config_var("EXT_SUFFIX")


@pytest.mark.workstation
def test_an_empty_environment_finds_the_cpu():
    script = "import pyneedle as ndl; print(ndl.ones(3, device='cpu').sum().item())"
    result = subprocess.run([sys.executable, "-c", script], env={}, cwd=ROOT, capture_output=True)
    assert (result.stdout, result.stderr) == (b"3.0\n", b"")


@pytest.mark.workstation
def test_the_users_drivers_stay_listed():
    script = "import os, pyneedle as n; print(n.device('cpu').id, os.environ['OCL_ICD_FILENAMES'])"
    device, drivers = output_of(script, env={"OCL_ICD_FILENAMES": "/no/such/libvendor.so"}).split()
    assert device == "cpu:0" and drivers.startswith("/no/such/libvendor.so:")
    assert output_of(script, env={"OCL_ICD_FILENAMES": drivers}).split()[1] == drivers


def test_import_loads_no_driver():
    script = "import pyneedle; print('libintelocl' in open('/proc/self/maps').read())"
    assert output_of(script) == "False"


def test_having_no_device_is_explained():
    result = run_script("import pyneedle as n; n.ones(1)", env={"ONEAPI_DEVICE_SELECTOR": "hip:*"})
    assert "found no device" in result.stderr and "ONEAPI_DEVICE_SELECTOR=hip:*" in result.stderr


@pytest.mark.parametrize(
    ("file", "advice"),
    [
        (None, "pip install ."),
        ("CMakeLists.txt", "shadows any installed pyneedle. Run `make build`"),
        (f"pyneedle/{EXTENSION}", "could not be loaded"),
    ],
)
def test_a_missing_or_broken_extension_says_how_to_build(tmp_path, file, advice):
    shutil.copytree(ROOT / "pyneedle", tmp_path / "pyneedle", ignore=shutil.ignore_patterns("*.so"))
    if file:
        (tmp_path / file).write_text("not a library")
    # Without site, so that an editable install cannot stand in for the copy.
    packages = {"PYTHONPATH": sysconfig.get_path("platlib")}
    result = run_command("-S", "-c", "import pyneedle", cwd=tmp_path, env=packages)
    last_line = result.stderr.splitlines()[-1]
    assert (
        last_line.startswith("ImportError") and advice in last_line and str(tmp_path) in last_line
    )


def fake_compiler(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("#!/bin/sh\necho '#define SYCL_LANGUAGE_VERSION 202012'\n")
    path.chmod(0o755)
    return str(path)


@pytest.fixture
def toolchain(tmp_path, monkeypatch):
    """The build's compiler finder, on a machine that has no compiler and an empty cache."""
    monkeypatch.syspath_prepend(ROOT / "tools")
    for name in ("CXX", "PYNEEDLE_NO_DOWNLOAD"):
        monkeypatch.delenv(name, raising=False)
    for name in ("PATH", "ONEAPI_ROOT", "PYNEEDLE_CACHE_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    return importlib.import_module("toolchain")


def test_the_users_compiler_comes_first_if_it_compiles_sycl(toolchain, tmp_path, monkeypatch):
    on_path = fake_compiler(tmp_path / "PATH" / "icpx")
    monkeypatch.setenv("CXX", "/bin/true")
    assert toolchain.find_compiler() == on_path
    monkeypatch.setenv("CXX", fake_compiler(tmp_path / "mine"))
    assert toolchain.find_compiler() == os.environ["CXX"]


def test_downloading_can_be_forbidden(toolchain, monkeypatch):
    monkeypatch.setenv("PYNEEDLE_NO_DOWNLOAD", "1")
    with pytest.raises(toolchain.InstallError, match="PYNEEDLE_NO_DOWNLOAD"):
        toolchain.find_compiler()
    assert not os.path.exists(os.environ["PYNEEDLE_CACHE_DIR"])


def test_an_interrupted_download_is_started_afresh(toolchain, monkeypatch, capsys):
    attempts = []

    def download(packages, prefix):
        attempts.append(prefix.exists())
        fake_compiler(prefix / "bin" / "icpx")
        if len(attempts) == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr("conda_cache.download", download)
    with pytest.raises(KeyboardInterrupt):
        toolchain.find_compiler()
    assert "Intel End User License Agreement" in capsys.readouterr().err
    assert toolchain.find_compiler() == toolchain.find_compiler()
    assert attempts == [False, False]


@pytest.fixture
def python_headers(toolchain, tmp_path, monkeypatch):
    """The build's finder of Python's headers, for a Python that has none."""
    monkeypatch.setattr("sysconfig.get_path", lambda _: str(tmp_path))
    monkeypatch.setattr("conda_cache.download", lambda _, prefix: prefix.mkdir())
    return importlib.import_module("python_headers")


def test_pythons_own_headers_come_before_a_download(python_headers, tmp_path, capsys):
    downloaded = python_headers.find_headers()
    assert downloaded.is_relative_to(os.environ["PYNEEDLE_CACHE_DIR"])
    assert "has no headers" in capsys.readouterr().err
    (tmp_path / "Python.h").touch()
    assert python_headers.find_headers() == tmp_path


@pytest.mark.parametrize(("abi", "forbidden"), [("t", "0"), ("", "1")])
def test_headers_that_cannot_be_downloaded_are_named(python_headers, monkeypatch, abi, forbidden):
    monkeypatch.setattr("sys.abiflags", abi)
    monkeypatch.setenv("PYNEEDLE_NO_DOWNLOAD", forbidden)
    with pytest.raises(python_headers.InstallError, match=r"python3\.\d+-dev"):
        python_headers.find_headers()


def installed_by(target, folder):
    """What `make target` puts in a new environment. This one's metadata says what needs what."""
    make = ["make", "--dry-run", target, f"VENV={folder}"]
    commands = subprocess.check_output(make, cwd=ROOT, text=True)
    extras = re.findall(r'pip install --quiet --editable "\.(\[.+\])" --config', commands)
    assert len(extras) == commands.count("pip install")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    metadata = importlib.import_module("releases").dynamic_metadata
    ours = metadata(project["tool"]["dynamic-metadata"][0], {})["dependencies"]
    for extra, needs in project["project"]["optional-dependencies"].items():
        ours += [f"{need}; extra == '{extra}'" for need in needs]

    pending, seen = [Requirement(f"pyneedle-sycl{each}") for each in extras], set()
    while pending:
        seen.add(package := pending.pop())
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            is_ours = package.name == "pyneedle-sycl"
            needs = ours if is_ours else importlib.metadata.requires(package.name) or []
            for need in set(map(Requirement, needs)) - seen:
                wanted = ({"extra": extra} for extra in ("", *package.extras))
                if not need.marker or any(map(need.marker.evaluate, wanted)):
                    pending.append(need)
    return {canonicalize_name(package.name) for package in seen}


@pytest.mark.workstation
@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("build", set()),
        ("demo", set()),
        ("format", {"ruff"}),
        ("bench", {"torch", "playwright", "mpich", "mpi4py"}),
        ("test", {"torch", "playwright", "mpich", "mpi4py", "dpnp", "pytest"}),
        ("lint", {"torch", "playwright", "mpich", "mpi4py", "dpnp", "pytest", "ruff", "mypy"}),
    ],
)
def test_a_make_target_installs_only_what_it_needs(target, expected, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    installed = installed_by(target, tmp_path)
    assert {"cmake", "nanobind", "intel-sycl-rt", "numpy"} <= installed
    optional = {"torch", "playwright", "mpich", "mpi4py", "dpnp", "pytest", "ruff", "mypy"}
    assert installed & optional == expected
    assert "mkl" not in installed or "dpnp" in expected
