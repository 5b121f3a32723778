"""Each cause of a missing device, on a machine made of files, and through the command."""

import json

import pytest
from support import run_command

import pyneedle as ndl
from pyneedle import _loader, drivers


@pytest.fixture
def notes(tmp_path, monkeypatch):
    """The diagnosis of a machine that has these files, and on which SYCL found these kinds."""
    for name in ("OCL_ICD_FILENAMES", "OCL_ICD_VENDORS", "ONEAPI_DEVICE_SELECTOR"):
        monkeypatch.delenv(name, raising=False)

    def diagnose(files=(), kinds=("cpu",)):
        for name, text in dict(files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return drivers.diagnose(kinds, tmp_path)

    ndl.devices()  # while the environment still names the driver
    return diagnose


def devices_command(**env):
    result = run_command("-m", "pyneedle", "devices", "--json", env=env)
    assert "Traceback" not in result.stderr
    return result, json.loads(result.stdout.splitlines()[-1])


def test_a_sound_machine_gets_no_note(notes):
    assert notes({"etc/OpenCL/vendors/good.icd": "libc.so.6\n"}) == []


def test_no_driver(notes, monkeypatch):
    assert "No driver offers a device" in notes(kinds=())[0]
    monkeypatch.setattr(_loader, "find_runtime_library", lambda name: None)
    (note,) = notes(kinds=())
    assert "pip install 'intel-opencl-rt==2025.3.*'" in note


@pytest.mark.parametrize(
    ("text", "cause"),
    [("/no/such/libvendor.so\n", "No such file"), (__file__, "invalid ELF"), ("", "is empty")],
)
def test_an_icd_file_that_names_no_usable_library(notes, text, cause):
    (note,) = notes({"etc/OpenCL/vendors/vendor.icd": text})
    assert "vendor.icd" in note and text.strip() in note and cause in note


def test_another_vendors_folder_hides_the_systems(notes, monkeypatch, tmp_path):
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path / "elsewhere"))
    assert notes() == []
    (note,) = notes({"etc/OpenCL/vendors/good.icd": "libc.so.6"})
    assert note.startswith("OCL_ICD_VENDORS=") and "hides the drivers" in note


def test_a_package_of_another_release(notes, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    metadata = "Name: intel-opencl-rt\nVersion: 2026.0.0\n"
    (note,) = notes({"intel_opencl_rt-2026.0.0.dist-info/METADATA": metadata})
    assert "intel-opencl-rt is 2026.0.0" in note and "intel-opencl-rt==2025.3.*" in note


def test_parts_of_two_runtimes(notes):
    def mapping(*paths):
        return {"proc/self/maps": "".join(f"0-1 r-xp 0 0:1 2    {path}\n" for path in paths)}

    assert notes(mapping("/an env/lib/libsycl.so.8", "", "/an env/lib/libur_loader.so.0")) == []
    (note,) = notes(mapping("/an env/lib/libsycl.so.8", "/oneapi/lib/libur_loader.so.0"))
    assert "/an env/lib/libsycl.so.8, /oneapi/lib/libur_loader.so.0" in note


def test_an_nvidia_driver(notes):
    (note,) = notes({"proc/driver/nvidia/version": "NVRM version: 570"})
    assert "this build has no NVIDIA code" in note


def test_asking_for_a_missing_gpu_gives_the_causes(monkeypatch):
    monkeypatch.setattr(drivers, "diagnose", lambda kinds: ["a cause"])
    with pytest.raises(ValueError, match=r'no device "gpu:9".*\n  a cause'):
        ndl.ones(1, device="gpu:9")


@pytest.mark.parametrize("selector", ["hip:*", "nonsense"])
def test_the_command_blames_a_selector(selector):
    result, report = devices_command(ONEAPI_DEVICE_SELECTOR=selector, PYNEEDLE_DEVICE=None)
    assert result.returncode == 1 and report["devices"] == []
    assert f"ONEAPI_DEVICE_SELECTOR={selector} hides" in report["notes"][0]


def test_the_command_lists_what_there_is_beside_what_is_wrong(tmp_path):
    (tmp_path / "gone.icd").write_text(str(tmp_path / "libgone.so"))
    result, report = devices_command(OCL_ICD_VENDORS=tmp_path, PYNEEDLE_DEVICE="gpu:9")
    assert result.returncode == 1 and result.stdout.startswith(report["devices"][0]["id"])
    assert "PYNEEDLE_DEVICE is set" in result.stderr and "gone.icd" in result.stderr
