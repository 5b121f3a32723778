"""Elementwise functions over the whole range of a float; rounding; and // and %."""

import operator

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import LAYOUTS, assert_close, assert_matches_torch, exact, randn

import pyneedle as ndl
from pyneedle import nn

FLOATS = ["float32", "float64"]
SPECIAL = [
    0.0,
    -0.0,
    0.5,
    -0.5,
    1,
    -1,
    1.5,
    -2.5,
    2,
    3,
    -3,
    6,
    1e30,
    -1e30,
    np.inf,
    -np.inf,
    np.nan,
]


def constant(values):
    return exact(np.asarray(values), requires_grad=False)


def everywhere(dtype):
    """Numbers of every size and sign, and many where the functions bend."""
    patterns = np.arange(0, 2**32, 104_729, dtype="uint32").view("float32")
    parts = [patterns[~np.isnan(patterns)], np.linspace(-110, 110, 20_001), randn(20_000), SPECIAL]
    parts.append(np.arange(30_000) * np.pi / 2)
    return np.concatenate([np.asarray(part, dtype) for part in parts])


def assert_within_ulps(actual, expected, ulps):
    """Also that infinities, NaN and the signs of zeros agree."""
    actual = actual.numpy()
    with np.errstate(over="ignore"):
        expected = expected.numpy().astype(actual.dtype)
    kind = np.finfo(actual.dtype)
    rtol, atol = ulps * kind.eps, min(ulps, 2) * kind.smallest_normal
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol)
    zeros = expected == 0
    np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("name", "ulps"),
    [
        *((name, 4) for name in ("exp", "log", "log1p", "tanh", "sigmoid", "erf", "sin", "cos")),
        ("rsqrt", 4),
        *((name, 0) for name in ("floor", "ceil", "trunc", "round", "sign")),
    ],
)
def test_accuracy_over_the_whole_range(name, ulps, dtype):
    values = everywhere(dtype)
    expected = getattr(torch, name)(torch.tensor(values).double())
    assert_within_ulps(getattr(ndl, name)(constant(values)), expected, ulps)


def test_functions_that_saturate_stay_within_their_bounds():
    x = constant(np.linspace(0, 30, 100_001, dtype="float32"))
    assert [function(x).max().item() for function in (ndl.erf, ndl.tanh, ndl.sigmoid)] == [1] * 3


@pytest.mark.parametrize("dtype", FLOATS)
def test_powers_of_any_sign(dtype):
    a, b = (grid.astype(dtype) for grid in np.meshgrid(SPECIAL, SPECIAL))
    base = torch.tensor(a).double()
    assert_within_ulps(constant(a) ** constant(b), base ** torch.tensor(b).double(), 16)
    for exponent in (-3, -2, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3.0, 4, 5):
        assert_within_ulps(constant(a) ** exponent, base**exponent, 16)


def test_powers_of_integers_wrap_around():
    base, exponent = np.meshgrid([-3, -1, 0, 1, 2, 7], [-3, -2, 0, 1, 2, 5, 41, 2**62 + 1])
    assert_close(constant(base) ** constant(exponent), torch.tensor(base) ** torch.tensor(exponent))


@pytest.mark.parametrize("name", ["isnan", "isinf", "isfinite"])
@pytest.mark.parametrize(
    "values", [np.float32(SPECIAL), np.array([-(2**63), 0, 7]), np.array(True)]
)
def test_tests_for_special_values(name, values):
    result = getattr(constant(values), name)().numpy()
    np.testing.assert_array_equal(result, getattr(np, name)(values), strict=True)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("op", [operator.floordiv, operator.mod])
def test_division_of_floats_rounds_down(op, dtype):
    numbers = [*SPECIAL, 0.1, -0.3, 1e-20, 1234567, *randn(40) * 10]
    a, b = (grid.astype(dtype) for grid in np.meshgrid(numbers, numbers))
    with np.errstate(all="ignore"):
        expected = op(a, b)
    np.testing.assert_allclose(op(constant(a), constant(b)).numpy(), expected, np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("op", [operator.floordiv, operator.mod])
def test_division_of_integers_rounds_down(op, dtype):
    limits = np.iinfo(dtype)
    b = np.array([limits.min, -7, -2, -1, 1, 2, 7, limits.max], dtype)
    a = np.append(b, b[:1] * 0)[:, None]
    for left, right in ((a, b), (a, -3), (a, -1), (100, b)):
        ours = [constant(x) if isinstance(x, np.ndarray) else x for x in (left, right)]
        with np.errstate(over="ignore"):
            np.testing.assert_array_equal(op(*ours).numpy(), op(left, right), strict=True)
    small = (randn(2, 4001) * 10.0 ** np.linspace(0, 7, 4001)).astype(dtype)
    for divisor in (small[1] | 1, small[1] % 8 - 8):
        assert_close(op(constant(small[0]), constant(divisor)), op(small[0], divisor))
    assert op(constant(b[1:4]), 2.0).tolist() == op(b[1:4], 2.0).tolist()


@pytest.mark.parametrize("op", [operator.floordiv, operator.mod, operator.ifloordiv, operator.imod])
def test_integer_division_by_zero_raises(op):
    x = constant([3, 0])
    for call in (lambda: op(x, 0), lambda: op(x, x), lambda: ndl.capture(lambda x: op(5, x))(x)):
        with pytest.raises(ZeroDivisionError):
            call()
    assert x.tolist() == [3, 0]


@pytest.mark.parametrize("dtype", FLOATS)
def test_casts_between_floats_and_integers_of_any_size(dtype):
    wholes = (np.sign(randn(999)) * 2.0 ** np.linspace(0, 62, 999)).astype("int64") + 1
    floats = wholes.astype(dtype)
    assert_close(constant(wholes).astype(dtype), floats, 0)
    np.testing.assert_array_equal(constant(floats).long().numpy(), floats.astype("int64"))


def test_division_in_place_shows_in_views():
    x = constant([7, -7, 9])
    part = x[:2]
    part //= 2
    x %= 5
    assert part.tolist() == [3, 1]
    with pytest.raises(TypeError, match="//= does not fit int64"):
        x //= 0.5


def test_round_takes_decimals_and_leaves_numbers_to_python():
    values = randn(50, dtype="float64") * 100
    for decimals in (-1, 2):
        assert_close(exact(values).round(decimals=decimals), values.round(decimals))
    assert (ndl.round(2.5), ndl.round(0.123, 2)) == (2, 0.12)


# Each takes the library's functions, and two tensors.
DIFFERENTIABLE = {
    "relu6": lambda f, x, _: f.relu6(x * 5),
    "leaky_relu": lambda f, x, _: f.leaky_relu(x),
    "leaky_relu, negative": lambda f, x, _: f.leaky_relu(x, -0.5),
    "rsqrt": lambda _, x, y: (x.square() + 0.5).rsqrt() * y,
    "steps": lambda _, x, y: x * x.floor() + y.ceil() + x.trunc() * x.round() + y.sign(),
    "powers": lambda _, x, y: x**3 + x**4 + x**5 + (y.abs() + 1) ** -2 + (x.abs() + 1) ** y,
    "remainder": lambda _, x, y: x % (y.abs() + 0.5) + x % 0.75,
    "in place": lambda _, x, y: operator.imod(x * 1, y - 9).mul_(y).add_(x, alpha=2).clamp_(-3, 3),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradients(name, layout):
    call = DIFFERENTIABLE[name]
    arrays = randn(9, 13), randn(13, seed=1)
    assert_matches_torch(lambda *x: call(ndl, *x), lambda *x: call(F, *x), *arrays, layout=layout)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_second_derivatives(name):
    arrays = randn(3, 5, dtype="float64"), randn(5, dtype="float64", seed=1)
    results = []
    for functions, leaves in (
        (ndl, [exact(array) for array in arrays]),
        (F, [torch.tensor(array, requires_grad=True) for array in arrays]),
    ):
        x = leaves[0]
        loss = DIFFERENTIABLE[name](functions, *leaves).sin().sum()
        if functions is ndl:
            loss.backward(create_graph=True)
            slope, x.grad = x.grad, None
        else:
            (slope,) = torch.autograd.grad(loss, x, create_graph=True)
        slope.square().sum().backward()
        results.append(x.grad)
    assert_close(*results)


def test_floor_division_has_a_gradient_of_zero():
    x, y = ndl.Tensor([3.5, -1.0]), ndl.Tensor(2.0)
    (x // y + 7 // x).sum().backward()
    assert (x.grad.tolist(), y.grad.item()) == ([0, 0], 0)


def test_the_gradient_of_a_divisor_is_minus_the_quotient():
    x = ndl.Tensor([2.0, -3.0])
    (7 % x).sum().backward()
    assert x.grad.tolist() == [-3, 3]


def test_relu6_stops_the_gradient_at_its_corners():
    x = ndl.Tensor([0, 1e-30, 5.9999995, 6, 7], dtype="float32")
    nn.ReLU6()(x).sum().backward()
    assert x.grad.tolist() == [0, 1, 1, 0, 0]


@pytest.mark.parametrize("layer", [nn.ReLU6(), nn.LeakyReLU(0.2)])
@pytest.mark.default_allocator
def test_a_rectifier_keeps_only_its_output(layer):
    x = ndl.Tensor(randn(4096))
    before = ndl.memory.stats().live_bytes
    y = layer(x + 1)
    assert ndl.memory.stats().live_bytes - before == y.size * 4
