"""Every tile of the product on tensor cores, through its twin, and the switch for TF32."""

import numpy as np
import pytest
from rounding_support import BFLOAT16, FLOAT16, FLOAT32, array_of, assert_rounded_once, values_of
from support import assert_close, randn
from tensor_core_support import (
    TRANSPOSITIONS,
    check_epilogue,
    check_every_form,
    check_matmul,
    check_tf32,
    rounded_to_tf32,
    tf32,
    tiling,
)

import pyneedle as ndl
from pyneedle import _core
from pyneedle._core import testing

on_gpu_schedule = pytest.mark.gpu_schedule
every_tile = pytest.mark.parametrize("tile", range(testing.gpu_tile_count()))


@on_gpu_schedule
@every_tile
@pytest.mark.parametrize(
    ("sides", "splits"), [((8, 8, 8), 1), ((136, 168, 200), 1), ((72, 168, 24), 4), ((8, 0, 8), 1)]
)
def test_every_form(tile, sides, splits):
    with tiling(tile, splits):
        check_every_form(sides)


@on_gpu_schedule
def test_ragged_and_unaligned_operands():
    check_every_form((67, 45, 131))
    check_matmul((64, 64, 64), BFLOAT16, margin=4)


@on_gpu_schedule
@every_tile
def test_batches_of_more_rows_than_a_band_of_tasks(tile):
    with tiling(tile):
        check_matmul((1160, 8, 136), BFLOAT16, batch=(2,))


@on_gpu_schedule
@every_tile
@pytest.mark.parametrize("splits", [1, 3])
@pytest.mark.parametrize(
    ("result", "beside"), [(BFLOAT16, FLOAT32), (FLOAT32, BFLOAT16), (FLOAT16, FLOAT16)], ids=str
)
def test_the_epilogue_comes_before_the_one_rounding(tile, splits, result, beside):
    with tiling(tile, splits):
        for columns in (136, 7):
            check_epilogue(columns, result, beside)


@on_gpu_schedule
@pytest.mark.parametrize("transposed", TRANSPOSITIONS)
@pytest.mark.parametrize("splits", [1, 3])
def test_tf32_rounds_both_factors(transposed, splits):
    with tiling(0, splits):
        check_tf32((132, 100, 140), transposed)


@on_gpu_schedule
def test_tf32_keeps_ties_infinities_and_every_nan():
    special = np.array([0x7FFFFFFF, 0x7F800001, 0xFF800000, 0x3F801000], "uint32").view("float32")
    with tf32():
        product = _core.matmul(
            array_of(np.ones((4, 4)), FLOAT32), array_of(np.diag(special), FLOAT32)
        )
    np.testing.assert_array_equal(values_of(product)[0], [np.nan, np.nan, -np.inf, 1 + 2.0**-10])


@on_gpu_schedule
def test_a_captured_step_follows_the_switch():
    values = randn(16, 512)
    x, step = ndl.Tensor(values), ndl.capture(lambda x: x @ x.transpose())
    exact, rounded = values.astype("float64"), rounded_to_tf32(values)
    for _ in range(2):
        assert_close(step(x), exact @ exact.T, 2e-6)
        with tf32():
            assert_close(step(x), rounded @ rounded.T, 2e-6)


@pytest.mark.parametrize(
    "columns",
    [pytest.param(64, marks=pytest.mark.cpu_schedule), pytest.param(63, marks=on_gpu_schedule)],
)
def test_tf32_leaves_the_cpu_schedule_and_ragged_products_alone(columns):
    a, b = array_of(randn(64, 64), FLOAT32), array_of(randn(64, columns), FLOAT32)
    assert not _core.tf32_allowed()
    with tf32():
        assert _core.tf32_allowed()
        assert_rounded_once(_core.matmul(a, b), values_of(a) @ values_of(b), FLOAT32)
