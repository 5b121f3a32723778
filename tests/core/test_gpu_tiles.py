"""Every tile of the GPU product, whole and split, whichever a device of this size would choose."""

import numpy as np
import pytest
import torch
from support import assert_close, assert_matches_torch, randn, tensor_in_layout

import pyneedle as ndl
from pyneedle._core import testing

pytestmark = pytest.mark.gpu_schedule


@pytest.fixture(params=range(testing.gpu_tile_count()), ids="tile{}".format)
def tile(request):
    return request.param


@pytest.fixture(autouse=True, params=[1, 3, 11], ids="splits{}".format)
def splits(request, tile):
    testing.force_gpu_tiling(tile, request.param)
    yield request.param
    testing.free_gpu_tiling()


@pytest.mark.parametrize("sides", [(4, 4, 4), (260, 204, 132), (131, 179, 67), (8, 0, 12)])
def test_matmul_with_either_side_transposed(sides):
    m, k, n = sides
    a, b = randn(m, k), randn(k, n, seed=1)
    for a_layout in ("contiguous", "transposed"):
        for b_layout in ("contiguous", "transposed"):
            result = tensor_in_layout(a, a_layout) @ tensor_in_layout(b, b_layout)
            assert_close(result, a.astype("float64") @ b)


def test_the_depth_is_split_as_asked(splits):
    a = ndl.ones(8, 11 * 48)
    (record,) = testing.record(lambda: a @ a.transpose())
    assert record.scratch == (0, 8 * 8 * 4 * splits if splits > 1 else 0)


def test_operands_that_start_off_a_run():
    values = randn(1 + 40 * 64)
    a = ndl.Tensor(values)[1:].reshape((40, 64))
    expected = values[1:].reshape(40, 64).astype("float64")
    assert_close(a @ a.transpose(), expected @ expected.T)
    image, weight = a.reshape((1, 8, 10, 32)), a.reshape((2, 2, 32, 20))
    patches = np.lib.stride_tricks.sliding_window_view(expected.reshape(8, 10, 32), (2, 2), (0, 1))
    conv = np.einsum("yxcij,ijcf->yxf", patches, expected.reshape(2, 2, 32, 20))
    assert_close(ndl.conv(image, weight, 1, 0), conv[None])


def test_nothing_past_an_edge_reaches_the_result():
    whole = np.full((80, 80), np.nan, "float32")
    whole[4:40, 8:28] = values = randn(36, 20)
    a = ndl.Tensor(whole)[4:40, 8:28]
    assert_close(a @ a.transpose(), values.astype("float64") @ values.T)
    assert_close(a.transpose() @ a, values.astype("float64").T @ values)


def test_batches():
    assert_matches_torch(ndl.matmul, torch.matmul, randn(2, 1, 3, 12, 100), randn(4, 3, 100, 72))


@pytest.mark.parametrize("outputs", [68, 7])
def test_bias_relu_and_a_gradient_so_far(outputs):
    def ours(x, weight, bias):
        return ndl.linear(x, weight, bias, True) + ndl.linear(x, weight, bias, False)

    def reference(x, weight, bias):
        y = x @ weight + bias
        return y.relu() + y

    assert_matches_torch(ours, reference, randn(140, 96), randn(96, outputs), randn(outputs))


@pytest.mark.parametrize(
    ("image", "weight", "options"),
    [
        ((3, 20, 9, 7), (3, 3, 20, 136), {"padding": 1}),
        ((2, 132, 11, 8), (3, 2, 132, 12), {"stride": (2, 3), "padding": (2, 1)}),
        ((5, 16, 10, 9), (2, 3, 8, 16), {"stride": 2, "dilation": (2, 3), "groups": 2}),
        ((70, 8, 1, 2), (1, 1, 8, 8), {"stride": 3, "padding": 1}),
        ((3, 4, 6, 5), (3, 3, 4, 4), {"padding": 1}),
        ((2, 3, 12, 12), (5, 5, 3, 10), {"stride": 2, "padding": 2}),
    ],
)
def test_conv_in_all_three_directions(image, weight, options):
    assert_matches_torch(
        lambda x, w, b: ndl.conv2d(x, w, b, **options),
        lambda x, w, b: torch.conv2d(x, w.permute(3, 2, 0, 1), b, **options),
        *(randn(*shape, seed=seed) for seed, shape in enumerate((image, weight, weight[-1:]))),
    )
