"""The norms and softmax hand their results to an elementwise chain, in both directions."""

import pytest
from capture_support import tensor
from support import assert_close

import pyneedle as ndl
from pyneedle import nn


def image(shape, seed):
    """Channels-last, as a conv leaves it."""
    return tensor(shape[0], *shape[2:], shape[1], seed=seed).permute((0, 3, 1, 2))


def matrix(shape, seed):
    return tensor(*shape, seed=seed)


# The layer, its input's shape, and whether it can take a chain on the CPU schedule.
CASES = {
    "batch norm": (lambda: nn.BatchNorm2d(40), image, (3, 40, 19, 19), True),
    "group norm": (lambda: nn.GroupNorm(3, 24), image, (3, 24, 41, 37), True),
    "group norm in NCHW": (lambda: nn.GroupNorm(3, 24), matrix, (2, 24, 5, 20), False),
    "layer norm": (lambda: nn.LayerNorm(83), matrix, (300, 83), True),
    "layer norm of two axes": (lambda: nn.LayerNorm((3, 1000)), matrix, (5, 3, 1000), True),
    "rms norm of long rows": (lambda: nn.RMSNorm(9000), matrix, (2, 9000), False),
    "softmax": (lambda: lambda x: ndl.softmax(x, 1), matrix, (300, 83), True),
    "softmax down columns": (lambda: lambda x: ndl.softmax(x, 0), matrix, (300, 83), False),
}


def widened(result):
    return result.detach().astype("float32").numpy()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", CASES)
def test_a_chain_saves_a_launch_in_each_direction(name, dtype):
    make_layer, make_input, shape, chains = CASES[name]
    layer = make_layer()

    def fn(x, residual, grad):
        x = ndl.Tensor(x, requires_grad=True)
        y = layer(x)
        with ndl.no_grad():
            output = ndl.silu(y + residual)
        return output, ndl.autograd.grad([y], [x], grad_outputs=[grad])[0] * residual

    arguments = [make_input(shape, seed).astype(dtype) for seed in range(3)]
    fused = ndl.capture(fn, rewrites=["elementwise", "chains"])
    plain = ndl.capture(fn, rewrites=["elementwise"])
    # The driver may fuse other multiply-adds in the chained kernel, which can move the last place.
    last_place = 2**-22 if dtype == "float32" else 2**-7
    for actual, expected in zip(fused(*arguments), fn(*arguments), strict=True):
        assert actual.dtype == expected.dtype
        assert_close(widened(actual), widened(expected), last_place)
    plain(*arguments)
    if chains and ndl.device().schedule == "cpu":
        assert fused.plan.launches <= plain.plan.launches - 2
