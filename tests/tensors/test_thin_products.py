"""Products with a short side or a short depth, which a CPU multiplies without packing."""

import itertools

import numpy as np
import pytest
from support import LAYOUTS, assert_close, randn, tensor_in_layout

import pyneedle as ndl
from pyneedle import _core

SIDES = (1, 2, 3, 5, 8, 9, 16, 17, 40, 301, 2100)


@pytest.mark.parametrize("seed", range(12))
def test_any_sides_layouts_and_batches(seed):
    random = np.random.default_rng(seed)
    dtype = "float64" if seed % 4 == 0 else "float32"
    for _ in range(25):
        sides = [
            *random.choice(SIDES[:6], 1),
            *random.choice(SIDES[:-1], 1),
            *random.choice(SIDES, 1),
        ]
        rows, depth, columns = map(int, random.permutation(sides))
        batches = [(), (), (3,), (1,)]
        a = randn(*batches[random.integers(4)], rows, depth, dtype=dtype)
        b = randn(*batches[random.integers(4)], depth, columns, dtype=dtype, seed=1)
        left, right = (
            tensor_in_layout(values, random.choice([*LAYOUTS, *LAYOUTS[:2]])) for values in (a, b)
        )
        # The scale is that of the terms, since a single dot product may nearly cancel.
        error = np.abs((left @ right).numpy() - a.astype("float64") @ b).max() / np.sqrt(depth)
        assert error < (1e-5 if dtype == "float32" else 1e-13), (a.shape, b.shape)


@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [(1, 700, 1), (3, 700, 900), (900, 700, 3), (5000, 3, 3), (700, 2, 37), (2, 70_000, 2)],
)
def test_the_bias_the_addend_and_the_relu(rows, depth, columns):
    x, weight, bias = randn(rows, depth), randn(depth, columns, seed=1), randn(columns)
    product, addend = x.astype("float64") @ weight, randn(rows, columns, seed=2)
    for layouts in itertools.product(LAYOUTS[:2], repeat=2):
        a, b = map(tensor_in_layout, (x, weight), layouts)
        assert_close(ndl.linear(a, b, ndl.Tensor(bias), relu=True), np.maximum(product + bias, 0))
        total = _core.matmul(a._array, b._array, ndl.Tensor(addend)._array)
        assert_close(ndl.autograd.value.wrap(total), product + addend)


def test_many_tiny_matrices():
    a, b = randn(3001, 5, 3), randn(3001, 7, 3)
    assert_close(ndl.Tensor(a) @ ndl.Tensor(b).transpose(), a.astype("float64") @ b.swapaxes(1, 2))
