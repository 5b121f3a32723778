import gc
import os

import pytest
import torch
from hypothesis import HealthCheck, settings
from support import ROOT, run_command

import pyneedle as ndl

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


def pytest_addoption(parser):
    parser.addoption("--device", help="the default device, such as cpu:1, in subprocesses too")


def pytest_configure(config):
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
