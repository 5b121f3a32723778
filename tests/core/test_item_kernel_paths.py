"""The sizes at which lookups, dropout, pooling and optimisers change path on a GPU schedule."""

import numpy as np
import pytest
import torch
from support import LAYOUTS, assert_close, assert_matches_torch, exact, randn, tensor_in_layout

import pyneedle as ndl
from pyneedle import _core, nn
from pyneedle.autograd.value import wrap


def array(values):
    return exact(values)._array


@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
@pytest.mark.parametrize("width", [1, 3, 16, 272])
def test_gathering_rows_in_any_layout(width, dtype):
    table = np.random.default_rng(0).integers(1, 200, (5, 7, width)).astype(dtype)
    positions = np.arange(-1, 37)
    expected = np.pad(table.reshape(35, width), ((1, 2), (0, 0)))
    for layout in LAYOUTS:
        stored = tensor_in_layout(table, layout, False)._array
        assert_close(wrap(_core.gather(stored, 2, array(positions))), expected, 0)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
@pytest.mark.parametrize(
    ("rows", "width", "count"),
    [(1, 1, 500), (3000, 1, 5000), (50, 3, 2049), (9, 40, 2048), (70, 256, 300), (5, 515, 33)],
)
def test_scatter_follows_the_order_of_its_positions_bit_for_bit(rows, width, count, dtype):
    positions = np.random.default_rng(0).integers(-1, rows + 1, count)
    start, values = ((randn(n, width) * 99).astype(dtype) for n in (rows, count))
    for add in (False, True):
        table, expected = exact(start), start.copy()
        _core.scatter(table._array, 1, array(positions), array(values), add)
        for row, value in zip(positions, values, strict=True):
            if 0 <= row < rows:
                expected[row] = expected[row] + value if add else value
        assert_close(table, expected, 0)


@pytest.mark.parametrize("size", [0, 7, 2048, 2049, 9000, 2**21 + 5])
def test_the_positions_of_true_elements(size):
    mask = np.random.default_rng(0).random(size) < 0.3
    found = np.flatnonzero(mask)
    for count in (len(found) // 2, len(found), len(found) + 300):
        expected = np.pad(found, (0, 300), constant_values=-1)[:count]
        assert_close(wrap(_core.true_positions(array(mask), count)), expected, 0)


@pytest.mark.parametrize(("size", "first_bad"), [(2048, 300), (2049, 2048), (9000, 4100)])
def test_the_first_of_many_bad_indices_is_named(size, first_bad):
    indices = np.arange(size) % 10
    assert_close(wrap(_core.row_positions(array(indices), 10, False)), indices, 0)
    indices[first_bad:] = 99
    indices[first_bad] = 77
    positions = wrap(_core.row_positions(array(indices), 10, False))
    with pytest.raises(IndexError, match=f"77 at position {first_bad} "):
        positions.numpy()
    assert_close(positions, np.where(indices < 10, indices, -1), 0)


def philox_words(seed, counters):
    """The four words of each counter, in the first draw."""
    words = [counters.astype("uint64"), *np.zeros((3, len(counters)), "uint64")]
    for turn in range(10):
        left, right = words[0] * 0xD2511F53, words[2] * 0xCD9E8D57
        low, high = seed + turn * 0x9E3779B9, turn * 0xBB67AE85
        mixed = (right >> 32) ^ words[1] ^ low, right, (left >> 32) ^ words[3] ^ high, left
        words = [word % 2**32 for word in mixed]
    return np.stack(words)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("start", "size"), [(0, 3), (0, 70), (1, 130), (0, 20_001)])
def test_a_seed_gives_one_dropout_mask_on_every_schedule(start, size, dtype):
    x, at = randn(start + size, dtype=dtype), np.arange(size)
    words = philox_words(5, at // 64 * 16 + at % 16)[at % 64 // 16, at]
    ndl.manual_seed(5)
    assert_close(ndl.dropout(exact(x)[start:], 0.5), x[start:] * 2 * (words >= 2**31), 0)


@pytest.mark.parametrize("name", ["MaxPool2d", "AvgPool2d"])
@pytest.mark.parametrize("window", [(6, 6), (7, 7), (1, 40), (16, 3), (37, 2)])
@pytest.mark.parametrize("channels", [3, 8])
def test_pooling_over_large_windows_with_tied_maxima(name, window, channels):
    options = window, (5, 4), (window[0] // 2, 1)
    x = randn(2, channels, 41, 45).round()
    assert_matches_torch(getattr(nn, name)(*options), getattr(torch.nn, name)(*options), x)


def test_max_pooling_of_nans_and_minus_infinity_in_a_large_window():
    x = np.full((1, 2, 9, 9), -np.inf, "float32")
    x[0, 0, 2, 5] = x[0, 0, 6, 1] = np.nan
    assert_matches_torch(nn.MaxPool2d(10, 10, 1), torch.nn.MaxPool2d(10, 10, 1), x)


def test_adam_on_unaligned_tensors_that_fill_one_task_or_just_more():
    starts = [randn(size + 1) for size in (4095, 4096, 4097, 8192)]
    ours = [ndl.Tensor(ndl.Tensor(start)[i % 2 :][:-1]) for i, start in enumerate(starts)]
    ours += [ndl.Tensor(ndl.Tensor(start)[1:]) for start in starts]
    theirs = [torch.tensor(p.numpy(), dtype=torch.float64, requires_grad=True) for p in ours]
    optimizers = ndl.optim.Adam(ours, 0.1), torch.optim.Adam(theirs, 0.1)
    for step in range(3):
        for parameter, reference in zip(ours, theirs, strict=True):
            gradient = randn(*parameter.shape, seed=step)
            parameter.grad, reference.grad = ndl.Tensor(gradient), torch.tensor(gradient).double()
        for optimizer in optimizers:
            optimizer.step()
    for parameter, reference in zip(ours, theirs, strict=True):
        assert_close(parameter, reference)
