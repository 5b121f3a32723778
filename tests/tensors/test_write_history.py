"""Writes among many live views: their gradients, and the work that they take."""

import contextlib
import random

import numpy as np
import pytest
import torch
from capture_support import assert_runs_as_eager, both_ways
from support import assert_close, exact, randn

import pyneedle as ndl
from pyneedle.autograd.node import next_serial

VIEWS = [
    lambda v: v[1:],
    lambda v: v[::2],
    lambda v: v[..., :2],
    lambda v: v[-1] if v.ndim > 1 else v[:],
    lambda v: v.T if v.ndim == 2 else v[None],
    lambda v: v.detach() * 0.5,
]


def random_program(seed):
    def program(x, w):
        rng, views, total = random.Random(seed), [x * x], x.sum() * w.sum()
        for _ in range(24):
            at, value = rng.randrange(len(views)), rng.choice([w[0] * w[1], w[2], 0.5])
            if rng.random() < 0.3:
                value = rng.choice(views).sum() * 0.1
            match rng.randrange(10):
                case 0:
                    views[at] += value
                case 1:
                    views[at][1:] -= value
                case 2:
                    views[at][:2] *= value
                case 3:
                    views[at][..., 1:] = value
                case 4:
                    total = (
                        total + (views[at].broadcast_to((2, *views[at].shape)) * 0.3).sin().sum()
                    )
                case 5 if len(views) > 3:
                    del views[at]
                case _ if min(views[at].shape) > 0:
                    views.append(rng.choice(VIEWS)(views[at]))
        return total + sum((view * 0.3).sin().sum() for view in rng.sample(views, len(views) // 2))

    return program


def derivatives(program, make, grad):
    inputs = make(randn(4, 3, dtype="float64")), make(randn(3, dtype="float64"))
    result = program(*inputs)
    plain = grad(result, inputs, retain_graph=True)
    first = grad(result, inputs, create_graph=True)
    return [result, *plain, *first, *grad(sum((each * each).sum() for each in first), inputs)]


@pytest.mark.parametrize("seed", range(16))
def test_random_writes_through_views_match_torch(seed, no_gc):
    before, program = ndl.memory.stats().live_bytes, random_program(seed)
    expected = derivatives(
        program, lambda values: torch.tensor(values, requires_grad=True), torch.autograd.grad
    )
    for pair in zip(derivatives(program, exact, ndl.autograd.grad), expected, strict=True):
        assert_close(*pair)
    del pair
    assert ndl.memory.stats().live_bytes == before


@both_ways
@pytest.mark.parametrize("seed", range(4))
def test_they_are_the_same_when_captured_and_checkpointed(seed, static):
    program = random_program(seed)

    def scenario(capture):
        def step(x, w):
            return [
                ndl.autograd.grad(y, [x, w]) for y in (program(x, w), ndl.checkpoint(program, x, w))
            ]

        run = capture(step)
        results = [run(ndl.Tensor(randn(4, 3, seed=i)), ndl.Tensor(randn(3))) for i in range(2)]
        for plain, checkpointed in zip(*results[1], strict=True):
            assert_close(checkpointed, plain.numpy(), 0)
        return results

    assert_runs_as_eager(scenario, static=static, rewrites=False)


def through_live_rows(base, w):
    for row in [base[i] for i in range(len(base))]:
        row += w


def by_index(base, w):
    for i in range(len(base)):
        base[i] = w
        base[i] -= w * w
        base[i] *= w


@pytest.mark.parametrize("write", [through_live_rows, by_index])
def test_the_work_of_a_write_depends_on_neither_the_views_nor_the_base(write):
    def work(rows):
        x, w, first = ndl.Tensor(randn(rows, 64)), ndl.Tensor(randn(64)), next_serial()

        with ndl.memory.trace() as trace:
            write(base := x * 1, w)
            base.backward()
        sizes = [each.bytes for each in trace.allocations()]
        return np.array([next_serial() - first, len(sizes), sum(sizes)])

    few, more, most = map(work, (16, 32, 48))
    assert (most - more).tolist() == (more - few).tolist()


def test_a_write_at_picked_rows_takes_no_copy_of_the_base():
    base, w = ndl.Tensor(randn(1000, 64)) * 1, ndl.Tensor(randn(64))
    with ndl.memory.trace() as trace:
        base[[3, 5, 3]] = w
    assert sum(each.bytes for each in trace.allocations() if each.allocated_at is not None) < 4096
    assert ndl.autograd.grad(base, w)[0].tolist() == [2] * 64


def test_a_written_base_gets_the_gradients_of_its_views_since_the_write():
    def program(x, grad):
        base = x * x
        early, written = base[1:], base[0]
        written *= 3
        before = (base * 0.5).sin().sum()
        written += 1
        total = before + (early * early).sum() + written.sin().sum() + base[:, 1].sum()
        first = grad(total, [base, early, x], create_graph=True)
        return [*first, *grad((first[0] * first[0]).sum(), x)]

    values = randn(3, 2, dtype="float64")
    expected = program(torch.tensor(values, requires_grad=True), torch.autograd.grad)
    for pair in zip(program(exact(values), ndl.autograd.grad), expected, strict=True):
        assert_close(*pair)


class Reverse(ndl.TensorOp):
    def compute(self, x):
        return x

    def gradient(self, out_grad, node):
        return -out_grad


def test_a_write_does_not_lead_a_gradient_around_a_users_op():
    x = ndl.Tensor([1.0, 2.0, 3.0])
    reversed_ = Reverse()(base := x * 1)
    base[0] = 0
    assert ndl.autograd.grad(base, x)[0].tolist() == [0, 1, 1]
    with pytest.raises(RuntimeError, match="Reverse needs its output"):
        reversed_.backward()


def test_a_constant_view_gets_a_graph_only_where_it_is_written():
    x = ndl.Tensor([1.0, 2.0, 3.0])
    tail = (base := x * 1)[1:]
    tail.requires_grad = False
    base[2] += x[0]
    assert ndl.autograd.grad(tail, x)[0].tolist() == [1, 0, 1]


def test_an_outdated_view_may_be_frozen_or_rebound():
    w, base = ndl.Tensor(1.0), ndl.zeros(4)
    frozen, rebound = base[:2], base[2:]
    base[2] = w
    frozen.requires_grad, rebound.data = False, ndl.zeros(2)
    base[0] = 2 * w
    base[3] = 4 * w
    assert [ndl.autograd.grad(view, w)[0].item() for view in (frozen, rebound, base)] == [2, 1, 7]


def test_a_captured_call_that_fails_takes_its_writes_out_of_the_graph():
    w, base = ndl.Tensor(1.0), ndl.zeros(3)
    used, unused = base[:2], base[1:]
    base[1] = w
    assert used.sum().requires_grad

    def fail():
        base[...] = 10 * w
        unused.sum()
        raise KeyError

    with contextlib.suppress(KeyError):
        ndl.capture(fail)()
    base[1] += 2 * w
    assert [ndl.autograd.grad(view, w)[0].item() for view in (base, used, unused)] == [3, 3, 3]
