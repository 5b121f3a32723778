import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st
from support import LAYOUTS, assert_close, assert_matches_torch, randn

import pyneedle as ndl
from pyneedle import nn


def torch_conv(x, weight, bias=None, **options):
    return torch.conv2d(x, weight.permute(3, 2, 0, 1), bias, **options)


def check_nhwc(x, weight, stride, padding, layout="contiguous"):
    def reference(x, weight):
        y = torch_conv(x.permute(0, 3, 1, 2), weight, stride=stride, padding=padding)
        return y.permute(0, 2, 3, 1)

    assert_matches_torch(
        lambda x, weight: ndl.conv(x, weight, stride, padding), reference, x, weight, layout=layout
    )


def test_the_input_gradient_has_the_inputs_shape_when_the_stride_leaves_a_remainder():
    x, weight = ndl.Tensor(randn(1, 16, 16, 1)), ndl.Tensor(randn(7, 7, 1, 1))
    y = ndl.conv(x, weight, stride=3, padding=2)
    y.backward()
    assert (y.shape, x.grad.shape) == ((1, 5, 5, 1), (1, 16, 16, 1))
    check_nhwc(x.numpy(), weight.numpy(), 3, 2)


def test_pixels_that_no_window_reaches_get_zero():
    x, weight = ndl.ones(1, 4, 5, 1, requires_grad=True), ndl.ones(3, 3, 1, 1, requires_grad=True)
    y = ndl.conv(x, weight, stride=2, padding=0)
    y.sum().backward()
    assert y.numpy().ravel().tolist() == [9, 9]
    assert x.grad.numpy()[0, ..., 0].tolist() == [[1, 1, 2, 1, 1]] * 3 + [[0] * 5]
    assert_close(weight.grad, np.full((3, 3, 1, 1), 2))


@st.composite
def axes(draw):
    """An extent, a kernel size, a stride, a padding and a dilation that fit together."""
    taps, stride = draw(st.integers(1, 7)), draw(st.integers(1, 5))
    padding, dilation = draw(st.integers(0, 6)), draw(st.sampled_from([1, 1, 1, 2, 3]))
    least = max((taps - 1) * dilation + 1 - 2 * padding, 1)
    return draw(st.integers(least, least + 12)), taps, stride, padding, dilation


channels = st.sampled_from([1, 2, 3, 8, 16, 19, 35, 70])


@settings(max_examples=250)
@given(
    st.tuples(axes(), axes()),
    st.tuples(st.integers(1, 3), channels, channels, st.sampled_from([1, 1, 1, 2, 3])),
    st.sampled_from(["float32", "float64"]),
    st.sampled_from(LAYOUTS),
)
def test_sizes_strides_and_paddings_match_pytorch(geometry, counts, dtype, layout):
    image, taps, stride, padding, dilation = zip(*geometry, strict=True)
    batch, inputs, filters, groups = counts
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    assert_matches_torch(
        lambda *tensors: ndl.conv2d(*tensors, **options),
        lambda *tensors: torch_conv(*tensors, **options),
        randn(batch, inputs * groups, *image, dtype=dtype),
        randn(*taps, inputs, filters * groups, dtype=dtype, seed=1),
        randn(filters * groups, dtype=dtype, seed=2),
        layout=layout,
    )


@pytest.mark.parametrize(
    ("x", "weight", "stride"),
    [
        ((8, 32, 32, 64), (3, 3, 64, 64), 1),
        ((4, 9, 9, 150), (3, 3, 150, 300), 2),
        ((1, 3, 3, 700), (3, 3, 700, 40), 1),
        ((65537, 1, 1, 1), (1, 1, 1, 2), 1),
    ],
)
def test_problems_that_span_many_blocks_and_tasks(x, weight, stride):
    check_nhwc(randn(*x), randn(*weight, seed=1), stride, weight[0] // 2)


@pytest.mark.parametrize(
    ("image", "taps", "options"),
    [
        ((1, 1), (3, 3), {"padding": 1}),
        ((1, 1), (5, 3), {"padding": (4, 1), "dilation": (2, 1), "stride": 2}),
        ((1, 6), (3, 3), {"padding": 1}),
        ((6, 1), (3, 3), {"padding": 1}),
        ((2, 2), (7, 7), {"padding": 3}),
        ((2, 5), (6, 2), {"padding": (3, 0), "stride": (3, 1)}),
    ],
)
def test_taps_that_only_meet_padding(image, taps, options):
    assert_matches_torch(
        lambda *tensors: ndl.conv2d(*tensors, **options),
        lambda *tensors: torch_conv(*tensors, **options),
        *(randn(*shape) for shape in ((3, 5, *image), (*taps, 5, 9), (9,))),
    )


def test_fused_relu():
    assert_matches_torch(
        lambda *tensors: ndl.conv2d(*tensors, padding=1, relu=True),
        lambda *tensors: torch_conv(*tensors, padding=1).relu(),
        *(randn(*shape, dtype="float64") for shape in ((2, 90, 6, 5), (3, 3, 90, 7), (7,))),
    )


def test_an_empty_batch_gives_zero_gradients():
    layer = nn.Conv2d(2, 3, 3)
    ndl.init.constant(100, c=np.nan)
    x = ndl.ones(0, 2, 5, 5, requires_grad=True)
    layer(x).sum().backward()
    assert x.grad.shape == x.shape
    assert_close(layer.weight.grad, np.zeros((3, 3, 2, 3)))
    assert_close(layer.bias.grad, np.zeros(3))


def test_no_patch_matrix_is_stored(no_gc):
    x, weight = ndl.Tensor(randn(8, 64, 64, 8)), ndl.Tensor(randn(7, 7, 8, 8))
    ndl.memory.reset_peak()
    before = ndl.memory.stats().live_bytes
    ndl.conv(x, weight, 1, 3).backward(x)
    assert ndl.memory.stats().peak_live_bytes - before < 5 * x.size * 4  # the patches are 49 times


def test_layers_pass_activations_on_without_a_copy():
    model = nn.Sequential(nn.Conv(4, 4, 3), nn.BatchNorm2d(4), nn.MaxPool2d(2), nn.Conv(4, 4, 1))
    x = ndl.ones(2, 6, 6, 4).permute(0, 3, 1, 2)
    kernels = [record.kernel for record in ndl._core.testing.record(lambda: model(x))]
    assert kernels == ["conv", "batch_norm", "pool", "conv"]


@pytest.mark.parametrize(
    ("shape", "options", "text"),
    [
        ((1, 4, 8, 8), {}, r"4 channels.*\(3, 3, 2, 5\)"),
        ((2, 8, 8), {}, r"\(N, C, H, W\).*\(2, 8, 8\)"),
        ((1, 2, 2, 8), {}, r"\(3, 3\).*larger.*\(2, 8\)"),
        ((1, 2, 8, 8), {"stride": 0}, r"stride.*\(0, 0\)"),
        ((1, 2, 8, 8), {"padding": (1, -1)}, r"padding.*\(1, -1\)"),
        ((1, 4, 8, 8), {"groups": 2}, "5 filters into 2 groups"),
    ],
)
def test_bad_geometry_is_explained(shape, options, text):
    with pytest.raises(ValueError, match=text):
        ndl.conv2d(ndl.ones(shape), ndl.ones(3, 3, 2, 5), **options)
