"""Inputs at which kernels commonly go wrong: long thin shapes, stepped weights, stale memory."""

import numpy as np
import pytest
import torch
from support import assert_close, assert_matches_torch, output_of, randn

import pyneedle as ndl
from pyneedle import nn


def test_more_rows_than_a_grids_second_axis_can_have():
    x = randn(65537, 1)
    assert_matches_torch(ndl.add, torch.add, x, randn(65537, 1, seed=1))
    assert_matches_torch(lambda x: x.sum(1), lambda x: x.sum(1), x)
    assert_matches_torch(ndl.linear, lambda x, w, b: x @ w + b, x, randn(1, 2), randn(2))


def test_a_float_sum_of_more_than_two_to_the_31_ones():
    total = ndl.ones().broadcast_to((46341, 46341)).sum()
    assert total.item() == pytest.approx(2_147_488_281, rel=1e-6)


def test_small_products_write_all_of_their_result_and_nothing_around_it():
    script = """
        import itertools, numpy as np, pyneedle as ndl
        random, errors = np.random.default_rng(0), []
        for m, k, n in itertools.product((1, 7, 17, 33), repeat=3):
            a, b = random.standard_normal((m, k), "f"), random.standard_normal((k, n), "f")
            product = (ndl.Tensor(a) @ ndl.Tensor(b)).numpy()
            errors.append(np.abs(product - a.astype("d") @ b).max())
        print(np.max(errors))
    """
    # Fresh memory is NaN there, and every launch checks the guards around its operands.
    assert float(output_of(script, env={"PYNEEDLE_DEBUG": 1})) < 1e-4


def test_nan_differs_from_itself():
    x = ndl.Tensor([np.nan, np.inf, 0], dtype="float32")
    assert x.ne(x).tolist() == [True, False, False]
    assert ndl.capture(lambda x: (x * 0).ne(x - x))(x).tolist() == [True, True, False]


def test_the_gradient_of_a_row_of_minus_infinity_is_nan_and_spares_the_others():
    x = ndl.Tensor([[-np.inf, -np.inf], [0, 0]], dtype="float32")
    ndl.logsumexp(x, 1).backward()
    assert_close(x.grad, [[np.nan, np.nan], [0.5, 0.5]])


@pytest.mark.parametrize("batch", [0, 2])
def test_conv_with_every_other_tap_of_a_weight(batch):
    assert_matches_torch(
        lambda x, w: ndl.conv2d(x, w[::2, ::2]),
        lambda x, w: torch.conv2d(x, w[::2, ::2].permute(3, 2, 0, 1)),
        randn(batch, 3, 6, 7),
        randn(5, 5, 3, 4),
    )


def test_linear_on_an_empty_batch_gives_zero_gradients_in_dirty_memory():
    layer = nn.Linear(3, 2)
    dirty = [ndl.init.constant(6, c=np.nan) for _ in range(8)]
    del dirty
    layer(ndl.ones(0, 3)).sum().backward()
    assert_close(layer.weight.grad, np.zeros((3, 2)), 0)
    assert_close(layer.bias.grad, np.zeros((1, 2)), 0)


@pytest.mark.default_allocator
def test_conv_with_four_kibibytes_to_spare_equals_conv_with_room(no_gc):
    x, weight = ndl.Tensor(randn(4, 64, 64, 16)), ndl.Tensor(randn(3, 3, 16, 16))
    expected = ndl.conv(x, weight, 1, 1).numpy()
    ndl.memory.empty_cache()
    with ndl.memory.limit(ndl.memory.stats().reserved_bytes + expected.nbytes + 4096):
        assert_close(ndl.conv(x, weight, 1, 1), expected)


def test_adam_ignores_the_stride_of_an_axis_of_one():
    memory, signs = ndl.zeros(1, 2, 3), np.sign(randn(2, 1, 3))
    parameter = ndl.Tensor(memory.permute(1, 0, 2))
    parameter.grad = ndl.asarray(signs)
    assert parameter.strides != parameter.grad.strides
    ndl.optim.Adam([parameter], lr=0.1).step()
    assert_close(memory, -0.1 * signs.reshape(1, 2, 3))


def test_adam_counts_past_256_steps_exactly():
    parameter = ndl.Tensor([0.0])
    optimizer, twin = ndl.optim.Adam([parameter], lr=0.01), torch.zeros(1, dtype=torch.float64)
    reference = torch.optim.Adam([twin], lr=0.01)
    parameter.grad, twin.grad = ndl.ones_like(parameter), torch.ones_like(twin)
    for _ in range(600):
        optimizer.step()
        reference.step()
    assert optimizer.t == 600
    assert_close(parameter, twin, 1e-4)


@pytest.mark.parametrize(
    "write",
    [
        lambda w: w.data[0:1].__iadd__(1),
        lambda w: w.data.__setitem__(ndl.asarray([1]), 5),
        lambda w: ndl.optim.Adam([ndl.ones(1), w]).step(),
        lambda w: ndl.host_step(id, updates=w),
    ],
    ids=["slice", "scatter", "adam", "host_step"],
)
def test_each_kind_of_write_to_a_saved_weight_names_the_op(write):
    weight = ndl.Tensor([1.0, 2.0])
    weight.grad, loss = ndl.ones_like(weight), (weight * weight).sum()
    write(weight)
    with pytest.raises(RuntimeError, match=r"EWiseMul.*changed in place"):
        loss.backward()
