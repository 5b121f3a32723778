"""A step stays within its memory budget and trains as it does without one, or says why not."""

import functools
import json

import pytest
from capture_support import (
    MODELS,
    Trainer,
    assert_identical,
    batch,
    on_host,
    plan_of,
    programs,
    smallest_budget,
    tensor,
)
from hypothesis import given, settings
from support import assert_close

import pyneedle as ndl
from pyneedle import cli, nn
from pyneedle.capture import REWRITES
from pyneedle.memory.sizes import as_bytes


def deep(width=32, blocks=6):
    def block():
        inner = nn.Linear(width, width, bias=False), nn.BatchNorm1d(width), nn.ReLU()
        return nn.Residual(nn.Sequential(*inner, nn.Dropout(0.2), nn.Linear(width, width)))

    return nn.Sequential(
        nn.Linear(6, width), *(block() for _ in range(blocks)), nn.Linear(width, 4)
    )


def train(options, make_model, make_batch, make_optimizer=ndl.optim.Adam):
    """The plan, the measured step memory, and the losses and state after three steps."""
    trainer = Trainer(options, make_model, make_optimizer)
    batches = [make_batch(i) for i in range(3)]
    before = ndl.memory.stats().live_bytes
    ndl.memory.reset_peak()
    losses = [trainer.step(*arguments).numpy() for arguments in batches]
    used = ndl.memory.stats().peak_live_bytes - before
    return trainer.step.plan, used, [*losses, *trainer.state()]


def assert_all_close(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        assert_close(ours, theirs)


UNSPLIT = [name for name in REWRITES if name != "rows"]
_SGD = functools.partial(ndl.optim.SGD, momentum=0.9)
_TALL = functools.partial(batch, rows=256)


@pytest.mark.default_allocator
def test_tighter_budgets_cost_more_work_and_change_no_result(no_gc):
    free, used, expected = train({}, deep, _TALL, _SGD)
    assert used == free.step_bytes and free.recomputed == ()
    plans = []
    for share in (1, 0.85, 0.6, 0.4):
        budget = share * free.step_bytes
        plan, used, actual = train({"memory_budget": budget}, deep, _TALL, _SGD)
        assert used == plan.step_bytes <= budget
        assert_all_close(actual, expected)
        # Each mask is drawn once, however often it is applied.
        assert plan.kernels.count("draw_key") == 6
        plans.append(plan)
    assert 0 == plans[0].extra_work <= plans[1].extra_work < plans[3].extra_work
    assert {"batch_norm", "dropout", "matmul"} <= set(plans[3].recomputed)
    assert "Recomputed: " in str(plans[3])


@pytest.mark.default_allocator
def test_a_long_step_whose_changes_are_made_several_at_once_trains_the_same(no_gc):
    model = functools.partial(deep, blocks=70)
    slow = functools.partial(_SGD, lr=1e-4)
    free, _, expected = train({}, model, _TALL, slow)
    assert len(free.kernels) > 768  # several changes a pass
    smallest = smallest_budget(Trainer(None, model, slow).step, *_TALL(0), rewrites=UNSPLIT)
    assert smallest < 0.15 * free.step_bytes
    for budget in (0.6 * free.step_bytes, 0.3 * free.step_bytes, smallest):
        plan, used, actual = train(
            {"memory_budget": budget, "rewrites": UNSPLIT}, model, _TALL, slow
        )
        assert 0.9 * budget < used <= budget and len(plan.kernels) < 3.1 * len(free.kernels)
        assert_all_close(actual, expected)


def test_norms_are_recomputed_before_convs():
    def make_model():
        units = [(nn.Conv(32, 32, 3), nn.BatchNorm2d(32), nn.ReLU()) for _ in range(8)]
        return nn.Sequential(*sum(units, ()), nn.AdaptiveAvgPool2d(1), nn.Flatten())

    fn, arguments = Trainer(None, make_model).step, (ndl.empty(16, 32, 32, 32), batch(rows=16)[1])
    free = ndl.capture(fn, spare_work=0).prepare(*arguments).step_bytes
    assert "conv" not in (cheap := ndl.capture(fn, 0.75 * free).prepare(*arguments).recomputed)
    assert "batch_norm" in cheap
    assert "conv" in ndl.capture(fn, 0.45 * free).prepare(*arguments).recomputed


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.default_allocator
def test_the_smallest_budget_can_be_met_and_no_smaller(no_gc, name):
    make_model, make_batch = MODELS[name]
    free, _, expected = train({}, make_model, make_batch, _SGD)
    smallest = smallest_budget(Trainer(None, make_model, _SGD).step, *make_batch(0))
    _, used, actual = train({"memory_budget": smallest}, make_model, make_batch, _SGD)
    assert used == smallest <= free.step_bytes
    assert_all_close(actual, expected)
    with pytest.raises(ndl.OutOfMemoryError, match=f"memory_budget={smallest}"):
        train({"memory_budget": smallest - 1}, make_model, make_batch, _SGD)


def test_parameters_are_updated_early_when_gradients_fill_the_memory(no_gc):
    wide = functools.partial(deep, 128)
    # Under a budget, sums may be taken in another order. A tiny eps would magnify that.
    adam = functools.partial(ndl.optim.Adam, eps=1e-2)
    free, _, expected = train({}, wide, batch, adam)
    plan, used, actual = train({"memory_budget": free.step_bytes // 2}, wide, batch, adam)
    assert plan.kernels.count("adam") > 1 and used <= free.step_bytes // 2
    assert_all_close(actual, expected)


def test_no_parameter_is_updated_before_the_step_has_read_it():
    def run(share):
        ndl.manual_seed(0)
        model, (x, y) = deep(128), batch()
        optimizer = ndl.optim.SGD(model.parameters(), lr=0.1)

        def step():
            nn.SoftmaxLoss()(model(x), y).backward()
            late = model[-2].fn[0].weight.sum()
            optimizer.step()
            optimizer.reset_grad()
            return late

        step = ndl.capture(step, share * ndl.capture(step).prepare().step_bytes)
        return on_host([step(), step(), *model.parameters()]), step.plan

    outcome, plan = run(0.6)
    assert plan.kernels.count("sgd") > 1
    assert_all_close(outcome, run(1)[0])


def test_optional_scratch_is_given_up():
    plan = plan_of(lambda a, b: a @ b, (8, 8192), (8192, 8), memory_budget=256)
    assert (plan.step_bytes, plan.arena_bytes) == (256, 0)


def test_a_step_trains_under_a_limit_at_which_it_fails_eagerly(no_gc):
    eager, captured = Trainer(None, deep), Trainer({"memory_budget": "6MiB"}, deep)
    x, y = batch(rows=4096)
    ndl.memory.empty_cache()
    with ndl.memory.limit(ndl.memory.stats().reserved_bytes + (7 << 20)):
        assert captured.step(x, y).item() > captured.step(x, y).item()
        captured.step.reset()
        with pytest.raises(ndl.OutOfMemoryError):
            eager.step(x, y)


def test_a_budget_that_cannot_be_met_changes_no_state(no_gc):
    trainer, (x, y) = Trainer({"memory_budget": "1kB"}), batch()
    before, live = trainer.state(), ndl.memory.stats().live_bytes
    with pytest.raises(ndl.OutOfMemoryError, match="smallest that it can meet") as raised:
        trainer.step(x, y)
    assert (raised.value.cause, raised.value.limit_bytes) == ("memory_budget", 1000)
    assert_identical(trainer.state(), before)
    assert ndl.memory.stats().live_bytes == live and trainer.step.plan is None


def test_prepare_plans_without_running():
    trainer = Trainer({})
    plan = trainer.step.prepare(*batch())
    assert trainer.optimizer.t == 0 and trainer.step.prepare(*batch(1)) == plan
    trainer.step(*batch())
    assert trainer.step.plan == plan and trainer.step.recordings == trainer.optimizer.t == 1


def test_a_budget_holds_after_another_plan_grew_the_arena(no_gc):
    def fn(x, keep):
        return x + 1 if keep else (x @ x).sum()

    step, x = ndl.capture(fn, 20_000), tensor(64, 64)
    before = ndl.memory.stats().live_bytes
    step(x, False)
    result = step(x, True)
    assert result.size * 4 <= ndl.memory.stats().live_bytes - before <= 20_000


def test_nothing_is_recomputed_across_a_host_step():
    def fn(x, with_host_step):
        values = [x @ x + i for i in range(6)]
        values = [value @ value for value in values]
        if with_host_step:
            ndl.host_step(lambda x: None, x)
        for value in values:
            x = (x @ value).tanh()
        return x

    x = tensor(16, 16)
    assert smallest_budget(fn, x, False) < 6 * 1024 <= smallest_budget(fn, x, True)


def test_random_programs_keep_their_values_at_their_smallest_budget():
    shapes, recomputing = [(4, 4)] * 3, []

    @settings(max_examples=60)
    @given(programs(revisits=True))
    def check(fn):
        smallest = smallest_budget(fn, *(tensor(*shape) for shape in shapes))
        plan = plan_of(fn, *shapes, memory_budget=smallest)
        assert plan.step_bytes <= smallest
        recomputing.append(bool(plan.recomputed))

    check()
    assert sum(recomputing) >= 10


def test_sizes():
    given = ["200MB", "1.5 GiB", "2kb", "77", "3B", 2e8, 0]
    sizes = [as_bytes(size, "a budget") for size in given]
    assert sizes == [200_000_000, 3 << 29, 2000, 77, 3, 200_000_000, 0]


@pytest.mark.parametrize("bad", ["", "MB", "2 parsecs", "-1MB", -1, True, float("nan"), 2**63, []])
def test_bad_sizes(bad):
    with pytest.raises(ValueError, match="memory_budget must be"):
        ndl.capture(abs, bad)


@pytest.mark.default_allocator
def test_without_a_budget_a_large_step_makes_the_cheap_savings(no_gc):
    def wide():
        def unit():
            return nn.Sequential(nn.Linear(256, 256), nn.LayerNorm(256))

        return nn.Sequential(nn.Linear(6, 256), *(unit() for _ in range(8)), nn.Linear(256, 4))

    parts = wide, functools.partial(batch, rows=2048)
    plain, _, expected = train({"spare_work": 0}, *parts)
    plan, used, results = train({}, *parts)
    assert plain.recomputed == () and 0 < plan.extra_work <= 0.02
    assert used == plan.step_bytes < 0.95 * plain.step_bytes
    assert_all_close(results, expected)
    assert_identical(train({"rewrites": UNSPLIT}, *parts)[2], expected)


def test_a_budget_never_raises_memory():
    head, x, labels = nn.Linear(256, 20_000), ndl.empty(8192, 256), ndl.empty(8192, dtype="int64")

    def step():
        ndl.cross_entropy(head(x), labels).backward()

    free = ndl.capture(step).prepare()
    assert free.splits and free.step_bytes < ndl.capture(step, spare_work=0).prepare().step_bytes
    for budget in free.step_bytes, 2 * free.step_bytes, "1TB":
        assert ndl.capture(step, budget).prepare() == free


@pytest.mark.parametrize("name", ["deep", "transformer"])
def test_freezing_a_parameter_does_not_raise_the_smallest_budget(name):
    make_model, make_batch = (deep, _TALL) if name == "deep" else MODELS[name]

    def smallest(frozen):
        trainer = Trainer(None, make_model, _SGD)
        for parameter in trainer.model.parameters()[frozen]:
            parameter.requires_grad = False
        return smallest_budget(trainer.step, *make_batch(0))

    whole = smallest(slice(0))
    for frozen in slice(1), slice(2, 3), slice(-1, None), slice(-2), slice(1, None):
        assert smallest(frozen) <= whole


def test_a_long_unrolled_cell_fits_half_its_memory_with_few_repeats_and_gaps():
    cell, x = nn.LSTMCell(16, 32), ndl.empty(300, 8, 16)

    def step():
        state = None
        for inputs in x:
            state = cell(inputs, state)
        state[0].sum().backward()

    free = ndl.capture(step).prepare()
    half = ndl.capture(step, free.step_bytes // 2).prepare()
    assert half.step_bytes <= free.step_bytes // 2 and half.extra_work < 0.5
    assert half.arena_bytes < 1.1 * half.lower_bound_bytes


@pytest.mark.slow_on_gpu_schedule
def test_the_train_command_takes_a_budget(capsys):
    def result_of(*options):
        status = cli.main(["train", "--epochs", "1", "--batch-size", "256", "--json", *options])
        printed = capsys.readouterr()
        return printed.err if status else json.loads(printed.out.splitlines()[-1])

    smallest = result_of("--memory-budget", "1kB").rpartition("memory_budget=")[2].split()[0]
    small, eager = result_of("--memory-budget", smallest), result_of("--eager")
    assert small["peak_live_bytes"] < eager["peak_live_bytes"]
    assert small["test_accuracy"] == pytest.approx(eager["test_accuracy"], abs=0.02)
