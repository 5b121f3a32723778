"""The loader and the compiler download."""

import importlib
import os
import shutil
import subprocess
import sys
import sysconfig

import pytest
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
