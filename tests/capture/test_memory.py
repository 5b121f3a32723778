"""What a captured step holds and allocates, and the arena's planner and checker."""

import itertools

import pytest
from capture_support import Trainer, assert_identical, batch, both_ways, tensor
from hypothesis import given, strategies as st
from support import output_of

import pyneedle as ndl
from pyneedle import nn
from pyneedle._core import testing
from pyneedle.runtime import generators


def live():
    return ndl.memory.stats().live_bytes


def test_recording_runs_no_kernel_and_takes_no_memory():
    trainer, (x, y), seen = Trainer(None), batch(), []
    generators.device_state(x.device)  # or the process's first dropout would upload the seed

    def counters():
        kernels = [ndl._core.census(schedule).kernels for schedule in ndl._core.Schedule]
        return ndl.memory.stats().peak_live_bytes, kernels

    @ndl.capture
    def step(x, y):
        ndl.empty(1 << 40).fill_(0)
        trainer.step(x, y)
        seen.append(counters())

    ndl.memory.reset_peak()
    before = counters()
    step(x, y)
    assert seen == [before] and counters() != before


@pytest.mark.default_allocator
@both_ways
def test_a_replay_allocates_only_its_results(no_gc, static):
    trainer, (x, y) = Trainer({"static": static}), batch()
    trainer.step(x, y)
    before = live()
    ndl.memory.reset_peak()
    loss = trainer.step(x, y)
    assert ndl.memory.stats().peak_live_bytes == live() == before + 256
    del loss
    assert live() == before


@pytest.mark.default_allocator
@both_ways
def test_plans_share_one_arena_and_hold_no_argument(no_gc, static):
    start = live()
    trainer = Trainer({"static": static})
    state = live()
    for rows in (20, 200, 50):
        trainer.step(*batch(rows=rows))
    sizes = [plan.arena_bytes for plan in trainer.step.plans]
    assert live() - state == max(sizes) > min(sizes)
    trainer.step.reset()
    assert live() == state
    trainer.step(*batch())
    del trainer
    assert live() == start


@pytest.mark.default_allocator
@both_ways
def test_the_arena_shrinks_when_its_plan_has_not_run_for_a_while(no_gc, static):
    step = ndl.capture(lambda x: (x @ x.T).tanh().sum(), static=static, spare_work=0)
    start = live()
    step(tensor(4000, 2))
    assert live() - start >= 4000 * 4000 * 4
    for rows in range(2, 15):
        step(tensor(rows, 2))
    assert live() - start == max(plan.arena_bytes for plan in step.plans[:8]) < 2000


@pytest.mark.default_allocator
def test_the_graph_of_a_result_holds_no_activation(no_gc):
    model = nn.Sequential(*(layer for _ in range(8) for layer in (nn.Linear(64, 64), nn.Tanh())))
    step, x = ndl.capture(model), tensor(256, 64)
    with ndl.no_grad():
        without_graph = step.prepare(x)
    before, result = live(), step(x)
    assert result.requires_grad and step.plan == without_graph
    assert live() - before == step.plan.step_bytes


def test_tensors_that_only_a_cycle_holds_are_no_results():
    def fn(x):
        litter.append([[] for _ in range(300)])  # so that the collector would run now and then
        cycle = [x := x.sin()]
        cycle.append(cycle)
        return x.sum()

    step, x = ndl.capture(lambda x: fn(x) + fn(x * 2), memory_budget=300_000), tensor(256, 256)
    litter = []
    assert [step(x).item() for _ in range(20)] == [pytest.approx((fn(x) + fn(x * 2)).item())] * 20
    assert step.recordings == 1


@both_ways
def test_a_plan_lets_go_of_a_parameters_former_memory(no_gc, static):
    weight = tensor(64, 64)
    step = ndl.capture(lambda: weight.sum(), static=static)
    step()
    before = live()
    weight.data = ndl.ones(64, 64)
    assert live() == before
    assert step().item() == 64 * 64


@pytest.mark.parametrize("arena", [True, False])
def test_a_step_needs_no_more_memory_than_eagerly(no_gc, arena):
    peaks = []
    for options in (None, {"arena": arena}):
        trainer, (x, y) = Trainer(options), batch(rows=2000)
        before = live()
        ndl.memory.reset_peak()
        trainer.step(x, y)
        peaks.append(ndl.memory.stats().peak_live_bytes - before)
    plan = trainer.step.plan
    assert plan.lower_bound_bytes <= peaks[1] <= 1.05 * min(peaks[0], plan.lower_bound_bytes)


@both_ways
def test_running_out_of_memory_changes_no_state(no_gc, static):
    trainer, (x, y) = Trainer({"static": static}), batch(rows=20000)
    before = trainer.state()
    ndl.memory.empty_cache()
    with ndl.memory.limit(ndl.memory.stats().reserved_bytes), pytest.raises(ndl.OutOfMemoryError):
        trainer.step(x, y)
    assert_identical(trainer.state(), before)
    trainer.step(x, y)
    assert trainer.optimizer.t == trainer.step.recordings == 1


@pytest.mark.default_allocator
def test_a_trace_puts_the_arena_and_the_results_on_the_users_lines():
    trainer, (x, y) = Trainer({}), batch()
    with ndl.memory.trace() as trace:
        loss = trainer.step(x, y)
    leaks = trace.leaks()
    assert sum(leak.bytes for leak in leaks) == 256 + trainer.step.plan.arena_bytes
    # What the arena's blocks leave unused is put on the line of the call.
    has_gaps = trainer.step.plan.arena_bytes > trainer.step.plan.lower_bound_bytes
    files = {batch.__code__.co_filename, __file__} if has_gaps else {batch.__code__.co_filename}
    assert {leak.file for leak in leaks} == files
    assert loss.shape == ()


def test_debug_mode_keeps_its_guards_around_temporaries():
    script = """
        import pyneedle as ndl

        @ndl.capture
        def step(x):
            hidden = x + 1
            ndl._core.testing.write_byte(hidden._array, 16)
            return hidden * 2

        try:
            step(ndl.ones(4))
        except ndl.DeviceError as error:
            print(error)
    """
    assert "past the end" in output_of(script, env={"PYNEEDLE_DEBUG": "1"})


@st.composite
def demands(draw):
    sizes = draw(st.lists(st.integers(0, 3000), min_size=2, max_size=12))
    blocks = st.lists(st.integers(0, len(sizes) - 1), max_size=3)
    return sizes, draw(st.lists(blocks, min_size=1, max_size=20))


def live_sets(sizes, steps):
    for i in range(len(steps)):
        both = set(itertools.chain(*steps[: i + 1])) & set(itertools.chain(*steps[i:]))
        yield [block for block in both if sizes[block]]


def overlaps(sizes, steps, offsets):
    return any(
        offsets[a] <= offsets[b] < offsets[a] + sizes[a]
        for blocks in live_sets(sizes, steps)
        for a, b in itertools.permutations(blocks, 2)
    )


@given(demands())
def test_the_planner_keeps_live_blocks_apart(demand):
    sizes, steps = demand
    offsets, arena_bytes = testing.place(sizes, steps)
    assert not overlaps(sizes, steps, offsets)
    bound = max(sum(-(-sizes[b] // 256) * 256 for b in now) for now in live_sets(sizes, steps))
    assert testing.check_placement(sizes, steps, offsets, arena_bytes) == bound
    assert bound <= arena_bytes <= 1.5 * bound


@given(demands(), st.data())
def test_the_checker_refuses_exactly_the_placements_that_overlap(demand, data):
    sizes, steps = demand
    offsets = [256 * data.draw(st.integers(0, 40)) for _ in sizes]
    if overlaps(sizes, steps, offsets):
        with pytest.raises(RuntimeError, match="overlaps"):
            testing.check_placement(sizes, steps, offsets, 1 << 20)
    else:
        assert testing.check_placement(sizes, steps, offsets, 1 << 20) % 256 == 0


@pytest.mark.parametrize(("offset", "fault"), [(4, "not aligned"), (1024, "outside the arena")])
def test_the_checker_refuses_other_faults(offset, fault):
    with pytest.raises(RuntimeError, match=fault):
        testing.check_placement([100], [[0]], [offset], 1024)
