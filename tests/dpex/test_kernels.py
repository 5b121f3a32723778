"""numba-dpex kernels on our buffers. `make test-dpex` runs these, in the build that they need."""

import math

import numba_dpex
import numpy as np
import pytest
import torch
from support import ROOT, assert_matches_torch, randn, run_command

import pyneedle as ndl
from pyneedle._core import testing


@ndl.dpex.kernel
def axpy(item, factor, x, y):
    i = item.get_id(0)
    y[i] += factor * x[i]


@ndl.dpex.kernel
def gate(item, x, y, out):
    i, j = item.get_id(0), item.get_id(1)
    out[i, j] = x[i, j] * math.tanh(y[i, j])


@ndl.dpex.kernel
def gate_backward(item, x, y, out, grad, x_grad, y_grad):
    i, j = item.get_id(0), item.get_id(1)
    t = math.tanh(y[i, j])
    x_grad[i, j] = grad[i, j] * t
    y_grad[i, j] = grad[i, j] * x[i, j] * (1 - t * t)


@ndl.dpex.kernel
def pick(item, x, columns, out):
    i = item.get_id(0)
    out[i] = x[i, columns[i]]


@ndl.dpex.kernel
def pick_backward(item, x, columns, out, grad, x_grad):
    i = item.get_id(0)
    x_grad[i, columns[i]] = grad[i]


gated = ndl.dpex.KernelOp(gate, gate_backward)


def test_a_kernel_works_in_place_after_queued_work_and_allocates_nothing():
    x, whole = ndl.zeros(4), ndl.ones(9)
    testing.close_gate(x.device, 0.2)
    x += 3
    ndl.memory.reset_peak()
    y = whole[1::2]
    ndl.dpex.launch(axpy, 4, 2.0, x, y, updates=[y])
    stats = ndl.memory.stats()
    assert stats.peak_live_bytes == stats.live_bytes
    assert whole.tolist() == [1, 7] * 4 + [1]
    ndl.dpex.launch(axpy, numba_dpex.Range(2), 1.0, x, y, updates=y)
    ndl.dpex.launch(axpy, 0, 1.0, x, y, updates=y)
    assert y.tolist() == [10, 10, 7, 7]


def test_autograd_notices_a_kernels_write():
    x = ndl.Tensor(randn(4))
    loss = (x * x).sum()
    ndl.dpex.launch(axpy, 4, 1.0, ndl.ones(4), x, updates=[x])
    with pytest.raises(RuntimeError, match="changed in place"):
        loss.backward()


@pytest.mark.parametrize("layout", ["contiguous", "transposed", "reversed"])
def test_an_op_matches_torch(layout):
    arrays = randn(5, 7), randn(5, 7, seed=1)
    assert_matches_torch(gated, lambda x, y: x * torch.tanh(y), *arrays, layout=layout)


def test_an_op_may_take_indices_and_have_a_shape_of_its_own():
    op = ndl.dpex.KernelOp(pick, pick_backward, shape=lambda x, columns: columns)
    columns = np.array([2, 0, 1, 2])
    assert_matches_torch(op, lambda x, c: x[torch.arange(4), c], randn(4, 3), columns)


def test_a_second_derivative_is_refused_by_the_kernels_name():
    x = ndl.Tensor(randn(2, 2))
    gated(x, x).sum().backward(create_graph=True)
    with pytest.raises(NotImplementedError, match="gate has no second derivative"):
        x.grad.sum().backward()


@pytest.mark.parametrize("accumulate", [True, False])
def test_every_replay_runs_the_kernels_and_leaks_nothing(no_gc, accumulate):
    weight = ndl.Tensor(randn(3, 4))

    def step(x):
        gated(x, weight).sum().backward(accumulate=accumulate)
        return weight.grad

    captured = ndl.capture(step)
    expected = 0
    for seed in range(5):
        values = randn(3, 4, seed=seed + 1)
        gradient = values * (1 - np.tanh(weight.numpy()) ** 2)
        expected = expected + gradient if accumulate else gradient
        np.testing.assert_allclose(captured(ndl.asarray(values)).numpy(), expected, atol=1e-6)
    before = ndl.memory.stats().live_bytes
    for run in (step, captured) * 3:
        run(ndl.asarray(values))
    assert ndl.memory.stats().live_bytes == before


def test_bad_arguments_are_refused():
    x = ndl.ones(4)
    for updates in ([], [ndl.ones(4)]):
        with pytest.raises(ValueError, match="updates must list"):
            ndl.dpex.launch(axpy, 4, 1.0, x, x, updates=updates)
    with pytest.raises(ValueError, match="three extents"):
        ndl.dpex.launch(axpy, (1, 1, 1, 1), 1.0, x, x, updates=x)


def test_the_example_learns():
    result = run_command(ROOT / "examples/dpex_kernel.py")
    assert result.returncode == 0, result.stderr
    assert float(result.stdout.split()[-1]) < 0.02
