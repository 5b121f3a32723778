"""Tensors that are made on the device: sequences, constants and random numbers."""

import math

import numpy as np
import pytest
import torch
from support import assert_close

import pyneedle as ndl
from pyneedle.runtime import generators


def assert_same(ours, theirs, tolerance=0):
    assert f"torch.{ours.dtype}" == str(theirs.dtype) and not ours.requires_grad
    assert_close(ours, theirs, tolerance)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *[("arange", a) for a in [(0,), (7,), (70_001,), (3, 3), (9, -4, -3), (2**60, 2**60 + 9)]],
        *[("arange", a) for a in [(5.0,), (0, 1, 0.1), (-3.5, 1000, 0.013), (1, -1, -0.25)]],
        *[("linspace", (-1, 2.7, steps)) for steps in (0, 1, 2, 5, 70_001)],
        *[("full", ((2, 3), value)) for value in (True, 2**40, 0.5, -math.inf)],
        ("full", ((), 1)),
        *[("eye", sizes) for sizes in [(0,), (1,), (5,), (2, 5), (5, 2), (3, 0)]],
    ],
)
def test_values_and_default_dtypes_are_pytorchs(name, arguments):
    expected = getattr(torch, name)(*arguments)
    assert_same(getattr(ndl, name)(*arguments), expected, 2e-7 * expected.is_floating_point())


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64", "float32", "float64"])
def test_a_dtype_may_be_given(dtype):
    for name, arguments in {"arange": (2, 90, 7), "linspace": (0, 10, 5), "eye": (3,)}.items():
        expected = getattr(torch, name)(*arguments, dtype=getattr(torch, dtype))
        assert_same(getattr(ndl, name)(*arguments, dtype=dtype), expected)


def test_linspace_reaches_both_ends_and_arange_does_not_drift():
    assert ndl.linspace(1e-4, 0.02, 1000)[::999].tolist() == np.float32([1e-4, 0.02]).tolist()
    np.testing.assert_allclose(ndl.arange(-900, 900, 0.1), np.arange(-9000, 9000) / 10, 2e-7, 1e-9)


def test_like_forms_keep_the_shape_dtype_and_memory_order():
    image = ndl.zeros(2, 4, 5, 3, dtype="float64").permute(0, 3, 1, 2)
    made = ndl.rand_like(image), ndl.randn_like(image), ndl.randint_like(image, 5)
    for tensor in (*made, ndl.empty_like(image), ndl.full_like(image, 2)):
        assert (tensor.shape, tensor.strides) == (image.shape, image.strides)
        assert tensor.dtype == "float64"
    assert ndl.zeros_like(image, dtype="int32").dtype == "int32"
    assert ndl.randn_like(image, requires_grad=True).requires_grad


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ndl.arange(0, 5, 0), ValueError, "steps of 0"),
        (lambda: ndl.arange(5, 0), ValueError, "from 5 to 0"),
        (lambda: ndl.arange(math.inf), ValueError, "finite"),
        (lambda: ndl.arange(0, 2, 0.5, dtype="int64"), TypeError, "cannot count"),
        (lambda: ndl.arange(300, dtype="uint8"), OverflowError, "299"),
        (lambda: ndl.full((2,), 1, layout=0), TypeError, r"full\(\) has no argument 'layout'"),
        (lambda: ndl.rand(2, dtype="int64"), TypeError, "randint"),
        (lambda: ndl.randint(3, 3, (2,)), ValueError, "low < high"),
        (lambda: ndl.randint(0, 10), TypeError, "size"),
        (lambda: ndl.randint(257, (2,), dtype="uint8"), OverflowError, "256"),
        (lambda: ndl.randint_like(ndl.ones(2), 2**25), OverflowError, "float32 cannot hold"),
        (lambda: ndl.multinomial(ndl.ones(3), 4), ValueError, "4 of 3"),
        (lambda: ndl.multinomial(ndl.ones(2, 2, 2), 1), ValueError, "one or two axes"),
        (lambda: ndl.multinomial(ndl.Tensor([1.0, 0, 0]), 2), ValueError, "a positive one"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


def assert_uniform(samples):
    """By Kolmogorov and Smirnov's test; and neither neighbours nor vectors are correlated."""
    bound = 1 / math.sqrt(len(samples))
    assert np.abs(np.sort(samples) - np.linspace(0, 1, len(samples))).max() < 2 * bound
    for lag in (1, 16, 32, 64):
        assert abs(np.corrcoef(samples[lag:], samples[:-lag])[0, 1]) < 4 * bound


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_floats_have_their_distributions(dtype):
    uniform, normal = ndl.rand(100_003, dtype=dtype), ndl.randn((100_003,), dtype=dtype)
    assert uniform.dtype == normal.dtype == dtype
    assert uniform.min() >= 0 and uniform.max() < 1
    assert_uniform(uniform.numpy())
    assert_uniform(torch.special.ndtr(torch.tensor(normal.numpy())).numpy())


def test_integers_cover_their_range():
    for low, high in ((0, 2**32), (-(2**40) - 7, 11), (-(2**63), 2**63)):
        drawn = ndl.randint(low, high, (50_001,)).numpy()
        assert_uniform((drawn - float(low)) / float(high - low))
    assert np.unique(ndl.randint(-2, 3, (40, 50), dtype="int32")).tolist() == [-2, -1, 0, 1, 2]
    for tensor in (ndl.randint(3, (99,)), ndl.randint(3, size=(99,)), ndl.randperm(3)):
        assert tensor.dtype == "int64" and np.unique(tensor).tolist() == [0, 1, 2]
    order = ndl.randperm(5000).tolist()
    assert sorted(order) == list(range(5000)) != order


def test_multinomial_follows_the_weights():
    weights = np.array([[0, 1, 0, 5, 2, 0], [3e-30, 0, 0, 0, 0, 1e-30]], "float32")
    drawn = ndl.multinomial(ndl.Tensor(weights), 40_000, replacement=True).numpy()
    for row, expected in zip(drawn, weights / weights.sum(1, keepdims=True), strict=True):
        np.testing.assert_allclose(np.bincount(row, minlength=6) / 40_000, expected, rtol=0.05)
    assert ndl.multinomial(ndl.Tensor([0.0, 2.0]), 1).tolist() == [1]
    assert ndl.multinomial(ndl.ones(0, 3), 2).shape == (0, 2)


def test_multinomial_without_replacement_draws_one_after_another():
    shares = np.array([0.1, 0, 0.6, 0.3])
    first, second = ndl.multinomial(ndl.Tensor(shares).broadcast_to((60_000, 4)), 2).numpy().T
    expected = np.outer(shares / (1 - shares), shares) * (1 - np.eye(4))
    pairs = np.bincount(4 * first + second, minlength=16).reshape(4, 4)
    np.testing.assert_allclose(pairs / 60_000, expected, rtol=0.08)


@pytest.mark.parametrize("row", [[0, 0], [-1, 2], [math.nan, 1], [math.inf, 1]])
def test_multinomial_refuses_what_is_no_distribution(row):
    weights = ndl.Tensor([[1.0, 1.0], row], requires_grad=False)
    with pytest.raises(ValueError, match="row 1"):
        ndl.multinomial(weights, 1)
    with pytest.raises(IndexError, match="index -1"):
        ndl.capture(lambda x: ndl.multinomial(x, 1))(weights).numpy()


def draws(x):
    top = ndl.topk(x + ndl.rand_like(x) + ndl.randn(40) + ndl.arange(40), 9).values
    return top, ndl.multinomial(top, 3), ndl.multinomial(top, 5, True), ndl.randint(10**9, (2,))


@pytest.mark.parametrize("static", [False, True])
def test_a_captured_step_draws_afresh_what_the_eager_one_would(static):
    runs, x = [], ndl.ones(3, 40)
    for step in (draws, ndl.capture(draws, static=static)):
        ndl.manual_seed(5)
        runs.append([[part.tolist() for part in step(x)] for _ in range(3)])
    assert runs[0] == runs[1]
    assert all(a != b for a, b in zip(*runs[0][1:], strict=True))


def test_a_saved_state_repeats_the_draws():
    ndl.rand(3)
    state, expected = generators.get_state(), ndl.randn(5).tolist()
    generators.set_state(state)
    assert ndl.randn(5).tolist() == expected


def test_a_checkpoint_draws_the_same_numbers_again():
    x = ndl.ones(100, requires_grad=True)
    y = ndl.checkpoint(lambda x: x * ndl.randn_like(x), x)
    y.sum().backward()
    assert x.grad.tolist() == y.tolist()


@pytest.mark.parametrize("words_used", [0, 1, 622, 623])
@pytest.mark.parametrize("size", [2**18, 2**18 + 77])
def test_large_initial_values_continue_numpys_stream(size, words_used):
    def run(rand, randn):
        np.random.seed(7)
        np.random.randint(2**32, size=words_used, dtype="uint32")
        return [randn(size), rand(size), randn(size), np.random.randn(3), np.random.rand(3)]

    ours = run(
        lambda n: ndl.init.rand(n, low=-1, high=3), lambda n: ndl.init.randn(n, mean=1, std=0.5)
    )
    theirs = run(lambda n: np.random.rand(n) * 4 - 1, lambda n: np.random.randn(n) * 0.5 + 1)
    for actual, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-7, atol=1e-12)
