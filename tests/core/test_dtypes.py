"""The extension's table of dtypes, as Python reads it."""

import numpy as np
import pytest

import pyneedle as ndl
from pyneedle.runtime import dtypes


@pytest.mark.parametrize("name", ["bool", "uint8", "int32", "int64", "float32", "float64"])
def test_each_row_agrees_with_numpy(name):
    dtype = np.dtype(name)
    assert dtypes.is_floating(dtype) == np.issubdtype(dtype, np.floating)
    assert dtypes.is_integer(dtype) == np.issubdtype(dtype, np.integer)
    assert dtypes.TABLE[dtype].is_signed == (dtype.kind in "if")
    if name != "float64" or ndl.device().has_float64:
        assert ndl.zeros(3, dtype=name)._array.buffer_bytes == 3 * dtype.itemsize


def test_numpys_other_int64_is_the_same_row():
    other = np.dtype(np.longlong)
    assert dtypes.is_integer(other) and dtypes.as_dtype(other) is np.dtype("int64")
