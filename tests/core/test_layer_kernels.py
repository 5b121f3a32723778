"""Batch norm, pooling, cross-entropy and dropout."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, strategies as st
from support import LAYOUTS, assert_close, assert_matches_torch, exact, randn

import pyneedle as ndl
from pyneedle import nn

layouts = st.sampled_from(LAYOUTS)
dtypes = st.sampled_from(["float32", "float64"])


@given(
    st.sampled_from([(5, 1), (9, 50), (300, 270), (4, 3, 7), (3, 17, 5, 4), (20, 33, 16, 15)]),
    st.tuples(st.booleans(), st.booleans()),
    dtypes,
    layouts,
)
def test_batch_norm_matches_pytorch(shape, switches, dtype, layout):
    training, relu = switches
    relu = relu and dtype == "float64"  # in float32, a value near zero may round to either side
    x = randn(*shape, dtype=dtype) * 3 + 1
    weight, bias, mean, spread = (randn(shape[1], dtype=dtype, seed=seed) for seed in range(1, 5))
    variance = spread**2 + 0.5
    running = exact(mean), exact(variance)

    def reference(x, weight, bias):
        state = (torch.tensor(values, dtype=torch.float64) for values in (mean, variance))
        y = F.batch_norm(x, *state, weight, bias, training)
        return y.relu() if relu else y

    def ours(*tensors):
        return ndl.batch_norm(*tensors, *running, training, 0.25, relu=relu)

    assert_matches_torch(ours, reference, x, weight, bias, layout=layout)
    share, others = 0.25 * training, (0, *range(2, x.ndim))
    assert_close(running[0], (1 - share) * mean + share * x.mean(others, dtype="float64"))
    assert_close(running[1], (1 - share) * variance + share * x.var(others, "float64", ddof=1))


@pytest.mark.parametrize("repeats", [1, 30_000])
def test_batch_norm_keeps_a_small_spread_of_large_values(repeats):
    x = np.tile(np.array([[40000], [40001], [40002], [40003]], "float32"), (repeats, 1))
    assert_close(nn.BatchNorm1d(1)(ndl.Tensor(x))[:4, 0], [-1.3416, -0.4472, 0.4472, 1.3416], 1e-4)


@pytest.mark.parametrize("rows", [0, 1])
def test_batch_norm_stays_finite_on_a_tiny_batch(rows):
    ndl.set_course_mode(rows == 1)
    layer = nn.BatchNorm1d(3)
    layer(ndl.ones(rows, 3)).sum().backward()
    assert_close(layer.running_var, np.full(3, 1 - 0.1 * rows))
    assert_close(layer.weight.grad, np.zeros(3))


def test_batch_norm_names_a_wrong_channel_count():
    with pytest.raises(ValueError, match=r"3 channels.*\(2, 4, 5, 5\)"):
        nn.BatchNorm2d(3)(ndl.ones(2, 4, 5, 5))


@st.composite
def windows(draw):
    size = draw(st.sampled_from([1, 2, 3, 4, 17]))
    padding = draw(st.integers(0, size // 2))
    least = max(size - 2 * padding, 1)
    return draw(st.integers(least, least + 8)), size, draw(st.integers(1, 4)), padding


@pytest.mark.parametrize("name", ["max_pool2d", "avg_pool2d"])
@given(st.tuples(windows(), windows()), st.sampled_from([1, 5, 16, 35]), dtypes, layouts)
def test_pooling_matches_pytorch(name, geometry, channels, dtype, layout):
    image, *options = zip(*geometry, strict=True)
    x = randn(2, channels, *image, dtype=dtype).round(1)  # rounded, so that maxima tie
    assert_matches_torch(
        lambda x: getattr(ndl, name)(x, *options),
        lambda x: getattr(F, name)(x, *options),
        x,
        layout=layout,
    )


def test_max_pooling_with_a_window_too_large_for_a_byte():
    x = randn(2, 19, 40, 40)
    assert_matches_torch(nn.MaxPool2d(20, 7), torch.nn.MaxPool2d(20, 7), x)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_max_pooling_takes_every_window_whose_places_fit_32_bits(dtype):
    def gradient(height, width):
        x = exact(np.eye(300, 1, -3, dtype).reshape(1, 1, 300, 1))
        ndl.max_pool2d(x, (height, width), padding=(height // 2, width // 2)).sum().backward()
        return x.grad.numpy().ravel()

    np.testing.assert_array_equal(gradient(2**16, 2**15), np.arange(300) == 3)
    with pytest.raises(ValueError, match=r"at most 2\*\*31 pixels.*\(65536, 32769\)"):
        gradient(2**16, 2**15 + 1)


def test_max_pooling_of_nan_and_minus_infinity():
    x = np.full((1, 1, 4, 4), -np.inf, "float32")
    x[0, 0, 3, 2] = np.nan
    assert_matches_torch(nn.MaxPool2d(2, 2, 1), torch.nn.MaxPool2d(2, 2, 1), x)


@given(st.tuples(*[st.integers(1, 11)] * 4))
def test_adaptive_pooling_matches_pytorch(sides):
    size = sides[2:]
    layers = nn.AdaptiveAvgPool2d(size), torch.nn.AdaptiveAvgPool2d(size)
    assert_matches_torch(*layers, randn(2, 18, *sides[:2]))


def test_a_pooling_window_that_does_not_fit_is_explained():
    with pytest.raises(ValueError, match=r"\(5, 5\).*\(1, 1, 4, 9\)"):
        nn.MaxPool2d(5)(ndl.ones(1, 1, 4, 9))


@given(
    st.sampled_from([(1, 1), (7, 10), (5, 16), (3000, 33), (3, 70_000)]),
    st.sampled_from(["int64", "int32", "uint8", "float32", "float64"]),
    dtypes,
    layouts,
)
def test_cross_entropy_matches_pytorch(shape, label_dtype, dtype, layout):
    labels = np.random.randint(min(shape[1], 256), size=shape[0])
    assert_matches_torch(
        lambda logits: nn.SoftmaxLoss()(logits, ndl.Tensor(labels, dtype=label_dtype)),
        lambda logits: F.cross_entropy(logits, torch.tensor(labels)),
        randn(*shape, dtype=dtype) * 5,
        layout=layout,
    )


def test_cross_entropy_of_infinite_and_huge_logits():
    logits = ndl.Tensor([[-np.inf, 0, 0], [1e10, 1e10, 0]], dtype="float32")
    loss = nn.SoftmaxLoss()(logits, ndl.Tensor([1, 0]))
    loss.backward()
    assert_close(loss, np.log(2))
    assert_close(logits.grad * 2, [[0, -0.5, 0.5], [-0.5, 0.5, 0]])
    rows = ndl.Tensor([[1, 2], [-np.inf, -np.inf], [1000, 1000]], dtype="float32")
    assert_close(ndl.logsumexp(rows, 1), [2.313262, -np.inf, 1000.693147], 1e-7)


@pytest.mark.parametrize("bad", [3, -1, 2**40, 1.5, float("nan")])
def test_a_bad_label_is_named_and_does_not_reach_the_weights(bad):
    logits = ndl.ones(2, 3, requires_grad=True)
    loss = nn.SoftmaxLoss()(logits, ndl.Tensor([0, bad]))
    with pytest.raises(IndexError, match=f"label {bad} at position 1 .* 3 classes"):
        loss.item()
    loss.backward()
    assert_close(logits.grad, [[-1 / 3, 1 / 6, 1 / 6], [0, 0, 0]])


def test_labels_of_the_wrong_shape_are_refused():
    with pytest.raises(ValueError, match=r"\(2, 3\) and \(2, 3\)"):
        nn.SoftmaxLoss()(ndl.ones(2, 3), ndl.ones(2, 3))


@pytest.mark.parametrize("p", [0.1, 0.5, 0.9])
def test_dropout_keeps_the_right_share_independently(p):
    x = ndl.ones(500, 401)
    first, second = (nn.Dropout(p)(x).numpy().ravel() for _ in range(2))
    assert np.unique(first) == pytest.approx([0, 1 / (1 - p)])
    assert (first == 0).mean() == pytest.approx(p, abs=0.005)
    for other in (second, *(np.roll(first, lag) for lag in (1, 16, 64, 16384))):
        assert abs(np.corrcoef(first, other)[0, 1]) < 0.01


def test_dropout_draws_philox_4x32_10():
    # The published vector for a zero key and counter is 6627e8d5 e169c58d bc57ac4c 9b00dbd8.
    for lane, word in enumerate((0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)):
        for threshold, kept in ((word, True), (word + 1, False)):
            ndl.manual_seed(0)
            assert (ndl.dropout(ndl.ones(64), threshold / 2**32)[16 * lane].item() > 0) == kept


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_dropouts_gradient_uses_the_same_mask_in_any_layout(dtype):
    x = ndl.Tensor(ndl.ones(5, 6, 7, dtype=dtype).permute(2, 0, 1))
    y, seed = nn.Dropout(0.3)(x), randn(7, 5, 6, dtype=dtype)
    y.backward(exact(seed))
    assert_close(x.grad, seed * y.numpy())


def test_dropout_follows_the_seed_and_the_mode():
    layer, x = nn.Dropout(), ndl.ones(100)
    draws = []
    for seed in (1, 1, 2):
        ndl.manual_seed(seed)
        draws.append(layer(x).numpy().tolist())
    assert draws[0] == draws[1] != draws[2]
    assert layer.eval()(x) is x
    assert_close(nn.Dropout(1)(x), np.zeros(100))
    with pytest.raises(ValueError, match=r"1\.5"):
        nn.Dropout(1.5)
