"""Sizes that an op or a plan works out, and that fit no integer or no device."""

import pytest

import pyneedle as ndl
from pyneedle import nn

MOST = 2**56


def wide(*shape):
    return ndl.ones(1).broadcast_to(shape)


def image():
    return ndl.ones(1, 1, 4, 4)


UNCOUNTABLE = {
    "broadcast_to": lambda: wide(2**32, 2**32),
    "add": lambda: wide(2**32, 1) + wide(1, 2**32),
    "matmul": lambda: wide(2**32, 1) @ wide(1, 2**32),
    "linear": lambda: ndl.linear(wide(2**32, 1), wide(1, 2**32)),
    "reshape": lambda: ndl.ones(0).reshape(2**32, 2**32),
    "stack": lambda: ndl.stack([wide(MOST)] * 256, 0),
    "cat": lambda: ndl.cat([wide(MOST)] * 256),
    "dilate": lambda: ndl.dilate(ndl.ones(4), (0,), 2**62),
    "one_hot": lambda: ndl.init.one_hot(2**62, ndl.Tensor([0, 1, 2, 3])),
    "conv_padding": lambda: ndl.conv2d(image(), ndl.ones(3, 3, 1, 1), padding=2**63 - 1),
    "conv_dilation": lambda: ndl.conv2d(image(), ndl.ones(3, 3, 1, 1), dilation=2**63 - 1),
    "conv_transpose": lambda: nn.ConvTranspose2d(1, 1, 3, stride=2**62)(image()),
    "pooling": lambda: ndl.avg_pool2d(image(), 2**32, 2**32, 2**31),
    "adaptive_pooling": lambda: nn.AdaptiveAvgPool2d(2**32)(image()),
}


@pytest.mark.parametrize("op", UNCOUNTABLE)
def test_a_result_too_large_to_count_is_refused(op, no_gc):
    before = ndl.memory.stats().live_bytes
    with pytest.raises(ValueError, match=r"\d{10}"):
        UNCOUNTABLE[op]()
    assert ndl.memory.stats().live_bytes == before
    first, second = ndl.ones(100), ndl.zeros(100)
    assert (first.sum().item(), second.sum().item()) == (100, 0)


@pytest.mark.parametrize("run", [lambda fn: fn, ndl.capture], ids=["eager", "captured"])
def test_the_largest_shape_is_over_the_block_limit_by_its_true_bytes(run):
    with pytest.raises(ndl.OutOfMemoryError) as caught:
        run(lambda: wide(MOST) + 1)()
    assert (caught.value.cause, caught.value.requested_bytes) == ("block_limit", 4 * MOST)


def test_a_plans_bytes_do_not_wrap_around():
    step = ndl.capture(lambda: [ndl.ones(MOST) for _ in range(64)], memory_budget="1GB")
    with pytest.raises((ndl.OutOfMemoryError, ValueError)):
        step.prepare()


def test_huge_steps_and_indices_do_not_wrap_around():
    x = ndl.Tensor([[0, 1, 2, 3]] * 4)
    assert x[:: 2**63 - 1, :: -(2**70)].tolist() == [[3]]
    for index in (2**64, [2**63 - 1], ndl.Tensor([2**62])):  # times the stride, the last is 2**64
        with pytest.raises(IndexError, match="out of range"):
            x[index].numpy()
