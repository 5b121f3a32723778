"""For tests of 16-bit floats: an error against float64 may be at most twice PyTorch's."""

import ml_dtypes
import numpy as np
import pytest
import torch

import pyneedle as ndl

each_narrow = pytest.mark.parametrize("dtype", ["bfloat16", "float16"])


def as_float64(values):
    if torch.is_tensor(values):
        return values.detach().double().numpy()
    return np.asarray(values).astype("float64")


def representable(values, dtype):
    """float32 values that `dtype` holds exactly, so that every side starts from the same ones."""
    return np.asarray(values).astype(dtype).astype("float32")


def name_of(tensor):
    return str(tensor.dtype).removeprefix("torch.")


def assert_as_accurate(ours, theirs, exact, dtype):
    """In the root mean square. PyTorch's error counts as at least that of rounding the result."""
    ours, theirs, exact = map(as_float64, (ours, theirs, exact))
    assert ours.shape == exact.shape
    least = np.linalg.norm(representable(exact, dtype) - exact)
    if exact.size < 16:  # too few for their errors to average out, so PyTorch may just be lucky
        least = float(ml_dtypes.finfo(dtype).eps) / 4 * np.linalg.norm(exact)
    peers = np.linalg.norm(theirs - exact) if np.isfinite(theirs).all() else 0  # it may overflow
    assert np.linalg.norm(ours - exact) <= 2 * max(peers, least) < np.inf


def narrow(values, dtype, requires_grad=True):
    return ndl.Tensor(values, dtype=dtype, requires_grad=requires_grad)
