"""Long runs, large arrays and large traces."""

import json
import sys

import numpy as np
import pytest
from support import output_of

import pyneedle as ndl
from pyneedle import nn

WITH_SUPPORT = {"PYTHONPATH": ":".join(sys.path)}

SOAK = """
    import json, random
    import pyneedle as ndl
    from capture_support import Trainer, batch
    from support import anonymous_bytes

    trainers, sizes, samples = (Trainer(None), Trainer({{"max_plans": 4}})), random.Random(0), []
    for step in range({steps}):
        # Any size in eager steps; in captured ones, now and then one that evicts a plan.
        is_captured = step % 2
        usual = is_captured and sizes.random() > 0.01
        rows = sizes.choice((16, 100, 900)) if usual else sizes.randint(2, 1500)
        trainers[is_captured].step(*batch(step % 50, rows))
        if (step + 1) % ({steps} // 10) == 0:
            samples.append((anonymous_bytes(), ndl.memory.stats().peak_reserved_bytes))
    print(json.dumps(samples))
"""


@pytest.mark.parametrize(
    ("steps", "slack"), [(4000, 4 << 20), pytest.param(200_000, 1 << 20, marks=pytest.mark.full)]
)
def test_resident_and_reserved_bytes_level_off(steps, slack):
    script = SOAK.format(steps=steps)
    samples = json.loads(output_of(script, env=WITH_SUPPORT, timeout=3000))
    print(samples)
    (resident, reserved), (last_resident, last_reserved) = samples[4], samples[-1]
    assert last_resident - resident < slack and last_reserved - reserved <= 2 << 20


def test_a_hundred_thousand_launches_with_no_wait_hold_no_host_memory():
    script = """
        import pyneedle as ndl
        from support import anonymous_bytes

        x, peaks = ndl.zeros(1), []
        for count in (10_000, 90_000):
            for _ in range(count):
                x += 1
            peaks.append(anonymous_bytes())
        print(x.item(), peaks[1] - peaks[0] < 4 << 20)
    """
    assert output_of(script, env=WITH_SUPPORT) == "100000.0 True"


@pytest.mark.default_allocator
def test_copies_at_ever_new_addresses_hold_no_host_memory():
    script = """
        import numpy as np, pyneedle as ndl
        from support import anonymous_bytes

        source = np.arange(30_000, dtype="float32")
        x, target, peaks = ndl.zeros(30_000), -source, []
        for places in (range(5_000), range(5_000, 30_000)):
            for i in places:
                x[i : i + 1]._array.upload(source[i : i + 1])
                x[i : i + 1]._array.download(target[i : i + 1])
            peaks.append(anonymous_bytes())
        print(np.array_equal(source, target), peaks[1] - peaks[0])
    """
    is_copied, growth = output_of(script, env=WITH_SUPPORT).split()
    assert is_copied == "True" and int(growth) < 4 << 20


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
    assert y.reshape(2, -1).max(axis=1).tolist() == [2, 10]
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
