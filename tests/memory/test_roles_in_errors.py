"""An out-of-memory error totals bytes by role, with or without a trace, and for a captured step."""

import collections
import contextlib
import gc
import itertools

import pytest
from memory_support import KIB, MIB, line_of

import pyneedle as ndl
from pyneedle import nn
from pyneedle._core import testing

pytestmark = [pytest.mark.default_allocator, pytest.mark.usefixtures("no_gc")]

WIDTH, ROWS, DEPTH = 256, 128, 12
WEIGHT, ACTIVATION = 4 * WIDTH * WIDTH, 4 * ROWS * WIDTH


@pytest.fixture(autouse=True)
def quick_scans():
    """A failing allocation looks through the heap, which is slow with all of PyTorch in it."""
    gc.freeze()
    yield
    gc.unfreeze()


def deep():
    layers = [(nn.Linear(WIDTH, WIDTH, bias=False), nn.Tanh()) for _ in range(DEPTH)]
    return nn.Sequential(*(layer for pair in layers for layer in pair))


def failure_of(work, *arguments):
    with pytest.raises(ndl.OutOfMemoryError) as caught:
        work(*arguments)
    error = caught.value.with_traceback(None)
    del caught
    assert sum(error.live_by_role.values()) == error.live_bytes
    return error


def live_by_role():
    return collections.Counter(failure_of(ndl.empty, 2**50).live_by_role)


def no_room():
    ndl.memory.empty_cache()
    return ndl.memory.limit(ndl.memory.stats().reserved_bytes)


@pytest.mark.parametrize("is_traced", [False, True])
def test_weights_state_gradients_activations_and_inputs_are_told_apart(is_traced):
    before = live_by_role()
    with ndl.memory.trace() if is_traced else contextlib.nullcontext():
        model, x = deep(), ndl.randn(ROWS, WIDTH)
        optimiser = ndl.optim.Adam(model.parameters())
        model(x).sum().backward()
        y = model(x)
        added = live_by_role() - before
    assert added.pop("optimiser state") == pytest.approx(2 * DEPTH * WEIGHT, abs=8 * KIB)
    assert added == {
        "parameter": DEPTH * WEIGHT,
        "gradient": DEPTH * WEIGHT,
        "activation": DEPTH * ACTIVATION,
        "input": ACTIVATION,
    }
    assert optimiser.t == 0 and y.requires_grad


def test_the_totals_come_first_and_many_small_activations_are_not_left_out():
    weights = [nn.Parameter(ndl.empty(2 * MIB + n)) for n in range(5)]
    kept = [weights[0][: 64 * KIB + n].tanh() for n in range(200)]
    error = failure_of(ndl.empty, 2**50)
    assert {holder.role for holder in error.holders} == {"parameter"}
    by_role, holders = str(error).split("Live, by role:\n")[1].split("Largest holders:")
    size = ndl.memory.format_bytes(error.live_by_role["activation"])
    assert by_role.split()[:2] == size.split() and "activation" in holders
    assert error.live_by_role["activation"] >= len(kept) * 256 * KIB


def test_gradients_on_their_way_through_backward_count_as_gradients():
    class Greedy(ndl.autograd.Op):
        def compute(self, a):
            return a.copy(a.dtype)

        def gradient(self, grad, node):
            seen.append(live_by_role() - before)
            return (grad,)

    before, seen = live_by_role(), []
    model, x = deep(), ndl.randn(ROWS, WIDTH, requires_grad=True)
    model(Greedy()(x)).sum().backward()
    assert seen[0]["gradient"] == pytest.approx(DEPTH * WEIGHT + ACTIVATION, abs=KIB)
    assert "other" not in seen[0]


def test_wherever_a_step_fails_its_roles_are_those_of_a_trace():
    model = nn.Sequential(nn.Linear(64, 128), nn.LayerNorm(128), nn.Tanh(), nn.Linear(128, 64))
    x = ndl.randn(ROWS, 64)

    def roles_at(allocation):
        try:
            testing.refuse_allocations_after(allocation)
            model(x).sum().backward()
        except ndl.OutOfMemoryError as error:
            return error.live_by_role
        finally:
            testing.refuse_allocations_after(-1)
            model.zero_grad()

    for allocation in itertools.count():
        with ndl.memory.trace():
            traced = roles_at(allocation)
        assert roles_at(allocation) == traced, allocation
        if traced is None:
            break
    assert allocation > 10


def test_a_hand_written_optimiser_running_statistics_an_arena_and_the_rest():
    class Nested(ndl.optim.Optimizer):
        def __init__(self, params):
            super().__init__(params)
            self.state = {p: {"moments": [ndl.zeros_like(p)]} for p in self.params}

    before, x = live_by_role(), ndl.randn(ROWS, WIDTH)
    optimiser, norm = Nested([ndl.zeros(MIB, requires_grad=True)]), nn.BatchNorm1d(KIB)
    step = ndl.capture(lambda x: (x @ x.T @ x).tanh())
    result = step(x)
    assert live_by_role() - before == {
        "parameter": 4 * MIB
        + sum(-(-t.numpy().nbytes // 256) * 256 for t in norm.state_dict().values()),
        "optimiser state": 4 * optimiser.params[0].size,
        "arena": step.plan.arena_bytes,
        "input": ACTIVATION,
        "other": 4 * result.size,
    }


def training(**options):
    model, calls = deep(), []
    optimiser = ndl.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)

    def train(x):
        calls.append(None)
        model(x).sum().backward()  # the model
        optimiser.step()
        optimiser.zero_grad()

    return ndl.capture(train, **options), calls


@pytest.mark.parametrize("options", [{}, {"static": True}, {"arena": False}], ids=str)
@pytest.mark.parametrize("is_traced", [False, True])
def test_a_budget_that_cannot_be_met_says_what_is_live_and_what_the_step_holds(options, is_traced):
    before, x = live_by_role(), ndl.randn(8 * ROWS, WIDTH)
    step, calls = training(memory_budget="100KiB", **options)
    with ndl.memory.trace() if is_traced else contextlib.nullcontext() as trace:
        error = failure_of(step, x)
    assert len(calls) == 1 and step.plan is None
    assert error.live_by_role["parameter"] - before["parameter"] == DEPTH * WEIGHT
    plan = training(memory_budget=error.requested_bytes)[0].prepare(x)
    assert sum(error.step_by_role.values()) == plan.step_bytes
    # The smallest plan takes a few rows at a time, so it gathers all the weights' gradients.
    assert error.step_by_role["gradient"] >= DEPTH * WEIGHT and error.step_by_role["activation"]
    assert (error.file, error.line) == (__file__, line_of("the model"))
    assert "# the model" in str(error).split("The lines that hold most:\n")[1].splitlines()[0]
    if is_traced:
        (finding,) = trace.findings()
        assert (finding.cause, finding.line) == ("memory_budget", error.line)
        assert (finding.limit_bytes, finding.bytes) == (100 * KIB, error.requested_bytes)
        assert finding.message == f"Out of memory: {error}"


@pytest.mark.parametrize("static", [False, True])
def test_a_step_that_cannot_get_its_arena_says_what_would_fill_it(static):
    x, (step, _) = ndl.randn(8 * ROWS, WIDTH), training(static=static)
    with no_room():
        error = failure_of(step, x)
    assert "Asked for: a captured step's arena" in str(error)
    assert sum(error.step_by_role.values()) == step.plan.step_bytes
    assert error.step_by_role["activation"] >= (DEPTH - 1) * 8 * ACTIVATION
    assert "# the model" in str(error) and "pyneedle trace" not in str(error)


def test_a_later_call_keeps_no_lines_and_says_how_to_get_them():
    x, (step, _) = ndl.randn(8 * ROWS, WIDTH), training()
    step.prepare(x[:2])
    with no_room():
        error = failure_of(step, x)
        with ndl.memory.trace() as trace:
            failure_of(step, x)
    assert error.step_by_role["temporary"] == step.plan.lower_bound_bytes
    assert str(error).count("pyneedle trace") == 1 and str(error).endswith("ndl.memory.trace().")
    (finding,) = trace.findings()
    assert "# the model" in finding.message
