"""What the pool's counters say of views, cached bytes and failed requests."""

import pytest

import pyneedle as ndl
from pyneedle._core import testing

MIB = 2**20


def counters(stats):
    return stats.live_bytes, stats.requested_bytes, stats.live_blocks, stats.peak_live_bytes


def test_views_are_counted_once(no_gc):
    before = ndl.memory.stats()
    tensor = ndl.zeros(900, dtype="uint8")
    views = [tensor[:10], tensor[::-1], tensor.reshape(30, 30)]
    del tensor
    after = ndl.memory.stats()
    assert after.requested_bytes - before.requested_bytes == views[1].size
    assert after.live_blocks - before.live_blocks == 1


def test_cached_bytes_count_toward_the_reserved_peak_and_not_the_live_one():
    device = testing.FakeDevice(2**40)
    pool = device.make_pool(2**40, 2**36)
    testing.allocate(pool, 4 * MIB)
    block = testing.allocate(pool, 5 * MIB)
    stats = pool.stats()
    assert (stats.live_bytes, stats.cached_bytes) == (5 * MIB, 4 * MIB)
    assert (stats.peak_live_bytes, stats.peak_reserved_bytes) == (5 * MIB, device.granted_bytes)
    del block


@pytest.mark.parametrize(("n_bytes", "refusals"), [(2**36 + 1, 0), (2**64 - 4, 0), (4 * MIB, 100)])
def test_a_failed_request_changes_no_counter_and_later_blocks_are_apart(n_bytes, refusals):
    device = testing.FakeDevice(2**40)
    pool = device.make_pool(2**40, 2**36)
    blocks = [testing.allocate(pool, 1024)]
    before, device.refusals = counters(pool.stats()), refusals
    with pytest.raises(ndl.OutOfMemoryError):
        testing.allocate(pool, n_bytes)
    assert counters(pool.stats()) == before
    device.refusals = 0
    blocks += [testing.allocate(pool, 1024) for _ in range(2)]
    first, second, third = sorted(block.address for block in blocks)
    assert second - first >= 1024 and third - second >= 1024
