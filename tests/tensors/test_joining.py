"""Joining many tensors in one launch, and PyTorch's split."""

import numpy as np
import pytest
import torch
from support import LAYOUTS, assert_close, assert_matches_torch, exact, randn, tensor_in_layout

import pyneedle as ndl


@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_many_parts_of_mixed_sizes_and_layouts(axis, dtype):
    generator = np.random.default_rng(0)
    shapes = [np.insert([3, 5], axis, size) for size in generator.integers(12, size=200)]
    parts = [generator.integers(256, size=shape).astype(dtype) for shape in shapes]
    layouts = [*LAYOUTS, *["contiguous"] * 190, *LAYOUTS]
    tensors = list(map(tensor_in_layout, parts, layouts))
    assert_close(ndl.cat(tensors, axis), np.concatenate(parts, axis), 0)
    parts = [generator.integers(256, size=(3, 4)).astype(dtype) for _ in layouts]
    tensors = list(map(tensor_in_layout, parts, layouts))
    assert_close(ndl.stack(tensors, axis), np.stack(parts, axis), 0)


@pytest.mark.parametrize(("rows", "widths"), [(2, (40_000, 8, 20_000)), (9000, (1, 3, 9))])
def test_parts_that_span_several_tasks(rows, widths):
    parts = [randn(rows, width) for width in widths]
    assert_matches_torch(lambda *xs: ndl.cat(xs, -1), lambda *xs: torch.cat(xs, -1), *parts)


def test_dtypes_are_promoted():
    parts = exact(np.arange(3)), exact(np.float32([0.5])), exact(np.array([True]))
    assert ndl.cat(parts).dtype == "float32" and ndl.cat(parts).tolist() == [0, 1, 2, 0.5, 1]


def test_many_parts_take_one_launch():
    step = ndl.capture(ndl.cat)
    step([ndl.ones(2, 3) for _ in range(100)])
    assert step.plan.kernels == ("join",)


@pytest.mark.parametrize("first_channels", [1, 8])
def test_channels_last_images_stay_so(first_channels):
    parts = randn(2, 4, 5, first_channels), randn(2, 4, 5, 6)
    joined = ndl.cat([exact(part).permute(0, 3, 1, 2) for part in parts], 1).permute(0, 2, 3, 1)
    assert joined.contiguous() is joined
    assert_close(joined, np.concatenate(parts, 3), 0)


@pytest.mark.parametrize(("extent", "sizes"), [(7, 3), (7, 9), (7, [2, 0, 5]), (0, 2), (0, 0)])
def test_split_by_size(extent, sizes):
    values = randn(2, extent)
    parts = ndl.split_by_size(exact(values), sizes, dim=-1)
    for part, expected in zip(parts, torch.tensor(values).split(sizes, -1), strict=True):
        assert_close(part, expected, 0)
    assert_matches_torch(
        lambda x: ndl.split_by_size(x, sizes, 1)[-1], lambda x: x.split(sizes, 1)[-1], values
    )


@pytest.mark.parametrize("sizes", [0, -1, [3, 3], [8, -1]])
def test_sizes_must_cover_the_axis(sizes):
    with pytest.raises(ValueError, match="cannot split 7 entries"):
        ndl.split_by_size(ndl.ones(7), sizes)


@pytest.mark.parametrize("axis", [0, 1])
def test_parts_and_gradients_too_large_for_the_cache(axis):
    """They are copied in whole cache lines, which these do not start or end on."""
    shapes = [np.insert([1031], axis, size) for size in (2049, 3, 2051)]
    parts = [randn(*shape) for shape in shapes]
    leaves, whole = list(map(ndl.Tensor, parts)), np.concatenate(parts, axis)
    joined, seed = ndl.cat(leaves, axis), ndl.Tensor(-whole)
    joined.backward(seed)
    seed.data.zero_()
    assert np.array_equal(joined.numpy(), whole)
    for leaf, part in zip(leaves, parts, strict=True):
        assert np.array_equal(leaf.grad.numpy(), -part)
