"""Conv, pooling, padding and resizing of 16-bit images sum in float32, and round once.

So a result is the float64 one, give or take half a unit in its last place. No 16-bit result can be
nearer than that, PyTorch's included.
"""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import output_of, randn

import pyneedle as ndl
from pyneedle import _core, ops
from pyneedle.autograd.value import wrap

each_dtype = pytest.mark.parametrize("dtype", ["bfloat16", "float16"])


def rounded(values, dtype):
    return torch.tensor(values).to(getattr(torch, dtype)).double()


def tensor(values, dtype):
    return ndl.Tensor(values).astype(dtype).detach()


def assert_rounded_once(actual, expected, dtype):
    assert actual.dtype == dtype
    expected = expected.detach().numpy()
    slack = 2e-5 * np.abs(expected).max(initial=0)
    half_unit = torch.finfo(getattr(torch, dtype)).eps / 2
    np.testing.assert_allclose(actual.astype("float32").numpy(), expected, half_unit, slack)


class Conv:
    """One conv of (N, H, W, C) images, with its three directions in float64 as the reference."""

    def __init__(self, image, taps, filters, stride=1, padding=0, dilation=1, groups=1):
        self.settings = stride, padding, dilation, groups
        self.options = _core.ConvOptions(*[(n, n) for n in self.settings[:3]], groups)
        self.x = randn(*image)
        self.weight = randn(taps, taps, image[3] // groups, filters, seed=1)
        reach = dilation * (taps - 1) + 1
        sides = [(side + 2 * padding - reach) // stride + 1 for side in image[1:3]]
        self.grad = randn(image[0], *sides, filters, seed=2)

    def expected(self, dtype):
        x, weight = (rounded(a, dtype).requires_grad_() for a in (self.x, self.weight))
        y = F.conv2d(x.permute(0, 3, 1, 2), weight.permute(3, 2, 0, 1), None, *self.settings)
        y = y.permute(0, 2, 3, 1)
        y.backward(rounded(self.grad, dtype))
        return y, x.grad, weight.grad

    def results(self, dtypes, precisions=(None,) * 3, bias=None, addends=(None, None)):
        """`dtypes` are those in which the images and the weight are stored."""
        x, grad = (tensor(a, dtypes[0])._array for a in (self.x, self.grad))
        weight, options = tensor(self.weight, dtypes[1])._array, self.options
        results = (
            _core.conv(x, weight, options, bias, bias is not None, precisions[0]),
            _core.conv_input_gradient(grad, weight, x.shape, options, addends[0], precisions[1]),
            _core.conv_weight_gradient(x, grad, weight.shape, options, addends[1], precisions[2]),
        )
        return [wrap(result) for result in results]


CONVS = {
    "pointwise": ((3, 7, 5, 40), 1, 72),
    "strided": ((2, 9, 11, 24), 3, 40, 2, 1),
    "odd channels": ((2, 7, 6, 19), 3, 35, 1, 2, 2),
    "deep": ((1, 5, 5, 200), 3, 24, 1, 1),
    "many pixels": ((5, 24, 24, 20), 1, 18),
    "groups": ((2, 6, 7, 80), 3, 80, 2, 1, 1, 2),
    "stride beyond the taps": ((2, 8, 8, 32), 1, 48, 2),
    "Winograd in chunks": ((2, 11, 13, 144), 3, 128, 1, 1),
    "Winograd in blocks": ((6, 23, 25, 32), 3, 48, 1, 1),
    "colour": ((3, 12, 13, 3), 3, 20, 1, 1),
    "fine groups": ((2, 9, 8, 12), 3, 18, 1, 1, 1, 6),
    "depthwise": ((3, 13, 10, 88), 3, 88, 1, 1, 1, 88),
    "depthwise, strided": ((2, 11, 12, 48), 5, 48, 2, 2, 1, 48),
    "depthwise 7x7": ((4, 20, 20, 20), 7, 20, 1, 3, 1, 20),
    "no images": ((0, 5, 5, 24), 3, 40),
}
each_conv = pytest.mark.parametrize("sizes", CONVS.values(), ids=CONVS)


@each_dtype
@each_conv
def test_conv_of_16_bit_operands(sizes, dtype):
    conv = Conv(*sizes)
    for actual, expected in zip(conv.results((dtype, dtype)), conv.expected(dtype), strict=True):
        assert_rounded_once(actual, expected, dtype)


@each_dtype
@each_conv
@pytest.mark.parametrize("wide_images", [False, True])
def test_conv_rounds_float32_factors_but_not_its_bias_or_addends(sizes, dtype, wide_images):
    conv = Conv(*sizes)
    bias = randn(conv.grad.shape[-1], seed=3)
    x_so_far, weight_so_far = randn(*conv.x.shape, seed=4), randn(*conv.weight.shape, seed=5)
    narrow = _core.Precision(np.dtype(dtype))
    results = conv.results(
        ("float32" if wide_images else dtype, "float32"),
        (narrow, narrow, _core.Precision(np.dtype(dtype), np.dtype("float32"))),
        ndl.Tensor(bias)._array,
        (tensor(x_so_far, dtype)._array, ndl.Tensor(weight_so_far)._array),
    )
    y, x_grad, weight_grad = conv.expected(dtype)
    assert_rounded_once(results[0], (y + torch.tensor(bias)).relu(), dtype)
    assert_rounded_once(results[1], x_grad + rounded(x_so_far, dtype), dtype)
    assert_rounded_once(results[2], weight_grad + torch.tensor(weight_so_far), "float32")


@pytest.mark.parametrize("name", ["strided", "groups", "Winograd in blocks", "depthwise"])
def test_a_transposed_convs_bias_joins_the_sums_with_no_copy(name):
    conv = Conv(*CONVS[name])
    bias = randn(conv.x.shape[-1], seed=3)
    grad, weight = (tensor(a, "bfloat16")._array for a in (conv.grad, conv.weight))
    addend = ndl.Tensor(bias).broadcast_to(conv.x.shape)._array

    def launch():
        return _core.conv_input_gradient(grad, weight, conv.x.shape, conv.options, addend)

    expected = conv.expected("bfloat16")[1] + torch.tensor(bias)
    assert_rounded_once(wrap(launch()), expected, "bfloat16")
    assert len(_core.testing.record(launch)) == 1


def test_where_pairs_are_multiplied_winograd_takes_wide_convs_and_can_be_forced():
    source = """
        import os
        import pyneedle as ndl
        from pyneedle import _core

        def takes_winograd(channels):
            x = ndl.zeros(16, 16, 16, channels, dtype="bfloat16")._array
            weight = ndl.zeros(3, 3, channels, channels, dtype="bfloat16")._array
            options = _core.ConvOptions((1, 1), (1, 1), (1, 1), 1)
            return _core.testing.record(lambda: _core.conv(x, weight, options))[0].scratch[1] > 0

        for switch in ("", "0", "1"):
            os.environ["PYNEEDLE_WINOGRAD"] = switch
            print(takes_winograd(16), takes_winograd(256))
    """
    lines = output_of(source, env={"PYNEEDLE_BF16": "twin", "PYNEEDLE_SCHEDULE": "cpu"})
    assert lines.splitlines() == ["False True", "False False", "True True"]


IMAGE_OPS = {
    "max": lambda lib, x: lib.max_pool2d(x, 2),
    "overlapping max": lambda lib, x: lib.max_pool2d(x, 3, 2, 1),
    "wide max": lambda lib, x: lib.max_pool2d(x, 17, 1),
    "average": lambda lib, x: lib.avg_pool2d(x, 3),
    "overlapping average": lambda lib, x: lib.avg_pool2d(x, 5, 1, 2),
    "adaptive average": lambda lib, x: lib.adaptive_avg_pool2d(x, (2, 3)),
    "constant": lambda lib, x: lib.pad(x, (1, 2, 3, 0), value=0.3),
    "reflect": lambda lib, x: lib.pad(x, (4, 2, 3, 5), "reflect"),
    "replicate": lambda lib, x: lib.pad(x, (9, 2, 8, 5), "replicate"),
    "nearest": lambda lib, x: lib.interpolate(x, scale_factor=4),
    "bilinear": lambda lib, x: lib.interpolate(x, (36, 40), mode="bilinear"),
}


@each_dtype
@pytest.mark.parametrize("channels", [1, 7, 36])
@pytest.mark.parametrize("op", IMAGE_OPS.values(), ids=IMAGE_OPS)
def test_pooling_padding_and_resizing(op, channels, dtype):
    values = randn(2, 18, 20, channels).transpose(0, 3, 1, 2)
    x = ndl.Tensor(tensor(values, dtype), requires_grad=True)
    reference = rounded(values, dtype).requires_grad_()
    result, expected = op(ops, x), op(F, reference)
    seed = randn(*result.shape, seed=1)
    result.backward(tensor(seed, dtype))
    expected.backward(rounded(seed, dtype))
    assert_rounded_once(result, expected, dtype)
    assert_rounded_once(x.grad, reference.grad, dtype)
