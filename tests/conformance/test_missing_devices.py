"""Each cause of a missing device, on a machine made of files, and through the command."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import run_command

import pyneedle as ndl
from pyneedle import _core, backend
from pyneedle.runtime import cuda_adapter, drivers, nvidia_notes

NVIDIA_DRIVER = {"proc/driver/nvidia/version": "NVRM version: 570"}
ADAPTER = Path("/mine/libur_adapter_cuda.so.0")
CPU = SimpleNamespace(kind="cpu", backend="opencl", missing_code="")
GPU = SimpleNamespace(kind="gpu", backend="cuda", missing_code="", start=lambda: None)


@pytest.fixture
def notes(tmp_path, monkeypatch):
    """The diagnosis of a machine that has these files, and on which SYCL found these."""
    ndl.devices()  # while the environment still names the driver
    for name in ("OCL_ICD_FILENAMES", "OCL_ICD_VENDORS", "ONEAPI_DEVICE_SELECTOR"):
        monkeypatch.delenv(name, raising=False)

    def diagnose(files=(), found=(CPU,)):
        for name, text in dict(files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return drivers.diagnose(found, tmp_path)

    return diagnose


def devices_command(**env):
    result = run_command("-m", "pyneedle", "devices", "--json", env=env)
    assert "Traceback" not in result.stderr
    return result, json.loads(result.stdout.splitlines()[-1])


def test_a_sound_machine_gets_no_note(notes):
    assert notes({"etc/OpenCL/vendors/good.icd": "libc.so.6\n"}) == []


def test_intels_driver_under_a_path_with_a_space(notes):
    found = notes({"etc/OpenCL/vendors/intel.icd": "/my venv/lib/libintelocl.so"})
    assert "has a space" in found[0] and "PYNEEDLE_CACHE_DIR" in found[0]


@pytest.mark.workstation
def test_no_driver(notes, monkeypatch):
    assert "No driver offers a device" in notes(found=())[0]
    monkeypatch.setattr(drivers, "find_runtime_library", lambda name: None)
    (note,) = notes(found=())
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


@pytest.fixture
def notes_on_users_adapter(notes, monkeypatch):
    """The same with NVIDIA's driver and a build with its code. These libraries fail to load.

    tests/nvidia has the causes that our own adapter reports.
    """
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(_core, "nvidia_architecture", lambda: "sm_80")
    monkeypatch.setattr(cuda_adapter, "users_own", lambda: ADAPTER)

    def diagnose(errors=(), found=(CPU,)):
        monkeypatch.setattr(nvidia_notes, "load_error", dict(errors).get)
        return notes(NVIDIA_DRIVER, found)

    return diagnose


def test_an_nvidia_card_without_its_driver(notes):
    def card(vendor, kind):
        folder = "sys/bus/pci/devices/0000:01:00.0"
        return {f"{folder}/vendor": f"{vendor}\n", f"{folder}/class": f"{kind}\n"}

    assert notes(card("0x1002", "0x030000")) == notes(card("0x10de", "0x040300")) == []
    (note,) = notes(card("0x10de", "0x030200"))
    assert "its driver is not loaded" in note


@pytest.mark.parametrize(
    ("errors", "cause"),
    [
        ({"libcuda.so.1": "gone", str(ADAPTER): "gone too"}, "driver library does not load (gone)"),
        ({str(ADAPTER): "no libumf.so.99"}, f"does not load (no libumf.so.99). Remove {ADAPTER}"),
        ({"libcuda.so": "gone"}, "Make that symbolic link"),
        ({}, "both load, but offer no GPU"),
    ],
)
def test_what_stands_between_nvidias_driver_and_sycl(notes_on_users_adapter, errors, cause):
    (note,) = notes_on_users_adapter(errors)
    assert cause in note


def test_a_setting_hides_nvidia_gpus(notes_on_users_adapter, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    (note,) = notes_on_users_adapter()
    assert "CUDA_VISIBLE_DEVICES= may hide" in note


@pytest.mark.parametrize("driver", ["dev/nvidiactl", "usr/lib/wsl/lib/libcuda.so.1"])
def test_a_build_without_nvidia_code(notes, monkeypatch, driver):
    monkeypatch.setattr(_core, "nvidia_architecture", lambda: "")
    (note,) = notes({driver: ""})
    assert "no NVIDIA code" in note and "pip install ." in note


@pytest.mark.parametrize(
    ("driver", "version", "built_for", "reason"),
    [
        ("opencl", "OpenCL 3.0", "", ""),
        ("level_zero", "1.3", "sm_80", ""),
        ("cuda", "8.0", "sm_80", ""),
        ("cuda", "12.0", "sm_90", ""),
        ("cuda", "9.0", "", "no NVIDIA code. Build it again with PYNEEDLE_NVIDIA=sm_90."),
        ("cuda", "8.9", "sm_100", "sm_100 and newer. Build it again with PYNEEDLE_NVIDIA=sm_89."),
        ("hip", "gfx90a", "sm_80", "no code for the hip back end."),
    ],
)
def test_which_devices_a_build_has_code_for(driver, version, built_for, reason):
    text = _core.missing_code(driver, version, built_for)
    assert text.endswith(reason) and bool(text) == bool(reason)


def test_a_gpu_without_code_is_not_the_default(monkeypatch):
    def default_of(*found):
        monkeypatch.setattr(backend, "devices", lambda: list(found))
        return backend.default_device.__wrapped__()

    monkeypatch.delenv("PYNEEDLE_DEVICE", raising=False)
    unusable = SimpleNamespace(kind="gpu", backend="cuda", missing_code="a reason")
    assert default_of(unusable, CPU) is CPU and default_of(CPU, unusable, GPU) is GPU


def test_asking_for_a_missing_gpu_gives_the_causes(monkeypatch):
    monkeypatch.setattr(drivers, "diagnose", lambda found: ["a cause"])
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
