import math

import numpy as np
import pytest
import torch
from support import LAYOUTS, assert_close, assert_matches_torch, exact, randn

import pyneedle as ndl

ORDERS = [0, 1, 2, 3, 0.5, -1.5, math.inf, -math.inf]


def compare(x, *arguments, layout="contiguous", **options):
    assert_matches_torch(
        lambda x: ndl.norm(x, *arguments, **options),
        lambda x: torch.norm(x, *arguments, **options),
        x,
        layout=layout,
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("p", [*ORDERS, "fro"])
def test_every_order(p, dtype):
    x = randn(3, 19, 5, dtype=dtype)
    for dim, keepdim in ((None, False), (1, True), (-1, False), ((0, 2), False)):
        compare(x, p, dim=dim, keepdim=keepdim)
    compare(randn(dtype=dtype), p)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("shape", "dim"), [((70_001,), 0), ((2500, 9), 0), ((0, 3), 0)])
def test_long_and_empty_axes(shape, dim, layout):
    compare(randn(*shape), dim=dim, layout=layout)


@pytest.mark.parametrize("p", ORDERS)
def test_the_gradient_at_zero_is_zero(p):
    values = np.array([[0.0, 0, 0], [3, 0, -4]])
    x = exact(values)
    length = ndl.norm(x, p, 1)
    assert_close(length, torch.norm(torch.tensor(values), p, 1))
    length.sum().backward()
    assert np.isfinite(x.grad.numpy()).all()
    assert not x.grad.numpy()[values == 0].any()


def test_bad_arguments():
    with pytest.raises(ValueError, match="'nuc'"):
        ndl.norm(ndl.ones(2, 2), "nuc")
    with pytest.raises(TypeError, match="int64"):
        ndl.norm(ndl.Tensor([1, 2]))
