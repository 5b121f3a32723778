"""Elementwise ops on 16-bit floats compute in float32 and round once, in every layout."""

import operator

import numpy as np
import pytest
import torch
from support import LAYOUTS, randn, tensor_in_layout

import pyneedle as ndl

pytestmark = pytest.mark.parametrize("dtype", ["bfloat16", "float16"])


def both(values, dtype):
    ours = ndl.Tensor(values, requires_grad=False).astype(dtype)
    return ours, torch.tensor(values).to(getattr(torch, dtype))


def assert_same(ours, theirs):
    assert f"torch.{ours.dtype}" == str(theirs.dtype)
    np.testing.assert_array_equal(ours.astype("float32").numpy(), theirs.float().numpy())


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(3, 5), (37, 41), (24, 83)])
def test_arithmetic_copies_and_casts_give_the_bits_of_pytorch(dtype, layout, shape):
    (a, their_a), (b, their_b) = (both(randn(*shape, seed=seed), dtype) for seed in range(2))
    a = tensor_in_layout(a.numpy(), layout, requires_grad=False)
    for op in (operator.add, operator.mul, operator.gt):
        assert_same(op(b, a), op(their_b, their_a))
        assert_same(op(a, b[0]), op(their_a, their_b[0]))
        assert_same(op(a, b[:, :1]), op(their_a, their_b[:, :1]))
    assert_same(b.astype("float32") + a, their_b.float() + their_a)
    b[...] = a
    assert_same(b, their_a)
    wide = ndl.zeros(*shape)
    wide[...] = a
    assert_same(wide, their_a.float())
    a[...] = wide * 1.01
    assert_same(a, (their_a.float() * 1.01).to(their_a.dtype))


def test_a_number_is_not_rounded_before_arithmetic(dtype):
    ours, theirs = both(randn(1000), dtype)
    assert_same(ours * 1.003, theirs * 1.003)
    assert_same(ours * 1e-3 * 70000.0, theirs * 1e-3 * 70000.0)
    assert_same(ours + 0.1003, (theirs.float() + 0.1003).to(theirs.dtype))


@pytest.mark.parametrize("op", [operator.eq, operator.ne, operator.lt, operator.ge])
def test_a_comparison_rounds_its_other_side(dtype, op):
    ours, theirs = both(np.array([0.1, 0.3, 2049, 4096, -0.1], "float32"), dtype)
    for number in (0.1, 0.3, 2049, 4097):
        assert_same(op(ours, number), op(theirs, number))
    for other in (np.array(0.1, "float32"), np.array([0, 0, 2049, 4097, 0])):
        assert_same(op(ours, ndl.Tensor(other)), op(theirs, torch.tensor(other)))
