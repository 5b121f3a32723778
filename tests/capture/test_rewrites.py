"""Each rewrite fires where it should, and keeps the values where it must hold back.

Launches are bounded only from above, so that a rewrite is free to get better.
"""

import pytest
from capture_support import plan_of, programs, tensor
from hypothesis import given, settings, strategies as st
from support import assert_close

import pyneedle as ndl
from pyneedle import nn
from pyneedle.capture import REWRITES


def test_dead_work_goes_and_writes_to_state_stay():
    def fn(x, state):
        (x @ x).exp().sum()
        state += x.sum()
        part = ndl.zeros(2, 3)
        part[0] = x[0]
        return part * 2

    plan = plan_of(fn, (3, 3), (), rewrites=["dead_work"])
    assert plan.launches <= plan.recorded_launches - 3 and "matmul" not in plan.kernels


def test_an_unused_dropout_still_draws():
    x, dropout = ndl.ones(64), nn.Dropout(0.5)
    expected = [dropout(x).tolist() for _ in range(2)][1]
    ndl.manual_seed(0)
    step = ndl.capture(lambda x: [dropout(x), dropout(x)][1])
    assert step(x).tolist() == expected and step.plan.kernels.count("dropout") == 1


def _overwrites_an_input(x, w, r):
    product = x @ w
    x += 1
    return product + r


def _adds_in_place(x, w, r):
    r += x @ w
    return r


def _product_is_kept(x, w, r):
    product = x @ w
    return product + r, product


X, W, R, B = (5, 3), (3, 5), (5, 5), (5,)
IMAGE, FILTER = (2, 4, 4, 3), (3, 3, 3, 4)
# A step, its arguments' shapes, and how many launches at least are folded away.
FOLDS = {
    "bias": (lambda x, w, b: x @ w + b, (X, W, B), 1),
    "all three": (lambda x, w, b, r: (r + (b + x @ w)).relu(), (X, W, B, R), 3),
    "an addend made later": (lambda x, w, r: x @ w + r.exp(), (X, W, R), 1),
    "batched": (lambda x, w, b: (x @ w + b).relu(), ((2, 5, 3), (2, 3, 5), B), 2),
    "reshaped": (lambda x, w, r: (x @ w).reshape(25) + r, (X, W, (25,)), 1),
    "both transposed": (lambda x, w, r: (x @ w).T + r.T, (X, W, R), 1),
    "conv": (
        lambda x, w, b, r: (ndl.conv(x, w) + b + r).relu(),
        (IMAGE, FILTER, (4,), (2, 4, 4, 4)),
        3,
    ),
    "conv shown as NCHW": (
        lambda x, w, b: ndl.conv2d(x.permute(0, 3, 1, 2), w, padding=1) + b.reshape(4, 1, 1),
        (IMAGE, FILTER, (4,)),
        1,
    ),
    "a row that is no channel": (
        lambda x, w, b: ndl.conv2d(x.permute(0, 3, 1, 2), w, padding=1) + b,
        (IMAGE, FILTER, (4,)),
        0,
    ),
    "a column": (lambda x, w, b: x @ w + b[:, None], (X, W, B), 0),
    "a stepped bias": (lambda x, w, b: x @ w + b[::2], (X, W, (10,)), 0),
    "one transposed": (lambda x, w, r: x @ w + r.T, (X, W, R), 0),
    "a second bias": (lambda x, w, b: x @ w + b + b, (X, W, B), 1),
    "an add after the ReLU": (lambda x, w, r: (x @ w).relu() + r, (X, W, R), 1),
    "a broadcast product": (lambda x, w, r: x @ w + r, (X, W, (2, 5, 5)), 0),
    "a part": (lambda x, w: (x @ w)[1:].relu(), (X, W), 0),
    "reversed": (lambda x, w: (x @ w)[::-1].relu(), (X, W), 0),
    "added to itself": (lambda x, w: (p := x @ w) + p, (X, W), 0),
    "an overwritten input": (_overwrites_an_input, (X, W, R), 0),
    "in place": (_adds_in_place, (X, W, R), 0),
    "a kept product": (_product_is_kept, (X, W, R), 0),
}


@pytest.mark.parametrize("name", FOLDS)
def test_epilogues(name):
    fn, shapes, folds = FOLDS[name]
    plan = plan_of(fn, *shapes, rewrites=["epilogues"])
    assert plan.recorded_launches - plan.launches == plan.rewrites["epilogues"] >= folds


def test_a_deep_product_keeps_its_values():
    plan = plan_of(lambda x, w, r, b: (x @ w + r + b).relu(), (8, 8192), (8192, 8), (8, 8), (8,))
    assert plan.rewrites["epilogues"] >= 1


@pytest.mark.parametrize("training", [True, False])
def test_a_relu_joins_the_batch_norm_before_it(training):
    def run(capture):
        norm = nn.BatchNorm2d(3).train(training)

        @capture
        def step(x):
            y = ndl.relu(norm(x))
            (y * y + y).sum().backward()
            return y

        results = [step(tensor(4, 3, 2, 2, seed=i)) for i in range(2)]
        return step, [*results, norm.weight.grad, norm.bias.grad, norm.running_var]

    step, results = run(ndl.capture)
    for actual, expected in zip(results, run(lambda fn: fn)[1], strict=True):
        assert_close(actual, expected.numpy())
    assert step.plan.rewrites["epilogues"] >= 1 and step.plan.rewrites["relu_gates"] >= 1


def test_the_gate_of_a_relu_after_a_residual_add_stays_outside_the_batch_norm():
    norm = nn.BatchNorm1d(3)

    def fn(x, r):
        y = ndl.relu(norm(x) + r)
        (y * y + y).sum().backward(accumulate=False)
        return norm.weight.grad, norm.bias.grad

    assert plan_of(fn, (9, 3), (9, 3)).rewrites["relu_gates"] == 0


def _overwrites_between(x, y):
    doubled = x * 2
    x += y
    return doubled + x


def _shifts_in_place(x):
    x[1:] = x[:-1] * 2
    return x


def _long_chain(x):
    for i in range(30):
        x = (x + i).sin()
    return x


def _host_step_between(x):
    doubled = x * 2
    ndl.host_step(lambda x: None, x)
    return doubled + 1


# A step, its arguments' shapes, and how many launches at most are left.
MERGES = {
    "a chain": (lambda x, y: ((x * 2 + y).tanh() - 2) / 3, (X, X), 1),
    "a diamond": (lambda x: (h := x + 1) * h.sigmoid(), (X,), 1),
    "a mask": (lambda x, y: ndl.where(x > y, x * 2, y), (X, X), 1),
    "through views": (lambda x, y: (x + y).T[1:, ::2].exp(), (X, (3,)), 1),
    "through a reshape": (lambda x: (x * 2).reshape(3, 5) + 1, (X,), 1),
    "a constant": (lambda x: x + ndl.ones(3), (X,), 1),
    "a reshape across a broadcast": (lambda x, y: (x + y).reshape(15).exp(), (X, (3,)), 2),
    "two views of one result": (lambda r: (h := r * 2) + h.T, (R,), 2),
    "reversed": (lambda x: (x * 2)[::-1] + 1, (X,), 2),
    "work under a broadcast": (lambda x, y: x + y.exp(), (X, (3,)), 2),
    "a cast that rounds": (lambda x, y: (x * 9).astype("uint8") * y, (X, X), 2),
    "too many inputs": (lambda *xs: sum(xs[1:], xs[0]), (X,) * 7, 2),
    "too many values": (_long_chain, (X,), 5),
    "an overwritten input": (_overwrites_between, (X, X), 3),
    "an overlapping output": (_shifts_in_place, ((600,),), 2),
    "a host step": (_host_step_between, (X,), 3),
}


@pytest.mark.parametrize("name", MERGES)
def test_elementwise_merging(name):
    fn, shapes, launches = MERGES[name]
    assert plan_of(fn, *shapes, rewrites=["elementwise"]).launches <= launches


@pytest.mark.default_allocator
def test_a_dying_input_is_overwritten_only_element_for_element():
    def chain(x):
        return ((x @ x).tanh() * 2).sum(0)

    apart, shared = (plan_of(chain, (32, 32), rewrites=names) for names in ([], ["in_place"]))
    assert shared.rewrites == {"in_place": 2} and shared.arena_bytes < apart.arena_bytes
    crossed = plan_of(lambda x: ((p := x @ x) + p.T).sum(0), (32, 32), rewrites=["in_place"])
    assert crossed.rewrites == {"in_place": 0}


@settings(max_examples=100)
@given(programs(), st.just(REWRITES) | st.sets(st.sampled_from(REWRITES)))
def test_random_programs_keep_their_values(fn, rewrites):
    plan = plan_of(fn, (4, 4), (4, 4), (4, 4), rewrites=rewrites)
    assert set(plan.rewrites) == set(rewrites)


def test_the_summary_tells_what_the_profiler_sees():
    step = ndl.capture(lambda x: ((x @ x + x).relu() * 2 + 1).sum(0))
    x = tensor(8, 8)
    step(x)
    with ndl.profile() as profile:
        step(x)
    assert step.plan.launches == len(step.plan.kernels) <= 3
    assert all(kernel in profile.summary() for kernel in step.plan.kernels)
    assert f"{step.plan.launches} launches, of 6 recorded" in str(step.plan)
    assert tuple(step.plan.rewrites) == REWRITES
