"""Reductions, column kernels and row kernels, at the sizes where a schedule changes path."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import assert_close, assert_matches_torch, randn, tensor_in_layout

import pyneedle as ndl
from pyneedle import nn, ops

REDUCED = [
    ((1,), None),
    ((70_000,), None),
    ((70_001,), None),
    ((300, 3), 1),
    ((3, 300), 0),
    ((37, 100), 1),
    ((2100, 260), 1),
    ((3, 20_004), 1),
    ((1000, 37), 0),
    ((9000, 3), 0),
    ((2500, 40), 0),
    ((3, 2100, 5), 1),
    ((5, 700), 0),
    ((90, 4, 20), 1),
    ((70, 67, 3), 1),
]


def constant(values, layout="contiguous"):
    return tensor_in_layout(values, layout, requires_grad=False)


def unaligned(tensor):
    """The same values, dense, one element past an aligned address."""
    flat = tensor.reshape((-1,))
    return ndl.cat([flat[:1], flat])[1:].reshape(tensor.shape)


@pytest.mark.parametrize("layout", ["contiguous", "transposed", "offset", "reversed"])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        *REDUCED,
        ((30, 3, 700), (0, 2)),
        ((9, 4, 300, 6), (0, 2)),
        ((900, 9, 9), (0, 2)),
        ((41, 70, 100), (0, 2)),
    ],
)
def test_totals(shape, axes, layout):
    values = randn(*shape) + np.float32(1)
    x = constant(values, layout)
    assert_close(x.sum(axes), values.sum(axes, dtype="float64"), 1e-6)
    assert_close(x.mean(axes), values.mean(axes, dtype="float64"), 1e-6)
    assert_close(x.max(axis=axes), values.max(axes), 0)
    assert_close(x.min(axis=axes), values.min(axes), 0)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "int64", "float64"])
@pytest.mark.parametrize(("shape", "axis"), [((40_000,), 0), ((2500, 9), 0), ((9, 50), 1)])
def test_other_dtypes(shape, axis, dtype):
    values = np.random.default_rng(0).integers(-99, 99, shape).astype(dtype)
    x = constant(values)
    for name in ("sum", "mean", "max", "min", "argmax", "argmin"):
        assert_close(getattr(x, name)(axis=axis), getattr(values, name)(axis))


@pytest.mark.parametrize("layout", ["contiguous", "transposed", "stepped"])
@pytest.mark.parametrize(("shape", "axis"), REDUCED)
def test_the_first_extreme_or_nan_wins(shape, axis, layout):
    tied = randn(*shape).round()
    with_nan = np.where(randn(*shape, seed=1) > 3, np.float32("nan"), tied)
    for values in (tied, with_nan, np.full_like(tied, -np.inf)):
        x = constant(values, layout)
        for name in ("argmax", "argmin", "max", "min"):
            assert_close(getattr(x, name)(axis=axis), getattr(values, name)(axis), 0)


@pytest.mark.parametrize(("shape", "axis"), [((3_000_000,), 0), ((400_000, 8), 0)])
def test_a_long_sum_keeps_its_digits(shape, axis):
    values = np.full(shape, 0.1, "float32")
    assert_close(constant(values).sum(axis), values.sum(axis, dtype="float64"), 1e-6)


COLUMNS = [(2, 1030), (100, 100), (1024, 12), (2049, 1), (2500, 64), (4200, 70), (40_000, 8)]


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("shape", COLUMNS)
def test_batch_norm(shape, training):
    x = randn(*shape) + np.linspace(-9, 9, shape[0], dtype="float32")[:, None]
    weight, bias = (randn(shape[1], seed=seed) for seed in (1, 2))
    running = ndl.Tensor(bias), ndl.Tensor(weight**2 + 1)
    state = torch.tensor(bias).double(), torch.tensor(weight**2 + 1).double()
    # Two rows normalise to -1 and 1, so all of their gradient comes from eps.
    eps = 50 if shape[0] == 2 else 1e-5
    assert_matches_torch(
        lambda *tensors: ndl.batch_norm(*tensors, *running, training, 0.25, eps),
        lambda x, *affine: F.batch_norm(x, *state, *affine, training, 0.25, eps),
        x,
        weight,
        bias,
    )
    assert_close(running[0], state[0])
    assert_close(running[1], state[1])


@pytest.mark.parametrize("rows", [1000, 9000])
def test_batch_norm_of_large_noisy_values(rows):
    x = randn(rows, 4) + np.float32(1e4)
    expected = (x - x.mean(0, dtype="float64")) / x.std(0, dtype="float64")
    assert_close(nn.BatchNorm1d(4)(ndl.Tensor(x)), expected, 1e-3)  # x's last digit is 1e-3


@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize("shape", COLUMNS)
def test_bias_gradient(shape, relu):
    # Whole numbers and halves, so that no output is near enough to zero to round across it.
    x, weight = randn(shape[0], 2).round(), randn(2, shape[1]).round()
    assert_matches_torch(
        lambda x, w, b: ops.linear(x, w, b, relu=relu),
        lambda x, w, b: (x @ w + b).relu() if relu else x @ w + b,
        x,
        weight,
        np.full(shape[1], 0.5, "float32"),
    )


ROWS = [(100, 10), (600, 10), (70, 64), (2100, 12), (9, 1000), (2050, 1028), (2, 50_000)]


@pytest.mark.parametrize("shape", ROWS)
def test_row_kernels(shape):
    x, weight, bias = randn(*shape), randn(shape[1], seed=1), randn(shape[1], seed=2)
    labels = np.random.default_rng(0).integers(shape[1], size=shape[0])
    assert_matches_torch(
        ops.layer_norm, lambda x, w, b: F.layer_norm(x, w.shape, w, b), x, weight, bias
    )
    assert_matches_torch(ops.softmax, lambda x: x.softmax(-1), 3 * x)
    assert_matches_torch(
        lambda x: nn.SoftmaxLoss()(x, ndl.Tensor(labels)),
        lambda x: F.cross_entropy(x, torch.tensor(labels)),
        3 * x,
    )


def test_cross_entropy_of_more_rows_than_tasks():
    x, labels = randn(4100, 1025), np.arange(4100) % 1025
    expected = F.cross_entropy(torch.tensor(x).double(), torch.tensor(labels))
    assert_close(nn.SoftmaxLoss()(constant(x), ndl.Tensor(labels)), expected, 1e-6)


def test_the_first_of_many_bad_labels_is_named():
    labels = np.zeros(5000, "int64")
    labels[[1234, 1300, 4999]] = 10, 11, 12
    with pytest.raises(IndexError, match="label 10 at position 1234 "):
        nn.SoftmaxLoss()(ndl.ones(5000, 10), ndl.Tensor(labels)).item()


def test_rows_of_whole_chunks_at_an_unaligned_address():
    x = randn(40, 16)
    assert_matches_torch(lambda x: ops.softmax(unaligned(x)), lambda x: x.softmax(-1), x)
    assert_matches_torch(lambda x: unaligned(x).sum(1), lambda x: x.sum(1), x)
    layers = nn.BatchNorm1d(16), torch.nn.BatchNorm1d(16).double()
    assert_matches_torch(lambda x: layers[0](unaligned(x)), layers[1], x)
