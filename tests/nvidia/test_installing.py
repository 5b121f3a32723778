"""The build finds the card, and what it installs or packs holds the adapter."""

import importlib
import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from nvidia_support import ADAPTER, MOCK_FOLDER
from support import BUILD, ROOT, cmake, run_command
from symbol_versions import assert_loads_on_the_oldest_system

DETECT = ROOT / "tools/nvidia_card.py"


@pytest.mark.parametrize(
    ("variables", "architecture"),
    [
        ({"MOCK_CUDA_DEVICES": "9.0"}, "sm_90"),
        ({"MOCK_CUDA_DEVICES": "9.0,7.5", "CUDA_VISIBLE_DEVICES": 0}, "sm_75"),
        ({"MOCK_CUDA_DEVICES": "3.5,8.9"}, "sm_89"),
        ({"MOCK_CUDA_DEVICES": "8.7"}, "sm_86"),
        ({"MOCK_CUDA_DEVICES": "15.0"}, "sm_120"),
        ({"MOCK_CUDA_FAIL": "cuInit:100"}, "sm_80"),
        ({"LD_LIBRARY_PATH": None}, ""),
    ],
)
def test_the_architecture_suits_the_cards(variables, architecture):
    result = run_command(DETECT, env=variables)
    assert (result.returncode, result.stdout.strip()) == (0, architecture)
    assert ("PYNEEDLE_NVIDIA=0" in result.stderr) == bool(architecture)


def test_without_a_toolkit_the_build_goes_on_and_says_so(tmp_path):
    script = """if True:
        import cuda_toolkit, nvidia_card
        cuda_toolkit.users_toolkit = lambda: None
        nvidia_card.main()
    """
    variables = {"PYNEEDLE_NO_DOWNLOAD": 1, "PYNEEDLE_CACHE_DIR": tmp_path}
    result = run_command("-c", script, cwd=DETECT.parent, env=variables)
    assert (result.returncode, result.stdout) == (0, "")
    assert "building without NVIDIA code" in result.stderr


def test_cmake_asks_the_driver_unless_it_is_told(tmp_path, monkeypatch):
    def configure(*options):
        options = "-GNinja", f"-DPython_EXECUTABLE={sys.executable}", *options
        result = cmake("-S", ROOT, "-B", tmp_path, *options)
        assert result.returncode == 0, result.stderr
        rules = (tmp_path / "build.ninja").read_text()
        assert (ADAPTER in rules) == ("--cuda-gpu-arch" in rules)
        return set(re.findall(r"--cuda-gpu-arch=(\w+)", rules))

    monkeypatch.delenv("PYNEEDLE_NVIDIA", raising=False)
    monkeypatch.setenv("MOCK_CUDA_DEVICES", "8.9")
    assert configure() == {"sm_89"}
    assert configure("-DPYNEEDLE_NVIDIA=0") == set()
    assert configure("-DPYNEEDLE_NVIDIA=1") == {"sm_80"}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    from_pip = project["tool"]["scikit-build"]["cmake"]["define"]["PYNEEDLE_NVIDIA"]["default"]
    assert configure(f"-DPYNEEDLE_NVIDIA={from_pip}") == {"sm_89"}


def test_the_package_holds_an_adapter_that_needs_only_the_system(tmp_path):
    assert cmake("--install", BUILD, "--prefix", tmp_path).returncode == 0
    script = "import ctypes, sys; ctypes.CDLL(sys.argv[1]); print(open('/proc/self/maps').read())"
    adapter = tmp_path / "pyneedle" / ADAPTER
    maps = run_command("-c", script, adapter, env={"LD_LIBRARY_PATH": None}).stdout
    assert str(adapter) in maps and not re.search(r"libcuda|libsycl|libsvml|libumf", maps)
    assert_loads_on_the_oldest_system(adapter)


def test_the_offline_archive_needs_no_other_adapter(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    pack = importlib.import_module("pack")
    for library in (*BUILD.glob("_core.*.so"), BUILD / ADAPTER):
        (tmp_path / library.name).symlink_to(library)
    monkeypatch.setattr(pack, "build_extension", lambda *_: next(tmp_path.glob("_core.*.so")))
    monkeypatch.setattr(sys, "argv", ["pack", "--python=3.11", f"--output={tmp_path}/a.tar.gz"])
    pack.main()
    subprocess.run(["tar", "xf", "a.tar.gz"], cwd=tmp_path, check=True)
    # Another prefix, or the loader would find this environment's runtime before the archive's.
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    env = {"LD_LIBRARY_PATH": str(MOCK_FOLDER), "PYTHONPATH": str(Path(pytest.__file__).parents[1])}
    command = [tmp_path / "venv/bin/python", tmp_path / "pyneedle-offline/run"]
    arguments = ["check", "--device=gpu", "--family=softmax", "--json"]
    output = subprocess.check_output([*command, *arguments], env=env, text=True)
    report = json.loads(output.splitlines()[-2])
    assert report["passed"] and [each["id"] for each in report["devices"]] == ["gpu:0"]


@pytest.mark.full
def test_pip_install_then_check_with_no_variable_set(tmp_path):
    checkout, venv = tmp_path / "checkout", tmp_path / "venv"
    subprocess.run(["git", "clone", "--quiet", ROOT, checkout], check=True)
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    env = {name: value for name, value in os.environ.items() if name != "PYNEEDLE_NVIDIA"}
    subprocess.run([venv / "bin/pip", "install", "--quiet", "."], cwd=checkout, env=env, check=True)
    command, env = [venv / "bin/pyneedle", "check", "--json"], {"LD_LIBRARY_PATH": str(MOCK_FOLDER)}
    report = json.loads(subprocess.check_output(command, cwd=tmp_path, env=env).splitlines()[-1])
    assert report["passed"] and [each["id"] for each in report["devices"]] == ["gpu:0", "cpu:0"]
    built = [
        venv / "bin/python",
        "-c",
        "from pyneedle import _core; print(_core.nvidia_architecture())",
    ]
    assert subprocess.check_output(built, cwd=tmp_path, text=True) == "sm_90\n"
