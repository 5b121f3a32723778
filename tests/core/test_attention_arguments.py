"""What the attention kernels refuse before they size their scratch."""

import math

import pytest

import pyneedle as ndl
from pyneedle import _core


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_head_whose_workspace_would_wrap_is_refused(dtype):
    # Three panels with rows of 128 bytes come to 2**64 bytes.
    wide = ndl.ones(1, 1, dtype=dtype).broadcast_to((1, 2**64 // 384 + 1))
    narrow = ndl.ones(1, 1, dtype=dtype)
    for inputs in (wide, wide, narrow), (narrow, narrow, wide):
        with pytest.raises(ValueError, match=r"heads of at most 2\*\*32"):
            ndl.attention(*inputs)


@pytest.mark.parametrize("dropout", [-1, 2, math.nan])
def test_dropout_must_be_a_probability(dropout):
    x, key = ndl.ones(2, 2)._array, ndl.runtime.generators.draw_key(ndl.device())
    with pytest.raises(ValueError, match="between 0 and 1"):
        _core.attention(x, x, x, key, _core.AttentionOptions(1, False, dropout))


def test_dropout_needs_a_key():
    x = ndl.ones(2, 2)._array
    with pytest.raises(ValueError, match="needs a random key"):
        _core.attention(x, x, x, None, _core.AttentionOptions(1, False, 0.5))
