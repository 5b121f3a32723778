"""No kernel's rounding error grows with the length of a sum.

The terms have one sign, and are mostly equal, since equal terms all round the same way.
"""

import numpy as np
import pytest
from support import exact

import pyneedle as ndl
from pyneedle import _core, ops
from pyneedle._core import testing
from pyneedle.autograd.value import wrap

TENTH = float(np.float32(0.1))
MILLION = 1_000_000
# A CPU runs the GPU schedule's products slowly. They take their passes from a depth of 2**19.
ON_GPU_SCHEDULE = ndl.default_device().schedule == "gpu"
DEEP = 540_000 if ON_GPU_SCHEDULE else 16 * MILLION


def lengths(usual, longest):
    return pytest.mark.parametrize("n", [usual, pytest.param(longest, marks=pytest.mark.full)])


def filled(value, *shape, grad=False):
    return exact(np.full(shape, value, "float32"), requires_grad=grad)


def uniform(*shape, seed=0):
    return np.random.default_rng(seed).random(shape, "float32")


def assert_accurate(actual, expected, tolerance=1e-5):
    actual = actual.numpy()
    assert actual.dtype == "float32"
    np.testing.assert_allclose(actual, np.broadcast_to(expected, actual.shape), rtol=tolerance)


def test_cross_entropy_of_many_rows():
    n = 20 * MILLION
    assert_accurate(ops.cross_entropy(filled(0, n, 2), exact(np.zeros(n, "int32"))), np.log(2))


def test_an_infinite_term_leaves_a_long_sum_infinite():
    logits = np.zeros((5000, 2), "float32")
    logits[7, 0] = -np.inf
    assert ops.cross_entropy(exact(logits), exact(np.zeros(5000, "int32"))).item() == np.inf
    values = np.ones((DEEP, 1), "float32")
    values[7] = np.inf
    assert (exact(values.T) @ filled(1, len(values), 1)).item() == np.inf
    table = filled(0, 1, 1, grad=True)
    ops.embedding(table, exact(np.zeros(5000, "int64"))).backward(exact(values[:5000]))
    assert table.grad.item() == np.inf


def test_softmax_and_cross_entropy_of_a_long_row():
    n = 20 * MILLION
    values = np.zeros((1, n), "float32")
    values[0, 0] = 1
    x, total = exact(values, requires_grad=True), np.e + n - 1
    assert_accurate(ops.softmax(x)[0, 1:4], 1 / total)
    assert_accurate(ops.cross_entropy(x, exact(np.ones(1, "int64"))), np.log(total), 1e-6)
    ops.log_softmax(x).backward(filled(0.1, 1, n))
    assert_accurate(x.grad[0, 0], TENTH * (1 - n * np.e / total))


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((20 * MILLION,), (0,)),
        ((4 * MILLION, 2), (0,)),
        ((MILLION, 5), (0,)),
        ((2, 4 * MILLION), (1,)),
        ((MILLION, 2, 3), (0, 2)),
    ],
)
def test_reductions(shape, axes):
    x = filled(0.1, *shape)
    for view in (x, x[::-1], filled(0.1, 1).broadcast_to(shape)):
        assert_accurate(view.sum(axes), TENTH * np.prod([shape[axis] for axis in axes]))
    assert_accurate(x.mean(axes), TENTH)


def test_layer_norm_of_a_long_row():
    n = 20 * MILLION
    values = np.tile(np.float32([0.1, 0.7]), (1, n // 2))
    x = exact(values, requires_grad=True)
    y = ops.layer_norm(x, filled(1, n), filled(0, n), eps=0)
    assert_accurate(y[0, :2], [-1, 1])
    # Less its mean and its part along the output, this gradient is the wave alone.
    wave = np.float32([1, 1, -1, -1]) / 8
    y.backward(exact(np.tile(wave + np.float32([0.1, 0.3, 0.1, 0.3]), (1, n // 4))))
    assert_accurate(x.grad[0, :4], wave / 0.3)


@lengths(2 * MILLION, 20 * MILLION)
def test_layer_norms_parameters_over_many_rows(n):
    weight, bias = filled(1, 2, grad=True), filled(0, 2, grad=True)
    x = exact(np.tile(np.float32([1, 3]), (n, 1)))
    ops.layer_norm(x, weight, bias, eps=0).backward(filled(0.1, n, 2))
    assert_accurate(weight.grad, [-n * TENTH, n * TENTH])
    assert_accurate(bias.grad, n * TENTH)


TALL = [(20 * MILLION, 1), pytest.param(10 * MILLION, 33, marks=pytest.mark.full)]


@pytest.mark.parametrize(("n", "channels"), TALL)
def test_batch_norm(n, channels):
    column = np.tile(np.float32([0.1, 0.7]), n // 2) + np.linspace(0, 0.01, n, dtype="float32")
    x = exact(column[:, None]).broadcast_to((n, channels))
    weight, bias = filled(1, channels, grad=True), filled(0, channels, grad=True)
    mean, variance = filled(0, channels), filled(0, channels)
    y = ops.batch_norm(x, weight, bias, mean, variance, momentum=1, eps=0)
    column = column.astype("float64")
    assert_accurate(mean, column.mean())
    assert_accurate(variance, column.var(ddof=1))
    grad = np.tile(np.float32([0, 0.1]), n // 2)
    y.backward(exact(grad[:, None]).broadcast_to((n, channels)))
    assert_accurate(weight.grad, grad @ (column - column.mean()) / column.std())
    assert_accurate(bias.grad, n // 2 * TENTH)


@pytest.mark.parametrize(("n", "features"), TALL)
def test_a_bias_gradient(n, features):
    grad = filled(0.1, n, features)._array
    _, _, for_bias = _core.linear_backward(grad, None, None, None, (False, False, True), [None] * 3)
    assert_accurate(wrap(for_bias), n * TENTH)


@pytest.mark.parametrize(
    ("rows", "width", "picked", "n"),
    [
        (3, 1, [1], 100_000),
        (5, 19, [4, 0], 20_000),
        (100, 1, range(100), 3000),
        (MILLION + 3, 1, [0, 1, 77_777, MILLION + 2], 20_000),
        pytest.param(3, 1, [1], 20 * MILLION, marks=pytest.mark.full),
    ],
)
def test_the_gradient_of_rows_that_are_picked_often(rows, width, picked, n):
    ids = np.concatenate([np.tile(picked, n), np.arange(0, rows, 1000)])
    table = filled(0, rows, width, grad=True)
    scales = np.arange(1, width + 1, dtype="float32") * np.float32(0.1)
    ops.embedding(table, exact(ids)).backward(exact(np.tile(scales, (len(ids), 1))))
    assert_accurate(table.grad, np.outer(np.bincount(ids, minlength=rows), scales))


def test_scatter_adds_to_what_is_there_and_repeats_bit_for_bit():
    ids = np.random.default_rng(0).integers(-1, 41, 60_000)
    start, values = uniform(40, 3), uniform(len(ids), 3, seed=1)
    tables = exact(start), exact(start)
    for table in tables:
        _core.scatter(table._array, 1, exact(ids)._array, exact(values)._array, True)
    sums = [values[ids == row].sum(0, "float64") for row in range(40)]
    assert_accurate(tables[0], start + sums, 2e-7)
    assert np.array_equal(tables[0].numpy(), tables[1].numpy())


@pytest.mark.parametrize("window", [(1, MILLION), (MILLION, 1), (1000, 1000)])
def test_average_pooling_of_a_huge_window(window):
    x = filled(0.1, 1, 1, *window)
    assert_accurate(ops.avg_pool2d(x, window), TENTH)
    assert_accurate(ops.adaptive_avg_pool2d(x, 1), TENTH)


def test_the_gradient_of_a_pixel_in_many_windows():
    x = filled(0, 1, 1, 1, 1, grad=True)
    ops.adaptive_avg_pool2d(x, 1000).backward(filled(0.1, 1, 1, 1000, 1000))
    assert_accurate(x.grad, MILLION * TENTH)


def test_the_gradient_of_a_maximum_of_many_windows():
    values = np.zeros((1, 1, 1, 7999), "float32")
    values[..., 3999] = 1
    x = exact(values, requires_grad=True)
    ops.max_pool2d(x, (1, 4000), stride=1).backward(filled(0.1, 1, 1, 1, 4000))
    assert_accurate(x.grad, values * 4000 * TENTH)


@pytest.fixture(params=["split", "unsplit"])
def scratch(request, no_gc):
    """Runs a product with all the scratch that it would like, or with only what it needs."""
    testing.force_gpu_tiling(0, 3)
    request.addfinalizer(testing.free_gpu_tiling)

    def run(product, shape):
        if request.param == "split":
            return wrap(product())
        (record,) = testing.record(product)
        ndl.memory.empty_cache()
        needed = 4 * int(np.prod(shape)) + record.scratch[0]
        with ndl.memory.limit(ndl.memory.stats().reserved_bytes + needed + 512):
            return wrap(product())

    return run


@pytest.mark.default_allocator
def test_a_deep_product(scratch):
    n, row = DEEP, uniform(1, 16)
    a, b = filled(0.1, 1, 1).broadcast_to((16, n)), exact(row).broadcast_to((n, 16))
    result = scratch(lambda: _core.matmul(a._array, b._array), (16, 16))
    assert_accurate(result, n * TENTH * row.astype("float64"))


@pytest.mark.parametrize("n", [9001, 140_001, 540_001])
def test_a_deep_product_applies_its_epilogue_once(n):
    # The early sums are negative, so a ReLU before the last pass would show.
    x, weight = uniform(2, n), uniform(n, 3, seed=1) * np.float32([1, 1, -1])
    weight[: n // 4] *= -1
    bias, addend = uniform(3, seed=2) * n, uniform(2, 3, seed=3) * n
    product = x.astype("float64") @ weight
    result = ops.linear(exact(x), exact(weight), exact(bias / 100), relu=True)
    assert_accurate(result, np.maximum(product + bias / 100, 0))
    result = _core.matmul(exact(x)._array, exact(weight)._array, exact(addend + n)._array)
    assert_accurate(wrap(result), product + (addend + n))


@pytest.mark.default_allocator
@pytest.mark.parametrize(
    ("depth", "channels"),
    [(DEEP, 1), (min(DEEP, 2 * MILLION), 16), pytest.param(DEEP, 16, marks=pytest.mark.full)],
)
def test_convs_weight_gradient(depth, channels, scratch):
    """With 16 channels and its scratch, the CPU schedule takes Winograd."""
    images = depth // 128**2 + 1
    pixel = uniform(channels)
    x = filled(0.1, images, 130, 130, channels)._array
    grad = filled(pixel, images, 128, 128, channels)._array
    options, shape = _core.ConvOptions((1, 1), (0, 0), (1, 1), 1), (3, 3, channels, channels)
    result = scratch(lambda: _core.conv_weight_gradient(x, grad, shape, options), shape)
    assert_accurate(result, images * 128 * 128 * TENTH * pixel.astype("float64"))


def test_conv_over_many_channels_and_filters():
    options = _core.ConvOptions((1, 1), (0, 0), (1, 1), 1)
    wide = filled(0.1, 1, 1, 1, DEEP)._array
    result = _core.conv(wide, filled(1, 1, 1, DEEP, 1)._array, options)
    assert_accurate(wrap(result), DEEP * TENTH)
    result = _core.conv_input_gradient(wide, filled(1, 1, 1, 1, DEEP)._array, (1, 1, 1, 1), options)
    assert_accurate(wrap(result), DEEP * TENTH)


def attention_in_float64(q, k, v, grad, causal=False):
    """The output and the three gradients, at a scale of 1."""
    q, k, v, grad = (array.astype("float64") for array in (q, k, v, grad))
    weights = np.exp(q @ k.T)
    if causal:
        weights = np.tril(weights, len(k) - len(q))
    weights /= weights.sum(1, keepdims=True)
    output = weights @ v
    slopes = weights * (grad @ v.T - (grad * output).sum(1, keepdims=True))
    return output, slopes @ k, slopes.T @ q, weights.T @ grad


def attention_in_float32(q, k, v, grad, causal=False):
    inputs = [exact(array, requires_grad=True) for array in (q, k, v)]
    output = ops.attention(*inputs, causal=causal, scale=1)
    output.backward(exact(grad))
    return output, *(tensor.grad for tensor in inputs)


@lengths(100_000, 4 * MILLION)
@pytest.mark.parametrize("scores", ["two values", "rising"])
def test_attention_over_many_keys(n, scores):
    k = np.arange(n) % 2 if scores == "two values" else np.linspace(0, 3, n)
    k = np.float32(k[:, None] - k.mean())
    problem = np.float32([[0.5], [1]]), k, k + 2, np.float32([[0.1], [0.3]])
    ours, expected = attention_in_float32(*problem), attention_in_float64(*problem)
    for i in (0, 1, 3):  # some keys' gradients are near zero
        assert_accurate(ours[i], expected[i])


@lengths(100_000, 4 * MILLION)
def test_attention_for_many_queries(n):
    k, tenths = np.float32([[0], [1]]), np.full((n, 1), 0.1, "float32")
    problem = tenths, k, k, tenths
    for pair in zip(attention_in_float32(*problem), attention_in_float64(*problem), strict=True):
        assert_accurate(*pair)


@pytest.mark.parametrize(("queries", "keys", "width"), [(70, 4700, 67), (16_500, 70, 35)])
@pytest.mark.parametrize("causal", [False, True])
def test_long_attention_with_ragged_blocks(queries, keys, width, causal):
    shapes = (queries, width), (keys, width), (keys, width + 2), (queries, width + 2)
    q, k, v, grad = (uniform(*shape, seed=seed) - 0.5 for seed, shape in enumerate(shapes))
    # The first queries of a causal attention may see no key, and then have no part in it.
    seen = slice(max(queries - keys, 0) if causal else 0, None)
    ours = [result.numpy() for result in attention_in_float32(q, k, v, grad, causal)]
    ours[:2] = ours[0][seen], ours[1][seen]
    expected = attention_in_float64(q[seen], k, v, grad[seen], causal)
    for actual, wanted in zip(ours, expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=0, atol=1e-5 * np.abs(wanted).max())


def test_a_wide_lstm():
    size = 2048
    weight = filled(0.1 / 256, 1, 1).broadcast_to((size, 4 * size))
    h = filled(1, 1, size, grad=True)
    _, (_, cell) = ops.lstm(filled(0, 1, 1, 4 * size), weight, h, filled(0, 1, size))
    gate, candidate = 1 / (1 + np.exp(-8 * TENTH)), np.tanh(8 * TENTH)
    assert_accurate(cell, gate * candidate)
    cell.backward(filled(1, 1, size))
    slope = gate * (1 - gate) * candidate + gate * (1 - candidate**2)
    assert_accurate(h.grad, 8 * TENTH * slope)


@pytest.mark.parametrize("is_leaf", [True, False])
def test_the_gradient_of_a_tensor_that_a_long_loop_uses(is_leaf):
    w, tenth = ndl.ones(1, 1, requires_grad=True), ndl.ones(1, 1) * 0.1
    used, total = w if is_leaf else w * 1, 0
    for _ in range(5000):
        total = total + used * 0.1 + ndl.linear(tenth, used)
    total.backward()
    assert w.grad.item() == pytest.approx(1000, rel=1e-5)


def test_attention_with_a_very_wide_head():
    width = 2**20
    q, k = ndl.ones(1, width) * 0.1, ndl.cat([ndl.ones(1, width), ndl.zeros(1, width)])
    result = ndl.attention(q, k, ndl.asarray(np.float32([[0], [1]])), scale=10 / width)
    assert result.item() == pytest.approx(1 / (1 + np.e), rel=1e-5)
