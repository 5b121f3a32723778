"""Checks of the product on tensor cores, for its twin on a CPU and for its PTX on the mock."""

import contextlib
import itertools

import numpy as np
from rounding_support import BFLOAT16, FLOAT16, FLOAT32, array_of, assert_rounded_once, values_of
from support import randn

from pyneedle import _core
from pyneedle._core import testing

TRANSPOSITIONS = list(itertools.product((False, True), repeat=2))


@contextlib.contextmanager
def tiling(tile, splits=1):
    testing.force_gpu_tiling(tile, splits)
    try:
        yield
    finally:
        testing.free_gpu_tiling()


@contextlib.contextmanager
def tf32():
    _core.allow_tf32(True)
    try:
        yield
    finally:
        _core.allow_tf32(False)


def rounded(values, dtype):
    return np.asarray(values, "float32").astype(dtype).astype("float64")


def rounded_to_tf32(values):
    """To 11 significant bits, with ties away from zero."""
    fraction, exponent = np.frexp(np.asarray(values, "float64"))
    return np.ldexp(np.trunc(fraction * 2**11 + np.copysign(0.5, fraction)), exponent - 11)


def among_nans(values, dtype, transposed=False, margin=8):
    """An array of these values, inside a larger one of NaN."""
    if transposed:
        return among_nans(values.swapaxes(-1, -2), dtype, margin=margin).swap_axes(-1, -2)
    *batch, rows, columns = values.shape
    margins = [(0, 0)] * len(batch) + [(margin, margin)] * 2
    whole = array_of(np.pad(values, margins, constant_values=np.nan), dtype)
    return whole.slice(-1, margin, columns, 1).slice(-2, margin, rows, 1)


def check_matmul(sides, factors, stored=None, transposed=(False, False), batch=(), margin=8):
    m, k, n = sides
    a, b = randn(*batch, m, k), randn(*batch, k, n, seed=1)
    left, right = map(among_nans, (a, b), stored or [factors] * 2, transposed, [margin] * 2)
    product = _core.matmul(left, right, None, _core.Precision(factors))
    assert_rounded_once(product, rounded(a, factors) @ rounded(b, factors), factors)


def check_every_form(sides):
    """Each transposition in each format, with each operand copied and with it rounded."""
    for factors, transposed in itertools.product((BFLOAT16, FLOAT16), TRANSPOSITIONS):
        for stored in ((factors, FLOAT32), (FLOAT32, factors)):
            check_matmul(sides, factors, stored, transposed)


def check_epilogue(columns, result, beside):
    """The bias and the addend have the dtype `beside`."""
    x, weight = array_of(randn(136, 72), BFLOAT16), array_of(randn(72, columns, seed=1), BFLOAT16)
    bias, addend = array_of(randn(columns), beside), array_of(randn(136, columns), beside)
    product, precision = values_of(x) @ values_of(weight), _core.Precision(BFLOAT16, result)
    output = _core.linear(x, weight, bias, True, precision)
    assert_rounded_once(output, np.maximum(product + values_of(bias), 0), result)
    total = _core.matmul(x, weight, addend, precision)
    assert_rounded_once(total, product + values_of(addend), result)


def check_tf32(sides, transposed):
    m, k, n = sides
    a, b = randn(m, k), randn(k, n, seed=1)
    left, right = map(among_nans, (a, b), [FLOAT32] * 2, transposed)
    with tf32():
        product = _core.matmul(left, right)
    assert_rounded_once(product, rounded_to_tf32(a) @ rounded_to_tf32(b), FLOAT32)
