"""What a trace records, and that its sums are the pool's."""

import gc
import sys
import threading

import numpy as np
import pytest
from hypothesis import given, strategies as st
from memory_support import MIB, Net, batch, floats, line_of, train
from support import output_of

import pyneedle as ndl
from pyneedle import nn
from pyneedle._core import testing, tracing
from pyneedle.autograd import Op, scopes
from pyneedle.memory.trace import history

programs = st.lists(
    st.one_of(
        st.tuples(st.just("allocate"), st.integers(0, 4096) | st.integers(0, 6 * MIB)),
        st.tuples(st.sampled_from(["drop", "drop", "empty_cache", "refuse"]), st.integers(0, 50)),
    ),
    min_size=20,
    max_size=80,
)


@pytest.fixture
def quick_collections():
    """A failing allocation collects garbage, which is slow with all of PyTorch to look through."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.mark.usefixtures("quick_collections")
@given(programs, st.integers(0, 15), st.sampled_from([2, 9, 10**6]), st.booleans())
def test_the_traces_sums_are_the_pools_and_the_devices(program, start, max_events, bypass):
    device = testing.FakeDevice(2**40)
    pool = device.make_pool(20 * MIB, 2**36, bypass)
    recorder, live, seen = tracing.Trace(max_events), [], {}
    for position, (action, number) in enumerate(program):
        if position == start:
            pool.reset_peak()
            tracing.attach(pool, recorder)
        device.busy = True
        if action == "allocate":
            try:
                live.append(testing.allocate(pool, number))
            except ndl.OutOfMemoryError as error:
                assert sum(holder.blocks for holder in error.holders) == pool.stats().live_blocks
        elif action == "drop" and live:
            del live[number % len(live)]
        elif action == "empty_cache":
            pool.empty_cache()
        elif action == "refuse":
            device.refusals = 1
        if position >= start:
            seen[recorder.events] = pool.stats(), device.granted_bytes

    recorded, final = history.read(recorder), pool.stats()
    totals = recorded.totals
    levels = recorded.levels(recorded.blocks), recorded.levels(recorded.segments)
    for event, (stats, granted) in seen.items():
        if event >= totals.complete_from:
            blocks, at = recorded.live_at(event), event - totals.complete_from
            assert blocks["bytes"].sum() == levels[0][at] == stats.live_bytes
            assert blocks["requested"].sum() == stats.requested_bytes
            assert len(blocks) == stats.live_blocks
            assert levels[1][at] == stats.reserved_bytes == granted
    assert recorded.at_peak()["bytes"].sum() == totals.peak_live_bytes == final.peak_live_bytes
    assert totals.peak_reserved_bytes == final.peak_reserved_bytes
    rows = np.concatenate([recorded.blocks, recorded.segments])
    kept = (rows["born"] > 0).sum() + (rows["died"] <= totals.events).sum()
    assert kept + totals.dropped_events == totals.events
    assert (
        2 * ((totals.complete_from < rows["died"]) & (rows["died"] <= totals.events)).sum()
        <= max_events
    )
    assert device.unsafe_releases == 0


def test_a_training_runs_peak_is_the_pools(no_gc):
    ndl.memory.reset_peak()
    with ndl.memory.trace() as tr:
        train(Net(), steps=3)
    stats = ndl.memory.stats()
    assert (tr.peak_live_bytes, tr.peak_reserved_bytes) == (
        stats.peak_live_bytes,
        stats.peak_reserved_bytes,
    )
    assert sum(block.bytes for block in tr.at_peak()) == stats.peak_live_bytes
    for key in ("line", "module", "role", "op"):
        assert sum(tr.peak_by(key).values()) == stats.peak_live_bytes
    with pytest.raises(ValueError, match="not 'colour'"):
        tr.peak_by("colour")


@pytest.mark.default_allocator
def test_an_allocation_knows_what_it_is_and_where_it_came_and_went():
    x = floats(3, 5)

    def double():
        return x * 2  # made

    with ndl.memory.trace() as tr:
        y = double()  # called
        del y  # dropped
    (block,) = [block for block in tr.allocations() if block.allocated_at is not None]
    assert (block.bytes, block.requested_bytes) == (256, 60)
    assert (block.shape, block.dtype, block.usm) == ((3, 5), "float32", "device")
    assert (block.op, block.module, block.role) == ("MulScalar", "", "activation")
    assert (block.file, block.line) == (__file__, line_of("made"))
    assert [frame.line for frame in block.stack] == [line_of("made"), line_of("called")]
    assert block.release_stack[0].line == line_of("dropped")
    assert 0 < block.allocated_at < block.released_at


@pytest.mark.parametrize("built_inside", [True, False])
def test_roles_and_module_paths(built_inside, no_gc):
    def build():
        model = Net()
        return model, ndl.optim.Adam(model.parameters())

    parts = None if built_inside else build()
    with ndl.memory.trace() as tr:
        model, optimiser = parts or build()
        x, y = batch()
        nn.SoftmaxLoss()(model(x), y).backward()
        optimiser.step()
    found = {(block.role, block.module, block.shape) for block in tr.allocations()}
    assert found >= {
        ("parameter", "blocks.1.0", (48, 48)),
        ("parameter", "blocks.1.1", (48,)),
        ("gradient", "blocks.1.0", (48, 48)),
        ("activation", "blocks.1.1", (16, 48)),
        ("activation", "SoftmaxLoss", ()),
        ("optimiser state", "stem", (20, 48)),
        ("input", "", (16, 20)),
    }
    size = sum(parameter.size * 4 for parameter in model.parameters())
    owned = [b for b in tr.allocations() if b.released_at is None and b.module and b.shape]
    for role, expected in (("gradient", size), ("optimiser state", 2 * size)):
        assert sum(block.requested_bytes for block in owned if block.role == role) == expected


def test_scratch_is_recorded_with_its_op():
    norm, x = nn.BatchNorm1d(8), floats(4096, 8)
    (record,) = testing.record(lambda: norm(x))
    with ndl.memory.trace() as tr:
        norm(x)
    (scratch,) = [block for block in tr.allocations() if block.role == "scratch"]
    assert (scratch.requested_bytes, scratch.op) == (max(record.scratch), "BatchNorm")


def test_backward_points_to_the_forward_line():
    w = floats(8, 9, requires_grad=True)
    with ndl.memory.trace() as tr:
        y = floats(4, 8) @ w  # forward
        y.sum().backward()
    (gradient,) = tr.leaks()[:1]
    assert (gradient.role, gradient.op) == ("gradient", "MatMul.backward")
    assert (gradient.shape, gradient.line) == ((8, 9), line_of("forward"))


@pytest.mark.default_allocator
def test_saved_bytes_by_op(no_gc):
    layer = nn.Linear(256, 512, bias=False)
    with ndl.memory.trace() as tr:
        kept = ndl.exp(layer(floats(64, 256, requires_grad=True)))
        floats(1 << 20)  # puts the peak here, and not where a product has its scratch
    saved = tr.saved_for_backward()
    assert saved.pop("Exp") == kept.size * 4
    assert list(saved.values()) == [64 * 256 * 4]  # the input; the weight is a parameter


@pytest.mark.default_allocator
def test_a_full_trace_counts_its_drops_and_keeps_the_peak_and_the_leaks(no_gc):
    before = ndl.memory.stats().live_bytes
    with ndl.memory.trace(max_events=20) as tr:
        early = floats(100)  # early
        floats(MIB)  # spike
        for _ in range(200):
            floats(10)
    assert tr.dropped_events > 350
    assert len([block for block in tr.allocations() if block.allocated_at is not None]) == 12
    assert tr.peak_live_bytes == before + 4 * MIB + 512
    assert tr.at_peak()[0].line == line_of("spike")
    assert [(leak.line, leak.shape) for leak in tr.leaks()] == [(line_of("early"), early.shape)]
    assert "dropped" in tr.summary()


def test_a_trace_keeps_nothing_alive(no_gc):
    before = ndl.memory.stats().live_bytes, ndl.memory.live_tensors()
    with ndl.memory.trace() as tr:
        model = Net()
        train(model, steps=2)
        assert tr.leaks()
    del model
    assert (ndl.memory.stats().live_bytes, ndl.memory.live_tensors()) == before

    code = compile("x = floats(4)", "<generated>", "exec")
    references = sys.getrefcount(code)
    with ndl.memory.trace() as tr:
        exec(code, {"floats": floats})
    assert sys.getrefcount(code) == references
    assert "<generated>" in {frame.file for block in tr.allocations() for frame in block.stack}


def test_no_scope_stays_open_after_the_last_trace():
    classes = (nn.Module, nn.Parameter, Op, ndl.Tensor, ndl.optim.Optimizer, ndl.optim.Adam)
    before = [dict(vars(kind)) for kind in classes]
    with pytest.raises(ValueError, match="shape"), ndl.memory.trace() as outer:
        with ndl.memory.trace() as inner:
            Net()(floats(2, 20))
        Net()(floats(2, 7))
    assert [dict(vars(kind)) for kind in classes] == before and not scopes.active
    assert outer.events > inner.events > 0
    with ndl.memory.trace() as later:
        x = floats(3)
    assert [(leak.module, leak.shape) for leak in later.leaks()] == [("", x.shape)]


def test_misuse_is_named():
    with pytest.raises(RuntimeError, match="has not started"):
        ndl.memory.trace().summary()
    with pytest.raises(ValueError, match=r"max_events.* is 0"):
        ndl.memory.trace(max_events=0)
    with ndl.memory.trace() as tr, pytest.raises(RuntimeError, match="records once"):
        tr.__enter__()


def test_each_thread_has_its_own_scope():
    inside, done = threading.Event(), threading.Event()

    class Waits(nn.Module):
        def forward(self):
            inside.set()
            done.wait(30)

    with ndl.memory.trace() as tr:
        thread = threading.Thread(target=Waits())
        thread.start()
        inside.wait(30)
        x = floats(7)
        done.set()
        thread.join()
        gc.collect()
    assert [(leak.shape, leak.module) for leak in tr.leaks()] == [(x.shape, "")]


def test_collections_and_snapshots_do_not_deadlock_with_threads():
    script = """
        import gc, threading
        import pyneedle as ndl

        def churn():
            for _ in range(300):
                ring = [ndl.ones(64) * 2]
                ring.append(ring)

        ndl.ones(1) * 2
        with ndl.memory.trace() as tr:
            gc.set_threshold(1)
            threads = [threading.Thread(target=churn) for _ in range(4)]
            for thread in threads:
                thread.start()
            while any(thread.is_alive() for thread in threads):
                assert sum(block.bytes for block in tr.at_peak()) % 256 == 0
            gc.collect()
        print(len(tr.allocations()), len(tr.leaks()), ndl.memory.stats().live_bytes)
    """
    assert output_of(script, timeout=120) == "2400 0 0"


def test_a_process_can_fork_and_end_in_the_middle_of_a_trace():
    script = """
        import os
        import pyneedle as ndl

        ndl.memory.trace().__enter__()
        ndl.profile().__enter__()
        x, ring = ndl.ones(64) * 2, [ndl.ones(64)]
        ring.append(ring)
        if (child := os.fork()) == 0:
            del x
            os._exit(7)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert output_of(script, env={"PYNEEDLE_DEBUG": "1"}, timeout=60) == "7"
