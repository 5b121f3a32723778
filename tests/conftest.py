import gc
import os

import pytest
import torch
from hypothesis import HealthCheck, settings
from support import ROOT

import pyneedle as ndl

# The tests start many processes, and each would compile its kernels again.
os.environ.setdefault("SYCL_CACHE_PERSISTENT", "1")
os.environ.setdefault("SYCL_CACHE_DIR", str(ROOT / "build" / "kernel-cache"))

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
