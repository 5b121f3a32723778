"""Group norm, RMS norm, and batch norm on both layouts of images."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import LAYOUTS, assert_close, assert_matches_torch, exact, randn

import pyneedle as ndl
from pyneedle import nn


def channels_last(x):
    """The same values, with the channels innermost in memory."""
    rest = range(2, x.ndim)
    return x.permute((0, *rest, 1)).contiguous().permute((0, x.ndim - 1, *(i - 1 for i in rest)))


both_layouts = pytest.mark.parametrize(
    "arrange", [lambda x: x, channels_last], ids=["nchw", "nhwc"]
)


def images(shape, dtype="float32"):
    affine = (randn(shape[1], dtype=dtype, seed=seed) for seed in (1, 2))
    return randn(*shape, dtype=dtype) * 2 + 1, *affine


@both_layouts
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("shape", "groups"),
    [
        ((4, 32, 8, 8), 8),
        ((5, 12), 3),
        ((3, 7, 33), 7),
        ((2, 270, 3, 2), 1),
        ((3, 6, 51, 50), 2),
        ((2, 20, 3, 4, 5), 5),
        ((0, 4, 6, 6), 2),
    ],
)
def test_group_norm(shape, groups, dtype, arrange):
    assert_matches_torch(
        lambda x, *affine: ndl.group_norm(arrange(x), groups, *affine),
        lambda x, *affine: F.group_norm(x, groups, *affine),
        *images(shape, dtype),
    )


@pytest.mark.parametrize("layout", LAYOUTS)
def test_views(layout):
    x, weight, bias = images((3, 6, 7, 6))
    ours, theirs = ((lambda x, *affine, f=f: f.group_norm(x, 3, *affine, 0.1)) for f in (ndl, F))
    assert_matches_torch(ours, theirs, x, weight, bias, layout=layout)
    ours, theirs = ((lambda x, w, f=f: f.rms_norm(x, (6,), w, 0.1)) for f in (ndl, F))
    assert_matches_torch(ours, theirs, x, weight, layout=layout)


@both_layouts
def test_group_norm_keeps_a_small_spread_of_large_values(arrange):
    x = np.tile(np.float32([40000, 40001, 40002, 40003]), (1, 4, 30_000))
    result = nn.GroupNorm(2, 4)(arrange(exact(x)))
    assert_close(result[0, 3, :4], [-1.3416, -0.4472, 0.4472, 1.3416], 1e-4)


def test_group_norm_of_images_with_no_pixels():
    layer = nn.GroupNorm(2, 4)
    layer(ndl.ones(3, 4, 0)).sum().backward()
    assert_close(layer.weight.grad, np.zeros(4))


@both_layouts
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("shape", [(5, 3, 7, 7), (3, 24, 32), (2, 1, 37, 41), (37, 41, 6, 6)])
def test_batch_norm(shape, training, arrange):
    ours, theirs = ([f(np.ones(shape[1])) for _ in range(2)] for f in (exact, torch.tensor))
    ours = [state.astype("float32").detach() for state in ours]
    assert_matches_torch(
        lambda x, *affine: ndl.batch_norm(arrange(x), *affine, *ours, training),
        lambda x, *affine: F.batch_norm(x, *theirs, *affine, training),
        *images(shape),
    )
    for state, expected in zip(ours, theirs, strict=True):
        assert_close(state, expected)


@both_layouts
@pytest.mark.parametrize("relu", [False, True])
def test_batch_norm_with_a_fused_relu6(relu, arrange):
    x, weight, bias = images((4, 19, 6, 7), "float64")
    layer = nn.BatchNorm2d(19, dtype="float64")
    state = layer.running_mean, layer.running_var
    assert_matches_torch(
        lambda x, *affine: ndl.batch_norm(arrange(x), *affine, *state, relu=relu, relu6=True),
        lambda x, *affine: F.relu6(F.batch_norm(x, None, None, *affine, True)),
        x,
        5 * weight,
        bias,
    )


def test_sequential_fuses_relu6_only_into_batch_norm():
    ours, theirs = (
        lib.Sequential(lib.BatchNorm1d(3), lib.ReLU6(), lib.Identity(), lib.ReLU6())
        for lib in (nn, torch.nn)
    )
    x = randn(200, 3)
    x[0] = 100
    assert_matches_torch(ours, theirs.double(), x)
    assert type(ours[:2](exact(x))._node.op).__name__ == "BatchNorm"


def test_batch_norm_of_many_planes_keeps_its_digits():
    x = np.tile(np.float32([0.1, 0.7, 0.3]), (40_000, 2, 11))
    layer = nn.BatchNorm1d(2, momentum=1)
    layer(exact(x)).backward(exact(np.full_like(x, 0.1)))
    assert_close(layer.running_var, x.var((0, 2), "float64", ddof=1), 1e-5)
    assert_close(layer.bias.grad, np.full(2, x.size / 20), 1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("shape", "axes"), [((7,), 1), ((1501, 33), 1), ((3, 9001), 1), ((2, 3, 4, 8), 2), ((0, 5), 1)]
)
def test_rms_norm(shape, axes, dtype):
    def twice(norm):
        return lambda x, weight: norm(x, shape[-axes:], weight, 1e-6) + x

    arrays = randn(*shape, dtype=dtype) + 1, randn(*shape[-axes:], dtype=dtype, seed=1)
    assert_matches_torch(twice(ndl.rms_norm), twice(F.rms_norm), *arrays)


def test_rms_norms_eps_is_the_dtypes():
    x, weight = randn(3, 5) * np.float32(3e-4), randn(5)
    expected = F.rms_norm(torch.tensor(x), (5,), torch.tensor(weight))
    assert_close(ndl.rms_norm(exact(x), exact(weight)), expected)


@pytest.mark.parametrize(
    ("name", "arguments", "count"),
    [
        ("GroupNorm", (2, 4), 2),
        ("GroupNorm", (2, 4, 0.1, False), 0),
        ("RMSNorm", ((4, 5), 0.1), 1),
        ("RMSNorm", (5, None, False), 0),
    ],
)
def test_layers(name, arguments, count):
    ours, theirs = getattr(nn, name)(*arguments), getattr(torch.nn, name)(*arguments).double()
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert len(ours.parameters()) == count
    assert_matches_torch(ours, theirs, randn(3, 4, 5))


@pytest.mark.parametrize("static", [False, True])
def test_a_captured_step_gives_the_eager_gradients(static):
    layers = nn.Sequential(nn.GroupNorm(2, 4), nn.Tanh(), nn.RMSNorm(40))
    x = exact(randn(3, 4, 40), requires_grad=False)

    def step(x):
        (ndl.checkpoint(layers, x) * x).sum().backward(accumulate=False)
        return [parameter.grad for parameter in layers.parameters()]

    expected = [gradient.numpy() for gradient in step(x)]
    captured = ndl.capture(step, static=static)
    for _ in range(2):
        for gradient, values in zip(captured(x), expected, strict=True):
            assert_close(gradient, values)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: nn.GroupNorm(3, 4), "4 channels into 3 groups"),
        (lambda x: ndl.group_norm(x, 0), r"\(2, 4, 5\) into 0 groups"),
        (lambda x: nn.GroupNorm(2, 6)(x), r"6 channels.*\(2, 4, 5\)"),
        (lambda x: ndl.group_norm(x[0, 0], 1), r"\(N, C, ...\)"),
        (lambda x: nn.RMSNorm(4)(x), r"RMSNorm over \(4,\).*\(2, 4, 5\)"),
        (lambda x: ndl.rms_norm(x, 5, x[0]), r"over \(5,\) got a weight of shape \(4, 5\)"),
        (lambda x: ndl.rms_norm(x, 5, eps=-1), "eps must not be negative"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(ndl.ones(2, 4, 5))
