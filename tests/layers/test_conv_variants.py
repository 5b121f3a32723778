import pytest
import torch
from support import LAYOUTS, assert_close, assert_matches_torch, randn

import pyneedle as ndl
from pyneedle import nn, ops

SETTINGS = [
    {},
    {"groups": 2, "padding": 1},
    {"groups": 6, "stride": 2, "bias": False},
    {"dilation": 2, "padding": (2, 1)},
    {"dilation": (2, 3), "stride": (2, 3), "groups": 3, "padding": 2},
]
TRANSPOSED = [*SETTINGS, {"stride": (3, 2), "output_padding": (2, 1), "padding": 1, "groups": 2}]


def check(name, settings, x, layout="contiguous"):
    ours, theirs = (getattr(module, name)(6, 18, (3, 2), **settings) for module in (nn, torch.nn))
    pairs = list(zip(ours.parameters(), theirs.double().parameters(), strict=True))

    def as_torch(tensor):
        return tensor.numpy().transpose(3, 2, 0, 1) if tensor.ndim == 4 else tensor.numpy()

    for mine, other in pairs:
        other.data = torch.tensor(as_torch(mine)).double()
    assert_matches_torch(ours, theirs, x, layout=layout)
    for mine, other in pairs:
        assert_close(as_torch(mine.grad), other.grad)


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_grouped_and_dilated(settings):
    check("Conv2d", settings, randn(2, 6, 9, 8))


@pytest.mark.parametrize("settings", TRANSPOSED, ids=str)
@pytest.mark.parametrize("course", [False, True])
def test_transposed(settings, course):
    ndl.set_course_mode(course)
    check("ConvTranspose2d", settings, randn(2, 6, 5, 4))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_transposed_on_float64_views(layout):
    check("ConvTranspose2d", TRANSPOSED[-1], randn(2, 6, 3, 4, dtype="float64"), layout)


def test_transposed_on_an_empty_batch():
    check("ConvTranspose2d", {"stride": 2}, randn(0, 6, 3, 4))


def test_transposed_refuses_bad_arguments():
    x, weight = ndl.Tensor(randn(1, 2, 3, 3)), ndl.Tensor(randn(2, 2, 4, 2))
    with pytest.raises(ValueError, match=r"output_padding \(2, 2\).*stride \(2, 2\)"):
        ops.conv_transpose2d(x, weight, stride=2, output_padding=2)
    with pytest.raises(ValueError, match=r"would give one of size \(0, 0\)"):
        ops.conv_transpose2d(x, weight, padding=2)
    with pytest.raises(ValueError, match=r"but got \(1, 1, 3, 3\) and \(2, 2, 4, 2\)"):
        ops.conv_transpose2d(x[:, :1], weight)
    with pytest.raises(ValueError, match="does not fit 4 channels"):
        ops.conv_transpose2d(x, weight, ndl.init.zeros(1))
