"""Other SYCL runtimes, queues and contexts in the process, and devices with small work-groups."""

import subprocess
import warnings
from pathlib import Path

import numpy as np
import pytest
from support import host_compiler, output_of, run_command, run_script, sycl_compiler

import pyneedle as ndl
from pyneedle._core import testing
from pyneedle.runtime import processor

with warnings.catch_warnings():
    warnings.simplefilter("ignore", DeprecationWarning)  # dpctl.tensor is moving to dpnp
    import dpctl
    import dpnp

EXCHANGE = """
    import {order}
    print(pyneedle.from_dlpack(dpnp.from_dlpack(pyneedle.ones(3))).sum().item())
    print(len({{line.split()[-1] for line in open("/proc/self/maps") if "libsycl.so" in line}}))
"""


@pytest.mark.workstation
@pytest.mark.parametrize("order", ["dpnp, pyneedle", "pyneedle, dpnp"])
def test_the_compilers_libraries_on_the_library_path_leave_one_runtime(order):
    env = {"LD_LIBRARY_PATH": Path(sycl_compiler()).parent.parent / "lib"}
    assert output_of(EXCHANGE.format(order=order), env=env).split() == ["3.0", "1"]


@pytest.mark.workstation
def test_a_loader_of_another_release_on_the_library_path_is_passed_over_or_named(tmp_path):
    loader = tmp_path / "libur_loader.so.0"
    flags = "-shared", "-fPIC", "-xc", "-", f"-Wl,-soname,{loader.name}", "-o", loader
    subprocess.run(
        [host_compiler(), *flags], input="int urOfAnotherRelease;", text=True, check=True
    )
    script = "import pyneedle; print(pyneedle.ones(3).sum().item())"
    result = run_script(script, env={"LD_LIBRARY_PATH": tmp_path})
    if result.returncode == 0:
        assert result.stdout == "3.0\n"
    else:
        error = result.stderr[result.stderr.rindex("ImportError") :]
        assert all(part in error for part in (str(loader), "LD_LIBRARY_PATH", "2025.3"))


@pytest.mark.default_allocator
def test_a_queue_only_names_its_device_so_short_lived_ones_strand_no_memory(no_gc):
    device = ndl.device()
    ndl.ones(2**18)
    before = ndl.memory.stats()
    for _ in range(300):
        queue = dpctl.SyclQueue(device.sycl_device)
        tensor = ndl.ones(2**18, device=queue)
        assert tensor.device is device
        tensor.__dlpack__(stream=queue)
        del queue, tensor
    after = ndl.memory.stats()
    assert (after.live_bytes, after.driver_allocs) == (before.live_bytes, before.driver_allocs)


def test_a_device_cannot_be_given_a_second_queue():
    with pytest.raises(TypeError):
        type(ndl.device())()
    theirs = dpctl.SyclQueue(ndl.device().sycl_device)
    assert ndl.device(theirs).sycl_queue == ndl.device().sycl_queue != theirs


@pytest.mark.default_allocator
def test_work_through_two_handles_of_the_queue_runs_in_order():
    x, (first, second) = ndl.zeros(1), (ndl.device().sycl_queue for _ in range(2))
    memory = dpctl.memory.as_usm_memory(x)
    staging = dpctl.memory.MemoryUSMHost(4, queue=first)
    testing.close_gate(x.device, 30)
    x += 1
    first.memcpy_async(staging, memory, 4)
    x += 1
    second.memcpy_async(memory, staging, 4)
    x *= 7
    assert testing.gate_is_closed()
    testing.open_gate()
    assert x.item() == 7


def test_a_private_contexts_memory_is_refused_or_copied_through_dlpack_too():
    sycl_device = ndl.device().sycl_device
    private = dpctl.SyclQueue(dpctl.SyclContext([sycl_device]), sycl_device)
    theirs = dpnp.asarray(np.ones(3, "float32"), sycl_queue=private)
    with pytest.raises(BufferError, match="context"):
        ndl.from_dlpack(theirs)
    assert ndl.from_dlpack(theirs, copy=True).tolist() == [1, 1, 1]


@pytest.mark.parametrize("size", [1, 8, 64])
def test_sums_are_exact_on_a_cpu_whose_work_groups_are_small(with_pocl, size):
    script = """
        import pyneedle as ndl
        print(*(int(ndl.ones(n).sum().item()) for n in (1, 31, 33, 255, 257, 1025)))
    """
    env = with_pocl | {"POCL_MAX_WORK_GROUP_SIZE": size, "PYNEEDLE_SCHEDULE": "cpu"}
    assert output_of(script, env=env) == "1 31 33 255 257 1025"


def test_a_team_that_the_device_cannot_hold_is_refused_with_both_sizes(with_pocl):
    env = with_pocl | {"POCL_MAX_WORK_GROUP_SIZE": 8, "PYNEEDLE_SCHEDULE": "gpu"}
    result = run_script("import pyneedle as ndl; print(ndl.ones(1025).sum().item())", env=env)
    error = result.stderr.splitlines()[-1]
    assert "DeviceError" in error and "needs groups of" in error and "offers 8 " in error


@pytest.mark.parametrize(
    ("flags", "target"),
    [
        ("sse4_2 avx avx2 avx512f avx512vl", "skx"),
        ("sse4_2 avx avx2 avx512f", "core-avx2"),  # Xeon Phi
        ("sse4_2 avx", "corei7-avx"),
        ("sse4_2", "corei7"),
    ],
)
def test_the_older_driver_is_told_the_best_target_that_the_processor_has(flags, target):
    assert processor.driver_target(flags.split()) == target
    assert {"fpu", "sse2"} <= set(processor.flags())


def test_the_devices_command_shows_the_driver_and_the_setting_of_the_kernel_cache():
    result = run_command("-m", "pyneedle", "devices", env={"SYCL_CACHE_PERSISTENT": 0})
    assert "kernel cache: left to SYCL, by SYCL_CACHE_PERSISTENT=0" in result.stdout
    assert ndl.device().name in result.stdout and ndl.device().driver in result.stdout
