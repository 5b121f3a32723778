import gc
import os

import pytest
import torch
from hypothesis import HealthCheck, settings
from support import ROOT, run_command

import pyneedle as ndl
from pyneedle._core import Schedule, census

# The tests start many processes, and each would compile its kernels again.
os.environ.setdefault("SYCL_CACHE_PERSISTENT", "1")
os.environ.setdefault("SYCL_CACHE_DIR", str(ROOT / "build" / "kernel-cache"))
os.environ.setdefault("POCL_CACHE_DIR", str(ROOT / "build" / "pocl-cache"))

# Idle PyTorch threads spin, and starve the device's.
torch.set_num_threads(1)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")

# The least of each vendor's GPUs. Intel counts work-items in 32 bits.
CUDA_LIMITS = {
    "groups": 2**31 - 1,
    "group_size": 1024,
    "local_bytes": 48 << 10,
    "argument_bytes": 4096,
}
INTEL_LIMITS = {
    "groups": 2**24 - 1,
    "group_size": 256,
    "local_bytes": 64 << 10,
    "argument_bytes": 2048,
}

# Rough seconds with no kernel compiled yet, to balance the workers. A wrong one costs only time.
USUAL_SECONDS = 4
LONG_FILES = {
    "conformance/test_check.py": 60,
    "memory/test_growth.py": 30,
    "memory/test_leaks.py": 30,
    "memory/test_report.py": 40,
    "nvidia/test_every_kernel.py": 90,
    "reliability/test_packages.py": 90,
    "reliability/test_processes.py": 30,
    "reliability/test_sanitizers.py": 40,
    "reliability/test_scale.py": 40,
    "reliability/test_wrong_calls.py": 20,
    "tensors/test_ops_against_torch.py": 40,
    "torch_backend/test_models.py": 70,
    "torch_backend/test_op_samples.py": 70,
    "torch_backend/test_programs.py": 30,
}


def pytest_addoption(parser):
    parser.addoption("--device", help="the default device, such as cpu:1, in subprocesses too")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu_schedule: runs only where the schedule is the GPU's")
    config.addinivalue_line("markers", "cpu_schedule: runs only where the schedule is the CPU's")
    config.addinivalue_line("markers", "slow_on_gpu_schedule: only make test-full runs it there")
    if name := config.getoption("--device"):
        try:
            os.environ["PYNEEDLE_DEVICE"] = ndl.device(name).id
        except ValueError as error:
            raise pytest.UsageError(f"--device: {error}") from None
        ndl.default_device.cache_clear()


def pytest_report_header(config):
    if config.getoption("--device"):
        device = ndl.default_device()
        return f"device: {device.id}, {device.name}, {device.platform}"
    return None


@pytest.hookimpl(trylast=True)  # after -m and -k have deselected theirs
def pytest_collection_modifyitems(config, items):
    _deselect_other_schedules(config, items)
    if worker := getattr(config, "workerinput", None):
        _share_out_files(items, worker["workercount"])


def _deselect_other_schedules(config, items):
    for schedule in ("cpu", "gpu"):
        marked = [item for item in items if item.get_closest_marker(f"{schedule}_schedule")]
        if marked and ndl.default_device().schedule != schedule:
            config.hook.pytest_deselected(items=marked)
            items[:] = [item for item in items if item not in marked]


def _share_out_files(items, workers):
    """Each file, the longest first, goes to the worker that has the least to do so far.

    Workers do not take files as they fall idle: a test that depends on an earlier one would then
    fail only now and then.
    """

    def seconds(path):
        return LONG_FILES.get(f"{path.parent.name}/{path.name}", USUAL_SECONDS)

    loads, groups = [0] * workers, {}
    for path in sorted(dict.fromkeys(item.path for item in items), key=seconds, reverse=True):
        groups[path] = loads.index(min(loads))
        loads[groups[path]] += seconds(path)
    for item in items:
        item.add_marker(pytest.mark.xdist_group(str(groups[item.path])))


@pytest.fixture(autouse=True)
def _only_the_expected_schedule_runs():
    """No kernel takes a schedule that no device should have, and none exceeds a GPU's limits."""
    before = {schedule: census(schedule).kernels for schedule in Schedule}
    yield
    ran = {s.name for s in Schedule if census(s).kernels > before[s]}
    if forced := os.environ.get("PYNEEDLE_SCHEDULE"):
        assert ran <= {forced}
    elif ran:
        assert ran <= {"cpu" if d.id.startswith("cpu") else "gpu" for d in ndl.devices()}
    if "gpu" in ran:
        # Only an NVIDIA card may be sent more than an Intel GPU takes.
        on_cuda = any(device.backend == "cuda" for device in ndl.devices())
        largest = census(Schedule.gpu)
        for limits in [CUDA_LIMITS] if on_cuda else [CUDA_LIMITS, INTEL_LIMITS]:
            assert all(getattr(largest, name) <= most for name, most in limits.items())


def pytest_itemcollected(item):
    if "with_pocl" in item.fixturenames:
        item.add_marker("workstation")


@pytest.fixture(scope="session")
def with_pocl():
    """The environment of a process in which PoCL is cpu:0, and Intel's runtime is cpu:1."""
    result = run_command(ROOT / "tools" / "pocl.py", timeout=1800)
    assert result.returncode == 0, result.stderr
    return {
        "OCL_ICD_FILENAMES": result.stdout.strip(),
        "PYNEEDLE_DEVICE": "cpu:0",
        "SYCL_CACHE_PERSISTENT": "0",
    }


@pytest.fixture(autouse=True)
def _fresh_state():
    ndl.set_course_mode(False)
    ndl.manual_seed(0)


@pytest.fixture(autouse=True)
def _full_tests_return_their_memory(request):
    """The next one may need the same gigabytes in another process."""
    yield
    if request.node.get_closest_marker("full"):
        # PyTorch's first optimiser leaves its caller's frame in a cycle.
        gc.collect()
        ndl.memory.empty_cache()
        assert ndl.memory.stats().reserved_bytes < 1 << 30


@pytest.fixture
def course_mode(_fresh_state):
    ndl.set_course_mode(True)
    yield
    ndl.set_course_mode(False)


@pytest.fixture
def no_gc():
    """Python's collector is off, and the pool's cache is empty."""
    gc.collect()
    gc.disable()
    ndl.memory.empty_cache()
    yield
    gc.enable()
