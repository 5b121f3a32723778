"""Long runs, large arrays and large traces."""

import json
import sys

import numpy as np
import pytest
from support import output_of

import pyneedle as ndl
from pyneedle import nn

SOAK = """
    import json, random
    import pyneedle as ndl
    from capture_support import Trainer, batch

    trainers, sizes, samples = (Trainer(None), Trainer({{"max_plans": 4}})), random.Random(0), []
    for step in range({steps}):
        # Any size in eager steps; in captured ones, now and then one that evicts a plan.
        is_captured = step % 2
        usual = is_captured and sizes.random() > 0.01
        rows = sizes.choice((16, 100, 900)) if usual else sizes.randint(2, 1500)
        trainers[is_captured].step(*batch(step % 50, rows))
        if (step + 1) % ({steps} // 10) == 0:
            pages = int(open("/proc/self/statm").read().split()[1])
            samples.append((4096 * pages, ndl.memory.stats().peak_reserved_bytes))
    print(json.dumps(samples))
"""


@pytest.mark.parametrize("steps", [4000, pytest.param(200_000, marks=pytest.mark.full)])
def test_resident_and_reserved_bytes_level_off(steps):
    script = SOAK.format(steps=steps)
    samples = json.loads(output_of(script, env={"PYTHONPATH": ":".join(sys.path)}, timeout=3000))
    print(samples)
    (resident, reserved), (last_resident, last_reserved) = samples[4], samples[-1]
    assert last_resident - resident < 4 << 20 and last_reserved - reserved <= 2 << 20


def test_a_hundred_thousand_launches_with_no_wait_hold_no_host_memory():
    script = """
        import resource, pyneedle as ndl
        x, peaks = ndl.zeros(1), []
        for count in (10_000, 90_000):
            for _ in range(count):
                x += 1
            peaks.append(int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize())
        print(x.item(), peaks[1] - peaks[0] < 4 << 20)
    """
    assert output_of(script) == "100000.0 True"


@pytest.mark.full
def test_elementwise_copy_and_reduction_kernels_pass_two_to_the_31_elements():
    count = 2**31 + 1000
    x = ndl.ones(count, dtype="uint8")
    x[-3:] = 5
    y = x + x
    assert y[2**31 - 1 :: 500].tolist() == [2, 2, 10]
    del x
    flipped = y[::-1].contiguous()
    assert flipped[:4].tolist() == [10, 10, 10, 2] and flipped[-1].item() == 2
    del flipped
    assert y.argmax().item() == count - 3 and y[[-1, 2**31]].tolist() == [10, 2]
    assert y.reshape(2, -1).max(1).tolist() == [2, 10]
    assert np.array_equal(y.numpy()[-4:], [2, 10, 10, 10])
    assert y.sum().item() == 2 * count + 24


def cost(batch=64, depth=4, steps=3):
    """A traced run's peak bytes, launches, and events."""
    before = ndl.memory.stats().live_bytes
    model = nn.Sequential(*(nn.Sequential(nn.Linear(64, 64), nn.Tanh()) for _ in range(depth)))
    with ndl.memory.trace() as trace, ndl.profile() as profile:
        for _ in range(steps):
            model(ndl.ones(batch, 64)).sum().backward()
    launches = sum(kernel.calls for kernel in profile.kernels())
    return np.array([trace.peak_live_bytes - before, launches, len(trace.allocations())])


@pytest.mark.parametrize("larger", [{"batch": 640}, {"depth": 40}, {"steps": 30}])
def test_ten_times_the_work_takes_at_most_ten_times_the_memory_and_launches(larger, no_gc):
    assert (cost(**larger) <= 10.5 * cost()).all()
