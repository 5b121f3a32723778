"""Where one row of a result is read, only that row is computed."""

import pytest
import torch
import torch.nn.functional as F
from compile_support import assert_agrees, assert_program_agrees, forward_and_backward, leaves

from pyneedle.torch_backend import plans


def block(x, w, b):
    h = F.layer_norm(x + b, [8], b, b)
    return F.rms_norm(F.linear(F.gelu(F.linear(h, w, b)), w) + h * x[:1], [8])


def test_the_other_rows_take_no_memory():
    x = torch.randn(4, 256, 8)
    assert_agrees(lambda *args: block(*args)[:, 0].tanh(), x, *leaves((8, 8), (8,)))
    assert plans()[-1].step_bytes < x.nbytes


@pytest.mark.parametrize(
    "fn",
    [
        lambda *args: block(*args)[:, -2] * 1,
        lambda *args: block(*args)[1] * 1,
        lambda *args: block(*args)[..., 3] * 1,
        lambda *args: block(*args)[:, 1],
        lambda *args: (y := block(*args))[:, 0] * y[:, 1],
        lambda *args: (y := block(*args))[:, 0] * y.shape[1] + y.mean(),
        lambda x, w, b: F.layer_norm(x * 2, x.shape[1:])[:, 2] + 1,
        lambda x, w, b: (x.tanh() + x[0, :, :1] + x[:, :1]).relu()[:, 2] * b,
        lambda x, w, b: F.linear(y := w.tanh(), y)[1] + F.linear(w * 2, w, w)[1],
        lambda x, w, b: F.linear(x, b)[1] + F.linear(x, w).sum(),
    ],
)
def test_the_result_is_eagers(fn):
    def program(fn, x, *weights):
        return [forward_and_backward(fn, each, *weights) for each in (x, x[:2, :3], x[:3, 1:])]

    assert_program_agrees(program, fn, *leaves((4, 5, 8), (8, 8), (8,)))
