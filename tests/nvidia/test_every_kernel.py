"""The NVIDIA code of every kernel runs through SYCL and our adapter, and gives the right values."""

import json
import re

import pytest
from support import ROOT, run_command

from pyneedle import _core

# A card never runs a CPU schedule, nor the plain optimisers' tables for 2,048 bytes of arguments.
NOT_FOR_CUDA = re.compile(r"for_each_task|TeamStep(?!.*MixedSlots).*Li36E")


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return tmp_path_factory.mktemp("launches") / "log"


def launches(log):
    return [json.loads(line) for line in log.read_text().splitlines()]


def test_every_kernel_is_launched_and_right(mock, log):
    environment = {"MOCK_CUDA_LOG": log}
    checked = run_command("-m", "pyneedle", "check", "--device=gpu", env=environment, timeout=1200)
    assert checked.returncode == 0 and not checked.stderr, checked.stdout + checked.stderr
    rest = run_command(ROOT / "tests/nvidia/every_kernel.py", env=environment, timeout=1200)
    assert rest.returncode == 0 and not rest.stderr, rest.stderr

    built = {name for name in mock.kernels_in(_core.__file__) if not NOT_FOR_CUDA.search(name)}
    launched = {launch["kernel"] for launch in launches(log)}
    assert launched == built, "give every_kernel.py a case for each new kernel"

    # The runtime's own count, which it holds against Intel's limit, is never too low.
    largest = max(sum(map(len, launch["arguments"])) // 2 for launch in launches(log))
    assert 2048 < largest <= int(rest.stdout) + 64 <= 4096
