"""Gather, scatter and their kin, and an embedding's padding row, against PyTorch."""

import numpy as np
import pytest
import torch
from support import LAYOUTS, assert_close, assert_matches_torch, exact, randn

import pyneedle as ndl
from pyneedle import nn


def ids(bound, *shape):
    return np.random.default_rng(bound).integers(bound, size=shape)


def assert_call_matches(call, *arrays, **options):
    """`call` takes the library, and then the tensors."""
    assert_matches_torch(
        lambda *xs: call(ndl, *xs), lambda *xs: call(torch, *xs), *arrays, **options
    )


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_values_and_gradients_on_every_axis(axis, layout):
    table = randn(5, 6, 7)
    bound = table.shape[axis]
    for shape in ((5, 6, 7), (4, 3, 2)):
        index, source = ids(bound, *shape), randn(*shape, seed=1)
        distinct = np.argsort(source, axis)
        assert_call_matches(lambda f, x, i: f.gather(x, axis, i), table, index, layout=layout)
        for call, *inputs in (
            (lambda f, x, i, y: f.scatter_add(x, axis, i, y), index, source),
            (lambda f, x, i, y: f.scatter(x, axis, i, y), distinct, source),
            (lambda f, x, i: f.scatter(x, dim=axis, index=i, value=2.5), index),
        ):
            assert_call_matches(call, table, *inputs, layout=layout)
    listed = ids(bound, 9)
    source = randn(*table.take(listed, axis).shape)
    for call, *inputs in (
        (lambda f, x, i: f.index_select(x, axis, i), listed),
        (lambda f, x, i: x[(slice(None),) * (axis % 3) + (i - 2,)], listed),
        (lambda f, x, i, y: f.index_add(x, axis, i, y, alpha=2), listed, source),
    ):
        assert_call_matches(call, table, *inputs, layout=layout)


@pytest.mark.parametrize(
    ("table", "picks", "axis"),
    [
        ((9,), (13_001,), 0),
        ((2, 9, 3), (2, 4100, 3), 1),
        ((5000,), (4100,), 0),
        ((2, 4100, 3), (2, 4200, 2), 1),
        ((30, 300), (70, 300), 0),
        ((3, 4), (3, 0), 1),
        ((), (), 0),
    ],
)
def test_lines_of_every_length(table, picks, axis):
    index = np.asarray(ids(table[axis] if table else 1, *picks))
    inputs = randn(*table), index, randn(*picks, seed=1)
    assert_call_matches(lambda f, x, i: f.gather(x, axis, i), *inputs[:2])
    assert_call_matches(lambda f, x, i, y: f.scatter_add(x, axis, i, y), *inputs)
    expected = torch.tensor(inputs[0]).scatter(axis, *map(torch.tensor, inputs[1:]))
    assert_close(ndl.scatter(exact(inputs[0]), axis, *map(exact, inputs[1:])), expected, 0)


def test_an_index_that_is_broadcast_across_the_columns():
    inputs = randn(7, 3, 11), ids(7, 40, 1, 1), randn(40, 3, 11)
    assert_call_matches(lambda f, x, i, y: f.scatter_add(x, 0, i.broadcast_to(y.shape), y), *inputs)
    assert_call_matches(lambda f, x, i: f.gather(x, 0, i.broadcast_to((40, 3, 11))), *inputs[:2])


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "int64"])
def test_integers_and_a_larger_source(dtype):
    table, index, source = ids(3, 4, 5).astype(dtype), ids(5, 3, 6), ids(200, 4, 8).astype(dtype)
    for name, *inputs in (
        ("gather", index),
        *[(n, index, source) for n in ("scatter", "scatter_add")],
    ):
        expected = getattr(torch, name)(torch.tensor(table), 1, *map(torch.tensor, inputs))
        result = getattr(ndl, name)(exact(table), 1, *map(exact, inputs))
        assert result.dtype == dtype
        assert_close(result, expected, 0)


@pytest.mark.parametrize("bins", [2, 5000, 500_000])
def test_many_picks_of_one_element_do_not_drift(bins):
    index, source = ndl.zeros(10**5, dtype="int64"), ndl.full((10**5,), 0.1)
    assert ndl.scatter_add(ndl.zeros(bins), 0, index, source)[0].item() == pytest.approx(1e4, 5e-5)


@pytest.mark.parametrize("axis", [0, 1])
def test_the_first_bad_index_is_reported(axis):
    index, x = np.zeros((150, 300), "int64"), ndl.ones(150, 300)
    index[[100, 100, 149], [7, 8, 0]] = 300, -1, 999
    for call in (ndl.gather, lambda *args: ndl.scatter_add(*args, x)):
        with pytest.raises(IndexError, match="index 300 at position 30007"):
            call(x, axis, exact(index)).numpy()
    with pytest.raises(IndexError, match="index 300 at position 30007"):
        ndl.index_select(x[:, :2], 0, exact(index).flatten()).numpy()


def test_bad_arguments():
    x, index = ndl.ones(2, 3), ndl.zeros(2, 3, dtype="int64")
    with pytest.raises(ValueError, match="does not fit its source"):
        ndl.scatter_add(x, 1, index, x[:, :2])
    with pytest.raises(TypeError, match="source of float32"):
        ndl.scatter(x, 1, index, index)
    with pytest.raises(ValueError, match="index with one axis"):
        ndl.index_select(x, 0, index)
    with pytest.raises(ValueError, match=r"source of shape \(3, 3\)"):
        ndl.index_add(x, 0, index[0], x)
    with pytest.raises(ValueError, match="padding_idx 5"):
        nn.Embedding(5, 2, padding_idx=5)


@pytest.mark.parametrize("static", [False, True])
def test_a_captured_step_matches_the_eager_one(static):
    weight = ndl.Tensor(randn(6, 9))

    def step(index):
        weight.grad = None
        mixed = ndl.scatter_add(weight, 1, index, ndl.gather(weight, 1, index).exp())
        top = ndl.topk(ndl.cumsum(ndl.cat([mixed, weight], 1), 0), 4).values
        (top * top).sum().backward()
        return weight.grad

    captured = ndl.capture(step, memory_budget="1MB", static=static)
    for bound in (9, 5, 2):
        index = exact(ids(bound, 6, 4), requires_grad=False)
        assert_close(captured(index), step(index).numpy())


@pytest.mark.parametrize("padding_idx", [0, 3, -1])
def test_the_padding_row_starts_as_zeros_and_gets_no_gradient(padding_idx):
    assert_matches_torch(
        lambda weight, x: ndl.embedding(weight, x, padding_idx),
        lambda weight, x: torch.nn.functional.embedding(x, weight, padding_idx),
        randn(5, 3),
        ids(5, 4, 9),
    )
    layer = nn.Embedding(5, 3, padding_idx=padding_idx)
    layer(ndl.arange(5)).sum().backward()
    for values in (layer.weight, layer.weight.grad):
        assert np.flatnonzero(~values.numpy().any(1)).tolist() == [padding_idx % 5]
