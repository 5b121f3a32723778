"""Products of 16-bit factors: every method and layout sums in float32, and rounds once."""

import itertools

import numpy as np
import pytest
from rounding_support import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    NARROW,
    array_of,
    assert_rounded_once,
    values_of,
)
from support import output_of, randn

import pyneedle as ndl
from pyneedle import _core

# Rows, depth and columns.
PACKED = [(37, 1, 300), (13, 33, 97), (130, 601, 259), (100, 2311, 70), (20, 5001, 17)]
THIN = [(1, 700, 333), (5, 1301, 130), (301, 515, 3)]
SMALL = [(9, 3, 1), (7, 1, 9), (700, 3, 3), (23, 100, 15), (40, 8, 77)]
LAYOUTS = ["rows", "columns", "strided", "shifted"]
IS_WIDE = ndl.default_device().float_lanes >= 16
OTHER_WIDTH = {"PYNEEDLE_MAX_LANES": "8"} if IS_WIDE else {"PYNEEDLE_LANES": "16"}


def rounded(values, dtype):
    with np.errstate(over="ignore"):
        return np.asarray(values, "float32").astype(dtype).astype("float64")


def laid_out(values, dtype, layout):
    """An array of these values. Whatever lies between its elements is NaN."""
    if layout == "columns":
        return array_of(values.swapaxes(-1, -2).copy(), dtype).swap_axes(-1, -2)
    if layout == "rows":
        return array_of(values, dtype)
    step, columns = (2 if layout == "strided" else 1), values.shape[-1]
    wide = np.full((*values.shape[:-1], step * columns + 3), np.nan, "float32")
    wide[..., 1 : 1 + step * columns : step] = values
    return array_of(wide, dtype).slice(-1, 1, columns, step)


def check_product(shape, factors, stored, layouts, result, batch=()):
    rows, depth, columns = shape
    a, b = randn(*batch, rows, depth, seed=1), randn(*batch, depth, columns, seed=2)
    left, right = map(laid_out, (a, b), stored, layouts)
    product = _core.matmul(left, right, None, _core.Precision(factors, result))
    expected = rounded(values_of(left), factors) @ rounded(values_of(right), factors)
    assert_rounded_once(product, expected, result)


def check_layouts(shape, factors):
    layouts = [*itertools.product(LAYOUTS[:2], repeat=2), LAYOUTS[2:], LAYOUTS[:1:-1]]
    for each in layouts:
        check_product(shape, factors, (factors, FLOAT32), each, factors)
        check_product(shape, factors, (FLOAT32, factors), each, FLOAT32)


@pytest.mark.parametrize("factors", NARROW, ids=str)
@pytest.mark.parametrize("shape", PACKED + THIN + SMALL, ids=str)
def test_operands_are_rounded_as_they_are_read(shape, factors):
    check_layouts(shape, factors)


@pytest.mark.parametrize("layouts", list(itertools.product(LAYOUTS[:2], repeat=2)), ids="-".join)
@pytest.mark.parametrize("shape", [(4, 4, 4), (3, 5, 2), (2, 300, 40), (30, 41, 50)], ids=str)
def test_batches(shape, layouts):
    check_product(shape, BFLOAT16, (BFLOAT16, BFLOAT16), layouts, BFLOAT16, batch=(3, 7))


@pytest.mark.parametrize(
    ("factors", "stored", "result"),
    [
        (FLOAT32, (BFLOAT16, FLOAT16), FLOAT32),
        (FLOAT32, (FLOAT32, FLOAT32), FLOAT16),
        (BFLOAT16, (FLOAT16, FLOAT16), FLOAT16),
    ],
)
@pytest.mark.parametrize("shape", [PACKED[2], THIN[0], SMALL[3], (9, 1, 1)], ids=str)
def test_any_mix_of_dtypes(shape, factors, stored, result):
    check_product(shape, factors, stored, ("rows", "rows"), result)


def test_the_default_is_the_promoted_dtype():
    for first, second, expected in [
        (BFLOAT16, BFLOAT16, BFLOAT16),
        (FLOAT16, np.dtype("int32"), FLOAT16),
        (BFLOAT16, FLOAT16, FLOAT32),
        (BFLOAT16, FLOAT32, FLOAT32),
    ]:
        ones = np.ones((3, 3))
        product = _core.matmul(array_of(ones, first), array_of(ones, second))
        assert_rounded_once(product, 3 * ones, expected)


def test_a_precision_must_name_floats():
    ones = array_of(np.ones((3, 3)), FLOAT32)
    for factors, result in [("int32", "int32"), ("float16", "int64"), ("float16", "float64")]:
        with pytest.raises(TypeError, match=f"cannot multiply in {factors} and give {result}"):
            _core.matmul(ones, ones, None, _core.Precision(np.dtype(factors), np.dtype(result)))


@pytest.mark.parametrize("factors", NARROW, ids=str)
@pytest.mark.parametrize("rows", [1, 20])
def test_ties_subnormals_and_overflow_round_as_a_cast_does(rows, factors):
    ties = 1 + np.arange(1, 9) * np.array([[2.0**-8], [2.0**-11]])
    small = np.arange(8) * 2.0**-25
    large = [65504, 65519, 65520, 1e6, 3e38, 3.4e38, np.inf, np.nan]
    values = np.concatenate([*ties, small, large]).astype("float32")
    b = np.zeros((300, 2 * values.size), "float32")
    b[0] = np.concatenate([values, -values])
    a, b = array_of(np.ones((rows, 300)), FLOAT32), array_of(b, FLOAT32)
    product = _core.matmul(a, b, None, _core.Precision(factors, FLOAT32))
    np.testing.assert_array_equal(values_of(product)[-1], rounded(values_of(b)[0], factors))


def check_long_depth():
    """Beside the bias, each block of the depth rounds to nothing. Together they are 4e-6 of it."""
    depth, factor, large = 2**18 + 5, 2.0**-6, 2.0**24
    each = array_of([[factor]], BFLOAT16)
    a, b = each.broadcast_to((9, depth)), each.broadcast_to((depth, 17))
    bias = array_of(np.full(17, large), FLOAT32)
    product = _core.linear(a, b, bias, True, _core.Precision(BFLOAT16, FLOAT32))
    assert_rounded_once(product, np.full((9, 17), depth * factor**2 + large), FLOAT32, slack=2e-6)


@pytest.mark.cpu_schedule
def test_a_dot_product_that_tasks_share():
    check_layouts((1, 150_001, 1), BFLOAT16)


@pytest.mark.cpu_schedule
def test_a_long_depth_does_not_drift():
    check_long_depth()


@pytest.mark.parametrize("shape", [(0, 5, 20), (20, 0, 20), (20, 5, 0)], ids=str)
def test_empty_operands(shape):
    rows, depth, columns = shape
    a, b = array_of(np.ones((rows, depth)), BFLOAT16), array_of(np.ones((depth, columns)), BFLOAT16)
    product = _core.linear(a, b, array_of(np.ones(columns), FLOAT32), False)
    assert_rounded_once(product, np.ones((rows, columns)), BFLOAT16)


def check_linear(shape, factors):
    rows, depth, columns = shape
    x, grad = array_of(randn(rows, depth), factors), array_of(randn(rows, columns, seed=1), factors)
    weight, bias = (
        array_of(randn(depth, columns, seed=2), FLOAT32),
        array_of(randn(columns), FLOAT32),
    )
    exact_x, exact_weight = values_of(x), rounded(values_of(weight), factors)
    output = _core.linear(x, weight, bias, True, _core.Precision(factors))
    assert_rounded_once(output, np.maximum(exact_x @ exact_weight + values_of(bias), 0), factors)

    so_far = [array_of(randn(*each.shape, seed=3), each.dtype) for each in (x, weight, bias)]
    gradients = _core.linear_backward(
        grad, x, weight, output, [True] * 3, so_far, _core.Precision(factors, FLOAT32)
    )
    gated = values_of(grad) * (values_of(output) > 0)
    expected = (gated @ exact_weight.T, exact_x.T @ gated, gated.sum(0))
    for gradient, value, before in zip(gradients, expected, so_far, strict=True):
        assert_rounded_once(gradient, value + values_of(before), before.dtype)


@pytest.mark.parametrize("factors", NARROW, ids=str)
@pytest.mark.parametrize(
    "shape", [(70, 700, 90), (2100, 20, 33), (20, 33, 2100), (2, 400, 50), (50, 3, 7)], ids=str
)
def test_linear_with_float32_parameters(shape, factors):
    check_linear(shape, factors)


@pytest.mark.parametrize(
    "setting",
    [
        {"PYNEEDLE_BF16": "twin"},
        {**OTHER_WIDTH, "CL_CONFIG_CPU_FORCE_LOCAL_MEM_SIZE": "32KB"},
    ],
    ids=["pairs", "other_width_in_small_local_memory"],
)
@pytest.mark.workstation
@pytest.mark.cpu_schedule
def test_the_tiles_of_other_processors(setting):
    script = """
        import sys
        sys.path[:0] = ["tests", "tests/tensors"]
        from test_16_bit_products import *
        for shape in PACKED:
            check_layouts(shape, BFLOAT16)
            check_product(shape, FLOAT32, (FLOAT32, FLOAT32), ("columns", "rows"), FLOAT32)
        check_linear((70, 700, 90), BFLOAT16)
        check_long_depth()
        print("done")
    """
    assert output_of(script, env=setting) == "done"
