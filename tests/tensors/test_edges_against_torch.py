"""Corners in which a call that is spelled as in PyTorch must give its result, or an error."""

import contextlib

import numpy as np
import pytest
import torch
from support import assert_close, assert_matches_torch, exact, randn

import pyneedle as ndl
from pyneedle import nn

INDEX = np.array([[0, 2, 1, 0], [1, 1, 2, 2]])

# PyTorch's results of these are in row-major order, whatever ours are.
REORDERED = {
    "topk": lambda x: x.topk(2, dim=0).values,
    "repeat": lambda x: x.mT.repeat(2, 1),
    "cumsum": lambda x: x.mT.cumsum(0),
    "softmax": lambda x: x.mT.softmax(-1),
}


@pytest.mark.parametrize("name", REORDERED)
def test_view_takes_what_pytorch_can_view(name):
    def flattened(x):
        return REORDERED[name](x).view(-1)

    assert_matches_torch(flattened, flattened, randn(3, 4))


WRITES = {
    "whole": lambda flat: flat.zero_(),
    "item": lambda flat: flat.__setitem__((0, 1), 5),
    "operator": lambda flat: flat.__iadd__(1),
    "slice": lambda flat: flat[:, 1].mul_(2),
    "row": lambda flat: flat[0].zero_(),
    "part": lambda flat: flat.split(1)[0].zero_(),
}


@pytest.mark.parametrize("mode", [contextlib.nullcontext, ndl.no_grad])
@pytest.mark.parametrize("name", WRITES)
def test_a_write_is_not_lost_in_a_view_that_was_copied(name, mode):
    with mode():
        y = nn.Conv(3, 4, 3)(ndl.Tensor(randn(2, 3, 5, 5)))
        with pytest.raises(RuntimeError, match="would not reach the original"):
            WRITES[name](y.view(2, -1))
        WRITES[name](y.reshape(2, -1))
        WRITES[name](y.view(2, -1).clone())


@pytest.mark.parametrize("mode", [contextlib.nullcontext, ndl.no_grad])
def test_a_view_that_was_copied_does_not_go_stale(mode):
    with mode():
        y = nn.Conv(3, 4, 3)(ndl.Tensor(randn(2, 3, 5, 5)))
        row = y.view(2, -1)[0]
        with pytest.raises(RuntimeError, match="would not see this write"):
            y.zero_()
        del row
        assert not y.zero_().numpy().any()


def test_a_mask_that_view_copied_refuses_writes():
    flat = ndl.ones(2, 3, dtype="bool").T.view(-1)
    with pytest.raises(RuntimeError, match="would not reach the original"):
        flat &= ~flat


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32"])
@pytest.mark.parametrize("equation", ["ij->i", "ij->", "ii"])
def test_einsum_widens_a_sum_of_integers(equation, dtype):
    values = np.array([[200, 100], [0, 255]]).astype(dtype)
    expected = torch.einsum(equation, torch.tensor(values)).numpy()
    result = ndl.einsum(equation, exact(values))
    assert (result.dtype, result.tolist()) == (expected.dtype, expected.tolist())


@pytest.mark.parametrize("scale", [1.1, 2.1])
@pytest.mark.parametrize("extents", [(6,), (6, 6), (6, 130), (3, 6, 6)])
def test_nearest_with_a_scale_that_rounds_to_a_whole_one(extents, scale):
    values = randn(1, 2, *extents)
    expected = torch.nn.functional.interpolate(torch.tensor(values), scale_factor=scale)
    assert_close(ndl.interpolate(exact(values), scale_factor=scale), expected, 0)


@pytest.mark.parametrize("divide", [ndl.floor_divide, ndl.remainder])
def test_division_refuses_a_number_that_pytorch_would_wrap(divide):
    x = exact(np.array([255, 5], "uint8"))
    for operands in ((x, -3), (x, 300), (-3, x)):
        with pytest.raises(OverflowError, match="does not fit a tensor of uint8"):
            divide(*operands)


def test_arange_of_integers_refuses_a_fractional_end():
    with pytest.raises(TypeError, match="cannot count"):
        ndl.arange(0, 2.5, dtype="int64")


@pytest.mark.parametrize("make", [ndl.zeros, ndl.ones, ndl.rand, ndl.randn])
def test_a_shape_may_be_named_size(make):
    assert make(size=(2, 3), dtype="float32").shape == (2, 3)
    with pytest.raises(TypeError, match="size"):
        make(2, size=(2, 3))


def test_split_by_sizes_points_to_the_method():
    with pytest.raises(TypeError, match=r"x.split\(\[1, 2\]\)"):
        ndl.split(ndl.ones(3), [1, 2])


IN_PLACE = {
    "scatter_": lambda x, y, index: x.scatter_(0, index, 2.0),
    "scatter_add_": lambda x, y, index: x.scatter_add_(0, index, y[:2]),
    "index_add_": lambda x, y, index: x.index_add_(0, index[0, :3], y, alpha=2),
    "tril_": lambda x, y, index: x.tril_(),
    "triu_": lambda x, y, index: x.triu_(1),
}


@pytest.mark.parametrize("name", IN_PLACE)
def test_in_place_methods(name):
    def written(x, y, index):
        whole = x * y
        IN_PLACE[name](whole, y, index)
        return whole

    assert_matches_torch(written, written, randn(3, 4), randn(3, 4, seed=1), INDEX)


def test_apply_can_draw_weights_in_place():
    def initialise(layer):
        layer.weight.data.normal_(mean=1.0, std=0.02)
        layer.bias.data.uniform_(2, 3)

    ndl.manual_seed(0)
    layer = nn.Linear(50, 200).apply(initialise)
    weight, bias = layer.weight.numpy(), layer.bias.numpy()
    np.testing.assert_allclose([weight.mean(), weight.std()], [1, 0.02], atol=1e-3)
    assert 2 <= bias.min() < 2.1 < 2.9 < bias.max() <= 3
    with pytest.raises(ValueError, match="std"):
        layer.weight.data.normal_(0, -1)
    with pytest.raises(ValueError, match="low <= high"):
        layer.weight.data.uniform_(1, 0)
