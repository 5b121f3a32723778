"""Arrays of 16-bit floats for the kernels' tests, and the check that a result was rounded once."""

import ml_dtypes
import numpy as np
import torch
from support import randn

import pyneedle as ndl
from pyneedle.runtime.arrays import to_numpy

BFLOAT16, FLOAT16, FLOAT32 = map(np.dtype, (ml_dtypes.bfloat16, "float16", "float32"))
NARROW = (BFLOAT16, FLOAT16)


def array_of(values, dtype):
    return ndl.Tensor(np.asarray(values, "float32"))._array.copy(dtype)


def values_of(array):
    return to_numpy(array.copy(FLOAT32)).astype("float64")


def drawn(dtype, *shape, seed=0, scale=1, mean=0):
    """A random array, and its exact values as a PyTorch leaf in float64."""
    array = array_of(randn(*shape, seed=seed) * scale + mean, dtype)
    return array, torch.tensor(values_of(array), requires_grad=True)


def assert_rounded_once(array, expected, dtype, slack=1e-5):
    """Within half a unit in the last place, and float32's `slack` of the largest value.

    Nothing in that dtype is closer, so PyTorch's result cannot be.
    """
    expected = expected.detach().numpy() if torch.is_tensor(expected) else np.asarray(expected)
    assert (array.dtype, array.shape) == (dtype, expected.shape)
    limits = ml_dtypes.finfo(dtype)
    size = np.maximum(np.abs(expected), float(limits.tiny))
    half_unit = 2.0 ** np.floor(np.log2(size)) * float(limits.eps) / 2
    excess = np.abs(values_of(array) - expected) - half_unit
    assert excess.max(initial=0) <= slack * np.abs(expected).max(initial=0)
