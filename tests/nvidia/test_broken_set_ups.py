"""Whatever is wrong with the GPU's set-up, the CPU works, and `pyneedle devices` says what."""

import json
import shutil
import subprocess

import pytest
from nvidia_support import ADAPTER, MOCK_FOLDER, with_tests_on_path
from support import host_compiler, output_of, run_command, run_script

from pyneedle.runtime import cuda_adapter
from pyneedle.runtime.folders import find_runtime_library

WORK = "import pyneedle as ndl; x = ndl.ones(3, 3); print((x @ x).sum().item(), x.device.id)"


@pytest.fixture
def library(tmp_path):
    """Compiles a library into a folder, and returns an environment that finds it first."""

    def compile_library(name, source):
        command = [host_compiler(), "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / name]
        subprocess.run(command, input=source, text=True, check=True)
        return {"LD_LIBRARY_PATH": f"{tmp_path}:{MOCK_FOLDER}", "PYNEEDLE_CACHE_DIR": tmp_path}

    return compile_library


def list_devices(**variables):
    """What `pyneedle devices --json` reports."""
    result = run_command("-m", "pyneedle", "devices", "--json", env=variables)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])


def only_note(**variables):
    """The one note on a machine whose only device is the CPU, which must work."""
    result = run_script(WORK, env=variables)
    assert result.stdout == "27.0 cpu:0\n", result.stderr
    is_meant = variables.get("CUDA_VISIBLE_DEVICES") == ""
    assert ("NVIDIA's set-up is broken" in result.stderr) != is_meant
    report = list_devices(**variables)
    assert [device["id"] for device in report["devices"]] == ["cpu:0"]
    (note,) = report["notes"]
    return note


def test_a_sound_set_up_makes_the_gpu_the_default_and_prints_nothing():
    result = run_script(WORK)
    assert (result.stdout, result.stderr) == ("27.0 gpu:0\n", "")
    report = list_devices()
    assert report["notes"] == [] and report["devices"][0]["platform"] == "pyneedle's CUDA adapter"


def test_without_a_driver_there_is_no_gpu_and_no_complaint():
    result = run_script(WORK, env={"LD_LIBRARY_PATH": None})
    assert (result.stdout, result.stderr) == ("27.0 cpu:0\n", "")
    assert list_devices(LD_LIBRARY_PATH=None)["notes"] == []


def test_import_does_not_open_the_driver():
    maps = output_of("import pyneedle; print(open('/proc/self/maps').read())")
    assert ADAPTER in maps and "libcuda.so" not in maps


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"MOCK_CUDA_FAIL": "cuInit:803"}, "cuInit failed with CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"),
        ({"MOCK_CUDA_FAIL": "cuInit:803", "CUDA_VISIBLE_DEVICES": 0}, "reinstall NVIDIA's driver"),
        ({"MOCK_CUDA_FAIL": "cuDeviceGetAttribute:999:5"}, "card 0 does not answer"),
        ({"MOCK_CUDA_VERSION": 11080}, "the driver is for CUDA 11.8, and CUDA 12 is the least"),
        ({"CUDA_VISIBLE_DEVICES": ""}, "CUDA_VISIBLE_DEVICES= may hide the GPU"),
    ],
)
def test_a_driver_that_offers_no_card(variables, cause):
    assert cause in only_note(**variables)


def test_a_card_that_does_not_answer_leaves_the_others():
    report = list_devices(MOCK_CUDA_DEVICES="9.0,8.6", MOCK_CUDA_FAIL="cuDeviceGetName:999:1")
    assert report["default"] == "gpu:0" and "card 1 does not answer" in report["notes"][0]


def test_an_empty_file_in_place_of_the_driver(tmp_path):
    (tmp_path / "libcuda.so.1").touch()
    assert "libcuda.so.1: file too short" in only_note(LD_LIBRARY_PATH=tmp_path)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("int cuInit() { return 0; }", "libcuda.so.1 has no function cuDriverGetVersion"),
        ("__attribute__((constructor)) void f() { __builtin_trap(); }", "dies of signal 4"),
        ("void _exit(int); __attribute__((constructor)) void f() { _exit(0); }", "with status 0"),
    ],
)
def test_a_damaged_driver(library, source, cause):
    assert cause in only_note(**library("libcuda.so.1", source))


def test_a_damaged_driver_is_not_reached_through_opencl_either(library, tmp_path):
    source = "__attribute__((constructor)) void f() { __builtin_trap(); }"
    (tmp_path / "nvidia.icd").write_text("libnvidia-opencl.so.1\n")
    variables = library("libcuda.so.1", source) | library("libnvidia-opencl.so.1", source)
    assert "dies of signal 4" in only_note(**variables, OCL_ICD_VENDORS=tmp_path)


def test_a_driver_that_hangs(library):
    source = "int pause(); __attribute__((constructor)) void f() { pause(); }"
    script = (
        f"import pyneedle.runtime.nvidia_guard as c; c._TRIAL_SECONDS = 3; {WORK}; print(c.crash())"
    )
    output = output_of(script, env=library("libcuda.so.1", source))
    assert output.splitlines() == ["27.0 cpu:0", "hangs for more than 3 s"]


def test_a_set_up_is_tried_once_and_again_when_the_driver_changes(library, tmp_path):
    variables = library("libcuda.so.1", "int cuInit() { return 0; }")
    script = """
        import sys
        sys.addaudithook(lambda event, _: event == "subprocess.Popen" and print("a trial"))
        import pyneedle
        pyneedle.devices()
    """
    assert [output_of(script, env=variables) for _ in range(2)] == ["a trial", ""]
    library("libcuda.so.1", "__attribute__((constructor)) void f() { __builtin_trap(); }")
    assert output_of(script, env=variables) == "a trial"


@pytest.mark.parametrize(
    ("variable", "value", "owner"),
    [
        ("LD_LIBRARY_PATH", f"{{}}/lib:{MOCK_FOLDER}", "the user's"),
        ("UR_ADAPTERS_SEARCH_PATH", "{}/lib", "the user's"),
        ("PYTHONUSERBASE", "{}", "pyneedle's"),  # SYCL does not look there
    ],
)
def test_the_users_adapter_takes_precedence(tmp_path, variable, value, owner):
    theirs = cuda_adapter.OURS.read_bytes().replace(b"pyneedle's CUDA", b"the user's CUDA")
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / ADAPTER).write_bytes(theirs)
    report = list_devices(**{variable: value.format(tmp_path)})
    assert [each["platform"] for each in report["devices"][:-1]] == [f"{owner} CUDA adapter"]


def test_a_users_adapter_that_crashes(library, tmp_path):
    variables = library(ADAPTER, "int urGetAdapterProcAddrTable() { return 0; }")
    note = only_note(**variables)
    assert "dies of signal 11" in note and f"remove {tmp_path / ADAPTER}" in note
    script = "import os, pyneedle; pyneedle.devices(); print(os.environ['ONEAPI_DEVICE_SELECTOR'])"
    assert output_of(script, env={**variables, "ONEAPI_DEVICE_SELECTOR": "*:*"}) == "*:*"


def test_a_runtime_of_another_release_is_refused(tmp_path):
    loader = find_runtime_library("libur_loader.so.0")
    (tmp_path / loader.name).write_bytes(
        loader.read_bytes().replace(b"Compiler 2025.3.", b"Compiler 2026.0.")
    )
    variables = {"LD_LIBRARY_PATH": f"{tmp_path}:{loader.parent}:{MOCK_FOLDER}"}
    message = "is for Intel's SYCL runtime 2025.3, and offers no GPU to this one, which is 2026.0"
    result = run_script(WORK, env=variables)
    assert result.stdout == "27.0 cpu:0\n" and message in result.stderr
    assert message in list_devices(**variables)["notes"][-1]


def test_a_loader_with_another_table_is_refused(tmp_path):
    """This one claims the release, and lacks the slot that Intel's has."""
    source = """
        asm(".ident \\"Intel(R) oneAPI DPC++/C++ Compiler 2025.3.0\\"");
        int atoi(const char*);
        int urGetAdapterProcAddrTable(int, void**), urGetUSMProcAddrTable(int, void**);
        void* table[512];
        int main(int count, char** arguments) {
          return urGetAdapterProcAddrTable(12, table) ||
                 urGetUSMProcAddrTable(12, table + atoi(arguments[1]));
        }
    """
    shutil.copy(cuda_adapter.OURS, tmp_path)
    link = "-xnone", tmp_path / ADAPTER, "-Wl,--allow-shlib-undefined"
    command = [host_compiler(), "-w", "-xc", "-", *link, "-o", tmp_path / "loader"]
    subprocess.run(command, input=source, text=True, check=True)
    listed = find_runtime_library("../include/ur_api_funcs.def").read_text()
    place = listed[: listed.index("_UR_API(urUSMHostAlloc)")].count("\n_UR_API(")

    def load(usm):
        command, env = [tmp_path / "loader", str(usm)], {"LD_LIBRARY_PATH": str(tmp_path)}
        return subprocess.run(command, env=env, capture_output=True, text=True)

    assert load(place + 1).returncode == 0
    assert load(place).returncode == 1 and "laid out in another way" in load(place).stderr


def test_sycl_that_started_before_the_import():
    script = f"""
        import os
        os.environ["OCL_ICD_FILENAMES"] = {str(find_runtime_library("libintelocl.so"))!r}
        import dpctl
        dpctl.get_devices()
        import pyneedle
        pyneedle.device("gpu")
    """
    assert "Import pyneedle before the first use of dpctl" in run_script(script).stderr


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"MOCK_CUDA_EXECUTE": 0}, "element 0 of a small known product is 0, not"),
        ({"MOCK_CUDA_FAIL": "cuDevicePrimaryCtxRetain:46"}, "CUDA_ERROR_DEVICE_UNAVAILABLE"),
        ({"MOCK_CUDA_FAIL": "cuModuleLoadDataEx:222"}, "CUDA_ERROR_UNSUPPORTED_PTX_VERSION"),
        ({"MOCK_CUDA_VERSION": 12040}, "build for this card with PYNEEDLE_NVIDIA=sm_90"),
        ({"MOCK_CUDA_FAIL": "cuLaunchKernel:701"}, "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES"),
        ({"MOCK_CUDA_FAIL": "cuStreamSynchronize:700"}, "CUDA_ERROR_ILLEGAL_ADDRESS"),
        ({"MOCK_CUDA_FAIL": "cuMemAlloc:2"}, "refused its first USM allocation"),
    ],
)
def test_a_card_that_fails_at_first_use_gets_no_work(variables, cause):
    by_default = run_script(WORK, env=variables)
    assert by_default.stdout == "27.0 cpu:0\n"
    assert "using cpu:0, since" in by_default.stderr and cause in by_default.stderr
    by_name = run_script(WORK, env={**variables, "PYNEEDLE_DEVICE": "gpu"})
    assert by_name.returncode == 1 and "DeviceError" in by_name.stderr and cause in by_name.stderr
    report = list_devices(**variables)
    assert report["default"] == "cpu:0" and cause in report["devices"][0]["unusable"]


def test_a_fault_in_the_known_product_leaves_the_cpu():
    script = f"""
        import pyneedle, nvidia_support
        pyneedle.devices()
        nvidia_support.Mock().fault_in_next_kernel(700)
        {WORK}
    """
    result = run_script(script, env=with_tests_on_path())
    assert (result.returncode, result.stdout) == (0, "27.0 cpu:0\n")
    assert "using cpu:0, since" in result.stderr and "ILLEGAL_ADDRESS" in result.stderr


def test_a_rank_whose_card_fails_takes_no_other_device():
    result = run_script(WORK, env={"MOCK_CUDA_EXECUTE": 0, "PMI_SIZE": 2, "MPI_LOCALRANKID": 0})
    assert result.stdout == "" and "small known product" in result.stderr


def test_the_known_product_comes_before_any_other_kernel_and_only_once(tmp_path):
    output_of(WORK, env={"MOCK_CUDA_LOG": tmp_path / "log"})
    first, *others = (tmp_path / "log").read_text().splitlines()
    assert "queue_product" in first and others and "queue_product" not in "".join(others)


def test_a_card_older_than_the_builds_code():
    report = list_devices(MOCK_CUDA_DEVICES="7.5")
    assert report["default"] == "cpu:0"
    assert "PYNEEDLE_NVIDIA=sm_75" in report["devices"][0]["unusable"]
    checked = run_command(
        "-m", "pyneedle", "check", "--device=gpu", env={"MOCK_CUDA_DEVICES": "7.5"}
    )
    assert checked.returncode == 1
