"""Sums, picks, joins, sorts, random numbers and optimiser steps on 16-bit floats."""

import numpy as np
import pytest
import torch
from rounding_support import FLOAT32, NARROW, array_of, assert_rounded_once, drawn, values_of

import pyneedle as ndl
from pyneedle import _core
from pyneedle._core import Reduction
from pyneedle.runtime.arrays import to_numpy

pytestmark = pytest.mark.parametrize("dtype", NARROW, ids=str)


def integers(values):
    return ndl.Tensor(np.asarray(values), dtype="int64")._array


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((150_001,), (0,)), ((3000, 40), (0,)), ((40, 333), (1,)), ((900, 5, 20), (0, 2)), ((), ())],
)
def test_reductions_round_once(dtype, shape, axes):
    array = drawn(dtype, *shape, scale=0.1, mean=0.3)[0]
    exact = values_of(array)
    for op, expected in (
        (Reduction.sum, exact.sum(axes)),
        (Reduction.mean, exact.mean(axes)),
        (Reduction.max, exact.max(axes)),
        (Reduction.sum_of_squares, (exact * exact).sum(axes)),
    ):
        assert_rounded_once(_core.reduce(op, array, axes, False), expected, dtype)
        assert_rounded_once(_core.reduce(op, array, axes, False, FLOAT32), expected, FLOAT32)
    if axes:
        found = _core.arg_extreme(array, axes[0], True)
        np.testing.assert_array_equal(to_numpy(found), exact.argmax(axes[0]))


def test_running_sums_round_once(dtype):
    array = drawn(dtype, 3, 5000, mean=1)[0]
    expected = values_of(array).cumsum(1)
    assert_rounded_once(_core.cumsum(array, 1, False), expected, dtype)
    assert_rounded_once(_core.cumsum(array, 1, False, FLOAT32), expected, FLOAT32)


def test_sorting_ties_signed_zeros_and_puts_nan_last(dtype):
    values = [0.0, np.nan, -0.0, -np.inf, 2, -np.nan, 0.0, np.inf, -1]
    found = _core.sorted_positions(array_of(values, dtype), len(values), False)
    np.testing.assert_array_equal(to_numpy(found), np.argsort(values, kind="stable"))


@pytest.mark.parametrize("width", [1, 7, 64])
def test_picking_and_joining_copy_exactly(dtype, width):
    table = drawn(dtype, 50, width)[0]
    exact, picks = values_of(table), np.random.default_rng(0).integers(50, size=(30, width))
    for result, expected in (
        (_core.gather(table, 1, integers(picks[:, 0])), exact[picks[:, 0]]),
        (_core.gather_along(table, 0, integers(picks)), np.take_along_axis(exact, picks, 0)),
        (_core.concatenate([table, table], 1)[0], np.tile(exact, 2)),
    ):
        assert result.dtype == dtype
        np.testing.assert_array_equal(values_of(result), expected)


@pytest.mark.parametrize("width", [1, 35, 64])
@pytest.mark.parametrize("into_float32", [False, True])
def test_rows_that_are_picked_often_round_once(dtype, into_float32, width):
    table_dtype = FLOAT32 if into_float32 else dtype
    table, rows = drawn(table_dtype, 9, width)[0], drawn(dtype, 3000, width, mean=1)[0]
    picks = np.random.default_rng(0).integers(-1, 7, size=3000)  # -1 picks no row
    expected = values_of(table)
    np.add.at(expected, picks[picks >= 0], values_of(rows)[picks >= 0])
    _core.scatter(table, 1, integers(picks), rows, True)
    assert_rounded_once(table, expected, table_dtype)

    expected = values_of(table)
    expected[picks[picks >= 0]] = values_of(rows)[picks >= 0]
    _core.scatter(table, 1, integers(picks), rows, False)
    np.testing.assert_array_equal(values_of(table), expected)


@pytest.mark.parametrize("bound", [5, 9000])
def test_adding_along_an_axis_rounds_once(dtype, bound):
    (table, exact), (values, terms) = drawn(dtype, 3, bound), drawn(dtype, 3, 600, mean=1)
    picks = np.random.default_rng(0).integers(5, size=(3, 600))
    _core.scatter_along(table, 1, integers(picks), values, True)
    assert_rounded_once(table, exact.scatter_add(1, torch.tensor(picks), terms), dtype)


def test_a_large_table_is_not_widened(dtype):
    table, rows = array_of(np.zeros((1000, 64)), dtype), array_of(np.ones((8, 64)), dtype)
    picks = integers(range(8))
    records = _core.testing.record(lambda: _core.scatter(table, 1, picks, rows, True))
    assert [record.kernel for record in records] == ["sort", "sorted_scatter"]


def test_16_bit_indices_are_refused(dtype):
    with pytest.raises(TypeError, match=rf"indices cannot be {dtype}.*pass integers"):
        _core.row_positions(array_of([1], dtype), 5, False)


def test_dropout_has_the_mask_of_float32(dtype):
    x, key = drawn(dtype, 5003)[0], integers([1, 2])
    kept = values_of(_core.dropout(array_of(np.ones(5003), FLOAT32), key, 0.3, (0,))) != 0
    assert_rounded_once(_core.dropout(x, key, 0.3, (0,)), values_of(x) * kept / 0.7, dtype)


def test_uniform_numbers_stay_below_one(dtype):
    array = array_of(np.zeros(100_000), dtype)
    _core.fill_random_floats(array, integers([1, 2]), False)
    values = values_of(array)
    assert 0 <= values.min() < 1e-3
    assert 0.99 < values.max() < 1
    assert values.mean() == pytest.approx(0.5, abs=0.003)


@pytest.mark.parametrize("is_adam", [True, False])
def test_optimisers_round_each_step_once(dtype, is_adam):
    shapes = [(5003,), (3, 5), ()]
    parameters = [drawn(dtype, *shape)[0] for shape in shapes]
    leaves = [torch.zeros(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    states = [
        (*(array_of(np.zeros(shape), FLOAT32) for _ in range(2)), integers(0)) for shape in shapes
    ]
    theirs = torch.optim.Adam(leaves, 0.25) if is_adam else torch.optim.SGD(leaves, 0.25, 0.9)
    for step in range(3):
        slots = []
        for parameter, leaf, state in zip(parameters, leaves, states, strict=True):
            # The squares of these underflow in float16.
            gradient, exact = drawn(dtype, *leaf.shape, seed=step, scale=1e-4 if is_adam else 1)
            leaf.data, leaf.grad = torch.tensor(values_of(parameter)), exact.detach()
            slots.append((parameter, gradient, *(state if is_adam else (state[0], None, None))))
        if is_adam:
            _core.adam_step(slots, array_of(0.25, FLOAT32), 0.9, 0.999, 1e-8, 0, False)
        else:
            _core.sgd_step(slots, array_of(0.25, FLOAT32), 0.9, 0, 0)
        theirs.step()
        for parameter, leaf in zip(parameters, leaves, strict=True):
            assert_rounded_once(parameter, leaf, dtype)
