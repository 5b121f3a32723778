"""A plan's footprint is known before anything runs, and is what the allocator then counts."""

import gc

import pytest
from capture_support import batch, both_ways, mlp, tensor

import pyneedle as ndl
from pyneedle import nn
from pyneedle.capture import footprint

pytestmark = pytest.mark.default_allocator


def padded(*tensors):
    return sum(-(-each.size * each.dtype.itemsize // 256) * 256 for each in tensors)


@pytest.fixture
def peak_of():
    """The peak of `call()`, less what was live before the test."""
    ndl.rand(1)  # the generator's state is the process's
    gc.collect()
    before = ndl.memory.stats().live_bytes

    def measure(call):
        gc.collect()
        ndl.memory.reset_peak()
        call()
        return ndl.memory.stats().peak_live_bytes - before

    return measure


def training(model, optimiser, clears="after"):
    def train(x, y):
        if clears == "before":
            model.zero_grad()
        loss = nn.SoftmaxLoss()(model(x), y)
        loss.backward()
        if optimiser is not None:
            optimiser.step()
        if clears == "after":
            model.zero_grad()
        return loss

    return train


def foreseen(peak_of, step, *arguments):
    found = step.prepare(*arguments).footprint
    assert peak_of(lambda: step(*arguments)) == found.total_bytes
    assert step.plan.footprint == found
    return found


@both_ways
@pytest.mark.parametrize("options", [{}, {"arena": False}, {"memory_budget": 90_000}], ids=str)
@pytest.mark.parametrize(("name", "moments"), [("SGD", 1), ("Adam", 2)])
def test_each_part_of_a_training_step(peak_of, static, options, name, moments):
    model, (x, y) = mlp(dropout=0), batch(rows=256)
    weights = model.parameters()
    settings = {"momentum": 0.9} if name == "SGD" else {}
    optimiser = getattr(ndl.optim, name)(weights, **settings)
    step = ndl.capture(training(model, optimiser), static=static, **options)
    found = foreseen(peak_of, step, x, y)
    assert found.weight_bytes == padded(*model.state_dict().values())
    counts = len(weights) if name == "Adam" else 0
    assert found.state_bytes == moments * padded(*weights) + 256 * (counts + 1)  # and the rate
    assert (found.argument_bytes, found.result_bytes) == (padded(x, y), 256)
    assert (found.gradient_bytes, found.gradient_bytes_in_arena) == (0, padded(*weights))
    assert found.arena_bytes == (step.plan.arena_bytes or step.plan.lower_bound_bytes)
    assert f"Footprint: {ndl.memory.format_bytes(found.total_bytes)}" in str(step.plan)
    assert "that pass through the arena" in str(step.plan)


@both_ways
def test_tied_and_frozen_weights_and_views_of_one_buffer_count_once(peak_of, static):
    model = nn.Sequential(*(nn.Linear(32, 32, bias=False) for _ in range(3)))
    first, second, frozen = model.children()
    second.weight = first.weight
    frozen.requires_grad_(False)
    optimiser, data = ndl.optim.Adam(model.parameters()), tensor(100, 32)

    def train(x, y):
        (model(x) * y).sum().backward()
        optimiser.step()
        optimiser.zero_grad()

    found = foreseen(peak_of, ndl.capture(train, static=static), data[:10], data[50:60])
    assert found.weight_bytes == padded(first.weight, frozen.weight)
    assert found.argument_bytes == padded(data)
    assert found.gradient_bytes_in_arena == padded(first.weight)


@both_ways
@pytest.mark.parametrize("clears", ["before", "never"])
@pytest.mark.parametrize("steps", [False, True])
def test_gradients_that_are_left_and_that_are_found(peak_of, static, clears, steps):
    model, arguments = mlp(dropout=0), batch()
    optimiser = ndl.optim.SGD(model.parameters()) if steps else None
    step = ndl.capture(training(model, optimiser, clears), static=static)
    first = foreseen(peak_of, step, *arguments)
    assert (first.gradient_bytes, first.gradient_bytes_in_arena) == (padded(*model.parameters()), 0)
    assert "gradients, outside the arena" in str(first)
    for _ in range(3):  # with no `prepare`
        assert peak_of(lambda: step(*arguments)) == step.plan.footprint.total_bytes
    step.reset()
    assert foreseen(peak_of, step, *arguments).gradient_bytes >= first.gradient_bytes


@both_ways
def test_state_that_is_yet_to_be_made(peak_of, static):
    model, arguments = mlp(dropout=0), batch()
    optimiser = ndl.optim.SGD(model.parameters())
    optimiser.momentum = 0.9
    assert not optimiser.u
    found = foreseen(peak_of, ndl.capture(training(model, optimiser), static=static), *arguments)
    assert (found.state_bytes, found.result_bytes) == (padded(*model.parameters()) + 256, 256)


class Momentum(ndl.optim.Optimizer):
    def __init__(self, params):
        super().__init__(params)
        self.u = {}

    def step(self):
        with ndl.no_grad():
            for p in self.params:
                self.u[p] = 0.9 * self.u.get(p, 0) + p.grad
                p -= 0.01 * self.u[p]


def test_a_hand_written_optimiser_has_its_old_and_its_new_state(peak_of):
    model, arguments = mlp(dropout=0), batch()
    step = ndl.capture(training(model, Momentum(model.parameters())))
    for copies in (1, 2):
        step.reset()
        found = foreseen(peak_of, step, *arguments)
        assert found.state_bytes == copies * padded(*model.parameters())


@both_ways
def test_only_the_first_two_calls_of_a_plan_are_measured(static, monkeypatch):
    measured, measure = [], footprint._measure
    monkeypatch.setattr(
        footprint, "_measure", lambda *a, **k: measured.append(None) or measure(*a, **k)
    )
    step = ndl.capture(lambda x: x.tanh().sum(), static=static)
    for rows in (64, 128):
        for _ in range(5):
            step(tensor(rows, 4))
    assert len(measured) == 4
    assert [plan.footprint.argument_bytes for plan in step.plans] == [2048, 1024]
