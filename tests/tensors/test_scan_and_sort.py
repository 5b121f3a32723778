"""Running sums, counts, sorting and top-k, against PyTorch."""

import numpy as np
import pytest
import torch
from support import LAYOUTS, assert_close, assert_matches_torch, exact, randn, tensor_in_layout

import pyneedle as ndl

DTYPES = ["bool", "uint8", "int32", "int64", "float32", "float64"]


def with_ties(*shape, dtype):
    values = np.round(randn(*shape, dtype="float64") * 40)
    return values > 0 if dtype == "bool" else values.astype("int64").astype(dtype)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_values_and_gradients_on_every_axis(axis, layout):
    for call in (
        lambda f, x: f.cumsum(x, dim=axis),
        lambda f, x: f.sort(x, dim=axis, descending=True).values,
        lambda f, x: f.topk(x, 3, axis, largest=False)[0],
    ):
        ours, theirs = (lambda x, f=f, call=call: call(f, x) for f in (ndl, torch))
        assert_matches_torch(ours, theirs, randn(5, 70, 11), layout=layout)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((), 0), ((0,), 0), ((3, 0), 0), ((1,), 0), ((600_001,), 0), ((4200, 3), 0), ((70, 1030), 0)],
)
def test_cumsum_of_every_size(shape, axis):
    values = randn(*shape, dtype="float64")
    assert_matches_torch(lambda x: ndl.cumsum(x, axis), lambda x: x.cumsum(axis), values)


@pytest.mark.parametrize("shape", [(3_000_000,), (500_000, 2)])
def test_a_long_running_sum_does_not_drift(shape):
    sums = ndl.cumsum(ndl.full(shape, 0.1), 0)
    np.testing.assert_allclose(sums, np.full(shape, np.float32(0.1)).cumsum(0, "float64"), 3e-6)


@pytest.mark.parametrize("dtype", DTYPES)
def test_cumsum_and_counts_of_every_dtype(dtype):
    values = with_ties(3, 1100, dtype=dtype)
    for call in (lambda f, x: f.cumsum(x, 1), lambda f, x: f.count_nonzero(x, dim=0)):
        ours, theirs = call(ndl, exact(values)), call(torch, torch.tensor(values)).numpy()
        assert ours.dtype == theirs.dtype
        assert_close(ours, theirs, 0)
    assert ndl.cumsum(exact(values), 0, dtype="int32").dtype == "int32"


def test_cumsum_passes_infinity_and_nan_on():
    values = np.ones(2000, "float32")
    values[[70, 1500]] = np.inf, np.nan
    np.testing.assert_array_equal(ndl.cumsum(exact(values), 0), values.cumsum())


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(1,), (300, 3), (9, 33), (5, 97), (3, 1024), (2, 5003)])
def test_sorting_is_stable(shape, dtype):
    values = with_ties(*shape, dtype=dtype)
    if values.dtype.kind == "f" and values.size > 1:
        special = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-45, -1e-45]
        values.flat[::5] = np.resize(special, values.flat[::5].size)
    x = tensor_in_layout(values, "offset", requires_grad=False)
    for descending in (False, True):
        expected = torch.sort(torch.tensor(values), descending=descending, stable=True)
        result = ndl.sort(x, descending=descending)
        assert result.values.numpy().tobytes() == expected.values.numpy().tobytes()
        assert_close(ndl.argsort(x, -1, descending), expected.indices, 0)
        for k in {0, 1, min(50, shape[-1]), shape[-1] // 3}:
            assert_close(ndl.topk(x, k, largest=descending).indices, expected.indices[..., :k], 0)


def test_topk_of_rising_and_of_extreme_values():
    assert ndl.topk(ndl.arange(50_257.0), 3).indices.tolist() == [50_256, 50_255, 50_254]
    extremes = [2**63 - 1, -(2**63), 0, 2**63 - 1, -1]
    assert ndl.argsort(ndl.Tensor(extremes)).tolist() == [1, 4, 2, 0, 3]


def test_sorting_empty_tensors_and_those_without_axes():
    assert [part.shape for part in ndl.sort(ndl.ones(0, 3), 0)] == [(0, 3), (0, 3)]
    assert [part.tolist() for part in ndl.topk(ndl.full((), 2.0), 1)] == [2, 0]


def test_second_derivatives():
    values = randn(4, 9, dtype="float64")
    results = []
    for f, x in ((ndl, exact(values)), (torch, torch.tensor(values, requires_grad=True))):
        loss = (f.cumsum(f.topk(x * x, 5).values, 1) ** 3).sum()
        if f is ndl:
            loss.backward(create_graph=True)
            slope, x.grad = x.grad, None
        else:
            (slope,) = torch.autograd.grad(loss, x, create_graph=True)
        (slope * slope).sum().backward()
        results.append(x.grad)
    assert_close(*results)


@pytest.mark.parametrize(("count", "bound"), [(0, 1), (50, 7), (20_000, 300), (9000, 6000)])
def test_bincount(count, bound):
    values, weights = np.random.default_rng(0).integers(bound, size=count), randn(count)
    for minlength in (0, 9):
        expected = np.bincount(values, minlength=minlength)
        assert_close(ndl.bincount(exact(values), minlength=minlength), expected, 0)
    expected = np.bincount(values, weights)
    assert_close(ndl.bincount(exact(values.astype("int32")), exact(weights)), expected)


def test_a_captured_bincount_has_its_least_length():
    step = ndl.capture(lambda x: ndl.bincount(x, minlength=4))
    assert step(ndl.Tensor([1, 1, 2])).tolist() == [0, 2, 1, 0]
    with pytest.raises(IndexError, match="index 4"):
        step(ndl.Tensor([1, 4, 2])).numpy()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: ndl.topk(x, 4), ValueError, "top 4 of the 3"),
        (lambda x: ndl.sort(x, 2), ValueError, "axis 2"),
        (lambda x: ndl.sort(x, 0, 1), TypeError, "descending"),
        (lambda x: x + ndl.sort(x), TypeError, r"take \.values"),
        (lambda x: ndl.bincount(x[0]), TypeError, "integers"),
        (lambda x: ndl.bincount(ndl.Tensor([2, -1])).numpy(), IndexError, "index -1"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(ndl.ones(2, 3))
