import numpy as np
import pytest
import torch
from support import LAYOUTS, assert_close, assert_matches_torch, randn
from torch.nn import functional

import pyneedle as ndl
from pyneedle import nn, ops


def reference(x, weight, bias=None):
    return functional.layer_norm(x, weight.shape, weight, bias)


def operands(shape, axes=1, dtype="float32"):
    last = shape[-axes:]
    return randn(*shape, dtype=dtype), *(randn(*last, dtype=dtype, seed=i) for i in (1, 2))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((7,), 1),
        ((3, 16), 1),
        ((1501, 33), 1),
        ((3, 9001), 1),
        ((2, 3, 4, 5), 1),
        ((2, 3, 4, 5), 3),
        ((0, 5), 1),
    ],
)
def test_any_rank(shape, axes, dtype):
    assert_matches_torch(ops.layer_norm, reference, *operands(shape, axes, dtype))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_views(layout):
    assert_matches_torch(ops.layer_norm, reference, *operands((4, 3, 7), 2), layout=layout)


@pytest.mark.parametrize("course", [False, True])
def test_adds_to_gradients_from_other_uses(course):
    ndl.set_course_mode(course)

    def twice(norm):
        return lambda x, w, b: norm(x, w, b) * norm(x, b, w) + x

    assert_matches_torch(twice(ops.layer_norm), twice(reference), *operands((5, 19)))


def test_large_values_of_small_spread():
    result = nn.LayerNorm(4)(ndl.Tensor([[40000, 40001, 40002, 40003]], dtype="float32"))
    assert_close(result, [[-1.3416354, -0.4472118, 0.4472118, 1.3416354]])
    x, weight, bias = operands((6, 301))
    assert_matches_torch(ops.layer_norm, reference, x + np.float32(1e6), weight, bias)


def test_constant_rows_give_the_bias():
    _, weight, bias = map(ndl.Tensor, operands((2, 37)))
    result = ops.layer_norm(ndl.init.constant(2, 37, c=12345.678), weight, bias)
    assert_close(result, np.tile(bias.numpy(), (2, 1)))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_bad_value_spoils_only_its_row(value):
    x, weight, bias = operands((3, 5))
    x[1, 2] = value
    assert_matches_torch(ops.layer_norm, reference, x, weight, bias)


def test_no_features():
    x, weight, bias = map(ndl.Tensor, operands((3, 0)))
    ops.layer_norm(x, weight, bias).sum().backward()
    assert (x.grad.shape, weight.grad.shape, bias.grad.shape) == ((3, 0), (0,), (0,))


@pytest.mark.parametrize(
    ("options", "count"), [({}, 2), ({"bias": False}, 1), ({"elementwise_affine": False}, 0)]
)
def test_layer_options(options, count):
    layer = nn.LayerNorm((3, 4), 0.1, **options)
    assert len(layer.parameters()) == count
    theirs = torch.nn.LayerNorm((3, 4), 0.1, **options).double()
    assert_matches_torch(layer, theirs, randn(2, 3, 4, dtype="float64"))
    assert all(parameter.grad.dtype == "float32" for parameter in layer.parameters())


def test_bad_arguments():
    with pytest.raises(ValueError, match=r"LayerNorm over \(4,\).*\(4, 3\)"):
        nn.LayerNorm1d(4)(ndl.Tensor(randn(4, 3)))
    with pytest.raises(ValueError, match="eps must not be negative"):
        nn.LayerNorm1d(3, eps=-1)(ndl.Tensor(randn(4, 3)))
