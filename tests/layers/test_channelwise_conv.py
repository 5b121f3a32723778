"""Conv with few channels in a group, which has kernels of its own in all three directions."""

import numpy as np
import pytest
import torch
from support import assert_close, assert_matches_torch, randn

import pyneedle as ndl


def check(images, image, groups, channels, filters, taps, dtype="float32", **options):
    assert_matches_torch(
        lambda x, w, b: ndl.conv2d(x, w, b, groups=groups, **options),
        lambda x, w, b: torch.conv2d(x, w.permute(3, 2, 0, 1), b, groups=groups, **options),
        randn(images, groups * channels, *image, dtype=dtype),
        randn(*taps, channels, groups * filters, dtype=dtype),
        randn(groups * filters, dtype=dtype),
    )


@pytest.mark.parametrize("seed", range(60))
def test_any_geometry(seed):
    random = np.random.default_rng(seed)

    def pair(low, high):
        return tuple(map(int, random.integers(low, high + 1, 2)))

    taps, dilation = pair(1, 5), pair(1, 3)
    image = [(t - 1) * d + n for t, d, n in zip(taps, dilation, pair(1, 30), strict=True)]
    channels, filters = (1, 1) if seed % 3 == 0 else pair(1, 9)
    check(
        *(int(random.integers(1, 4)), image, int(random.integers(1, 21)), channels, filters, taps),
        dtype="float64" if seed % 5 == 0 else "float32",
        stride=pair(1, 3),
        padding=pair(0, 4),
        dilation=dilation,
    )


@pytest.mark.parametrize(
    ("image", "groups", "taps", "options"),
    [
        ((70, 300), 9, (3, 3), {"padding": 1}),  # many tiles each way
        ((1, 5000), 3, (1, 301), {"padding": (0, 150)}),
        ((40, 40), 16, (31, 31), {"padding": 15}),
        ((33, 33), 8, (3, 3), {"padding": 24, "dilation": 24}),
        ((33, 33), 2, (3, 3), {"padding": 400, "dilation": 400}),  # too wide for local memory
        ((3, 3), 1000, (3, 3), {"padding": 1}),
        ((30, 30), 8, (2, 2), {"stride": 7}),  # most pixels get no gradient
    ],
)
def test_depthwise_at_the_extremes(image, groups, taps, options):
    check(2, image, groups, 1, 1, taps, **options)


@pytest.mark.parametrize("channels", [1, 3])
def test_a_nan_stays_in_its_group(channels):
    x, weight = randn(1, 5 * channels, 6, 6), randn(3, 3, channels, 5 * channels)
    x[:, 2 * channels] = np.nan
    result = ndl.conv2d(ndl.Tensor(x), ndl.Tensor(weight), groups=5).numpy()
    assert np.isnan(result).any(axis=(0, 2, 3)).tolist() == list(np.arange(5).repeat(channels) == 2)


def test_a_captured_residual_and_relu_join_the_store():
    x, weight = randn(2, 20, 9, 9), randn(3, 3, 1, 20)

    def block(x, weight):
        return (ndl.conv2d(x, weight, padding=1, groups=20) + x).relu()

    last = ndl.Tensor(x.transpose(0, 2, 3, 1).copy(), requires_grad=False).permute(0, 3, 1, 2)
    image, filters = torch.tensor(x).double(), torch.tensor(weight).double().permute(3, 2, 0, 1)
    expected = (torch.conv2d(image, filters, padding=1, groups=20) + image).relu()
    step = ndl.capture(block)
    assert_close(step(last, ndl.Tensor(weight, requires_grad=False)), expected)
    assert step.plan.launches == 1


def test_the_weights_gradient_does_not_drift_over_many_pixels():
    x, weight = ndl.ones(64, 2, 128, 128) * 0.1, ndl.Tensor(np.ones((1, 1, 1, 2), "float32"))
    ndl.conv2d(x, weight, groups=2).sum().backward()
    assert_close(weight.grad, np.full(weight.shape, 2**20 * float(np.float32(0.1))))
