"""The pool's policy, on a fake device."""

import itertools

import pytest
from hypothesis import given, strategies as st

import pyneedle as ndl
from pyneedle._core import UsmKind, testing

KIB, MIB = 2**10, 2**20


def make_pool(limit=2**40, capacity=2**40, max_block=2**36):
    device = testing.FakeDevice(capacity)
    return device, device.make_pool(limit, max_block)


def failure(pool, n_bytes):
    with pytest.raises(ndl.OutOfMemoryError) as caught:
        testing.allocate(pool, n_bytes)
    return caught.value


sizes = st.one_of(st.integers(0, 4 * KIB), st.integers(0, 256 * KIB), st.integers(0, 12 * MIB))
actions = st.one_of(
    st.tuples(st.just("allocate"), sizes, st.sampled_from(list(UsmKind))),
    st.tuples(st.just("drop"), st.integers(0, 50), st.none()),
    st.tuples(st.sampled_from(["empty_cache", "refuse"]), st.none(), st.none()),
)


@given(st.lists(actions, min_size=20, max_size=80), st.sampled_from([3 * MIB, 20 * MIB, 2**40]))
def test_blocks_never_overlap_and_counters_equal_the_devices(program, limit):
    device, pool = make_pool(limit)
    live = []
    for action, number, kind in program:
        device.busy = True
        if action == "allocate":
            try:
                live.append((testing.allocate(pool, number, kind), number))
            except ndl.OutOfMemoryError as error:
                fits = error.live_bytes + error.cached_bytes + number + 255 <= limit
                assert not fits or error.cause == "driver_refusal"
        elif action == "drop" and live:
            del live[number % len(live)]
        elif action == "empty_cache":
            pool.empty_cache()
        elif action == "refuse":
            device.refusals = 1

        stats = pool.stats()
        spans = sorted((block.address, block.address + size) for block, size in live if size)
        assert all(a[1] <= b[0] for a, b in itertools.pairwise(spans))
        assert stats.requested_bytes == sum(size for _, size in live)
        assert stats.live_bytes == sum(-(-size // 256) * 256 for _, size in live)
        assert stats.live_blocks == len(spans)
        assert stats.live_bytes <= stats.reserved_bytes == device.granted_bytes <= limit
    live.clear()
    pool.empty_cache()
    assert device.granted_bytes == device.unsafe_releases == 0


def test_freed_neighbours_merge():
    _, pool = make_pool()
    testing.allocate(pool, 3 * MIB)
    thirds = [testing.allocate(pool, MIB) for _ in range(3)]
    for position in (0, 2, 1):
        thirds[position] = None
    assert pool.stats().largest_free_block == 3 * MIB
    assert pool.stats().driver_allocs == 1


def test_the_smallest_block_that_fits_is_chosen():
    _, pool = make_pool()
    blocks = [testing.allocate(pool, n * MIB) for n in (4, 2, 3)]
    wanted = blocks[2].address
    blocks.clear()
    assert testing.allocate(pool, 2 * MIB + 1).address == wanted


def test_kinds_of_usm_do_not_share_blocks():
    _, pool = make_pool()
    addresses = {testing.allocate(pool, MIB, kind).address for kind in UsmKind}
    assert len(addresses) == 3


def test_a_small_tensor_does_not_pin_a_large_segment():
    _, pool = make_pool(limit=100 * MIB)
    testing.allocate(pool, 64 * MIB)
    kept = [testing.allocate(pool, 2 * MIB), testing.allocate(pool, 100)]
    kept.append(testing.allocate(pool, 64 * MIB))
    assert pool.stats().driver_allocs == 3


def test_cached_bytes_give_way_under_a_limit():
    device, pool = make_pool(limit=10 * MIB)
    testing.allocate(pool, 5 * MIB)
    device.busy = True
    testing.allocate(pool, 8 * MIB)
    assert (device.granted_bytes, device.unsafe_releases) == (8 * MIB, 0)


def test_a_limit_below_one_segment_still_serves_small_blocks():
    _, pool = make_pool(limit=4 * KIB)
    kept = [testing.allocate(pool, KIB) for _ in range(4)]
    assert failure(pool, 1).live_bytes == len(kept) * KIB


def test_the_cache_stays_near_the_peak_as_sizes_grow():
    _, pool = make_pool()
    for size in range(1, 200):
        testing.allocate(pool, size * MIB)
    stats = pool.stats()
    assert stats.peak_reserved_bytes <= 2 * stats.peak_live_bytes + 16 * MIB


def test_a_reused_block_reports_its_new_size():
    _, pool = make_pool()
    testing.allocate(pool, 1000)
    block = testing.allocate(pool, 900)
    assert (pool.stats().requested_bytes, pool.stats().live_bytes) == (900, 1024)
    del block


def test_a_null_from_the_driver_is_retried_after_a_flush():
    device, pool = make_pool(capacity=10 * MIB)
    testing.allocate(pool, 6 * MIB)
    assert testing.allocate(pool, 8 * MIB).address != 0
    assert device.granted_bytes == 8 * MIB


def test_each_cause_of_failure_is_named():
    device, pool = make_pool(limit=10 * MIB, max_block=20 * MIB)
    for huge in (20 * MIB + 1, 2**64 - 4):
        assert failure(pool, huge).cause == "block_limit"
    assert failure(pool, 11 * MIB).cause == "memory_limit"

    device.refusals = 100
    refused = failure(pool, KIB)
    assert (refused.cause, refused.requested_bytes, refused.live_bytes) == (
        "driver_refusal",
        KIB,
        0,
    )
    assert pool.stats().peak_reserved_bytes == 0
    device.refusals = 0

    testing.allocate(pool, 9 * MIB)
    thirds = [testing.allocate(pool, 3 * MIB) for _ in range(3)]
    thirds[0] = thirds[2] = None
    split = failure(pool, 5 * MIB)
    assert (split.cause, split.largest_free_block) == ("fragmentation", 3 * MIB)
    assert "5.00 MiB" in str(split) and isinstance(split, MemoryError)


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": "3000000"}, 3_000_000),
        ("0::/", {"memory.max": "5000000"}, 5_000_000),
        ("5:cpu:/x\n4:memory:/job\n0::/", {"memory/job/memory.limit_in_bytes": "7000"}, 7000),
        ("4:memory:/unmounted", {"memory/memory.limit_in_bytes": "9000"}, 9000),
    ],
)
def test_usable_memory_follows_the_tightest_cgroup(tmp_path, groups, files, expected):
    paths = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": groups, **paths}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert testing.usable_host_memory(str(tmp_path)) == expected
