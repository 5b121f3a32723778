"""An elementwise chain runs in the store of conv's forward product, and changes no bit."""

import numpy as np
import pytest
from support import randn

import pyneedle as ndl


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("groups", [1, 2])
def test_a_chain_joins_a_conv(groups, dtype):
    def layer(x, weight, bias, scale):
        result = ndl.conv2d(x.permute(0, 3, 1, 2), weight, bias, 2, 1, groups=groups)
        return result, ndl.silu(result) * scale

    shapes = (3, 9, 11, 24), (3, 3, 24 // groups, 76), (76,), (76, 1, 1)
    arguments = [ndl.Tensor(randn(*shape), requires_grad=False).astype(dtype) for shape in shapes]
    step = ndl.capture(layer)
    for actual, expected in zip(step(*arguments), layer(*arguments), strict=True):
        np.testing.assert_array_equal(*(t.astype("float32").numpy() for t in (actual, expected)))
    assert step.plan.launches <= (1 if ndl.default_device().schedule == "cpu" else 2)
