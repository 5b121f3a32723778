import numpy as np
import pytest
import torch
from support import LAYOUTS, TOLERANCE, assert_close, assert_matches_torch, exact, randn

import pyneedle as ndl
from pyneedle import nn, ops


def twin(ours, theirs):
    """`theirs` in float64, with our weights. Both list their parameters in the same order."""
    theirs.double()
    for mine, other in zip(ours.parameters(), theirs.parameters(), strict=True):
        other.data = torch.tensor(mine.numpy().T.copy()).double()
    return theirs


def joined(result, cat):
    if isinstance(result, tuple):
        return cat([joined(part, cat) for part in result], 0)
    return result.reshape((-1,))


def check(ours, theirs, x, states, layout="contiguous"):
    """Every output, and the gradients of the input, the states and the parameters."""
    theirs = twin(ours, theirs)

    def run(layer, cat):
        return lambda x, *h: joined(layer(x, h if len(h) == 2 else h[0] if h else None), cat)

    assert_matches_torch(run(ours, ops.cat), run(theirs, torch.cat), x, *states, layout=layout)
    for mine, other in zip(ours.parameters(), theirs.parameters(), strict=True):
        assert_close(mine.grad, other.grad.numpy().T)


def states(count, *shape, dtype="float32"):
    return [randn(*shape, dtype=dtype, seed=1 + i) for i in range(count)]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("given", [0, 2])
@pytest.mark.parametrize(
    ("steps", "batch", "size", "layers"),
    [(1, 1, 1, 1), (5, 3, 7, 3), (3, 50, 33, 2), (20, 7, 80, 1), (2, 9, 260, 1)],
)
def test_lstm(steps, batch, size, layers, given, dtype):
    x = randn(steps, batch, 6, dtype=dtype)
    ours, theirs = nn.LSTM(6, size, layers, dtype=dtype), torch.nn.LSTM(6, size, layers)
    check(ours, theirs, x, states(given, layers, batch, size, dtype=dtype))


@pytest.mark.parametrize("nonlinearity", ["tanh", "relu"])
@pytest.mark.parametrize("given", [0, 1])
def test_rnn(nonlinearity, given):
    ours, theirs = nn.RNN(6, 9, 2, True, nonlinearity), torch.nn.RNN(6, 9, 2, nonlinearity)
    check(ours, theirs, randn(5, 3, 6), states(given, 2, 3, 9))


KINDS = [("RNN", 1), ("LSTM", 2)]


@pytest.mark.parametrize(("kind", "count"), KINDS)
@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("given", [False, True])
def test_cells(kind, count, bias, given):
    ours, theirs = (getattr(module, f"{kind}Cell")(5, 18, bias) for module in (nn, torch.nn))
    check(ours, theirs, randn(4, 5), states(count * given, 4, 18))


@pytest.mark.parametrize(("kind", "count"), KINDS)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("course", [False, True])
def test_views_in_float64_through_float32_weights(kind, count, layout, course):
    ndl.set_course_mode(course)
    ours, theirs = (getattr(module, kind)(5, 19, 2, bias=False) for module in (nn, torch.nn))
    for cell in ours._children():
        cell.W_hh = nn.Parameter(ndl.Tensor(cell.W_hh.numpy().T.copy()).transpose())
    x = randn(4, 3, 5, dtype="float64")
    check(ours, theirs, x, states(count, 2, 3, 19, dtype="float64"), layout)


@pytest.mark.parametrize("kind", [nn.RNN, nn.LSTM])
@pytest.mark.parametrize("shape", [(0, 3), (4, 0)])
def test_empty_input_gives_every_parameter_a_zero_gradient(kind, shape):
    layer = kind(5, 6, 2)
    output, _ = layer(ndl.Tensor(randn(*shape, 5)))
    assert output.shape == (*shape, 6)
    output.backward()
    for parameter in layer.parameters():
        assert_close(parameter.grad, np.zeros(parameter.shape))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e4, -1e4])
def test_extreme_input(value):
    x = randn(3, 2, 1)
    x[1, 0] = value
    ours = nn.LSTM(1, 5)
    expected, _ = twin(ours, torch.nn.LSTM(1, 5))(torch.tensor(x).double())
    assert_close(ours(ndl.Tensor(x))[0], expected)


def test_small_states_keep_their_digits():
    gates = np.repeat(np.logspace(-20, 1, 64, dtype="float32")[None, :, None], 4, 2)
    zeros = ndl.init.zeros(64, 1)
    output, _ = ops.lstm(ndl.Tensor(gates), ndl.init.zeros(1, 4), zeros, zeros)
    x = torch.tensor(gates[..., :1]).double()
    expected = x.sigmoid() * (x.sigmoid() * x.tanh()).tanh()
    np.testing.assert_allclose(output.numpy(), expected, rtol=TOLERANCE["float32"] / 20)


def test_weights_are_drawn_in_needles_order():
    layer = nn.LSTM(3, 4, 2)
    np.random.seed(0)
    shapes = [(3, 16), (4, 16), (16,), (16,), (4, 16), (4, 16), (16,), (16,)]
    for parameter, shape in zip(layer.parameters(), shapes, strict=True):
        assert_close(parameter, np.random.rand(*shape) - 0.5)


def test_bad_arguments():
    layer, x = nn.LSTM(3, 4, 2), ndl.Tensor(randn(5, 6, 3))
    with pytest.raises(ValueError, match=r"LSTM needs an input of shape \(T, B, 3\).*\(6, 3\)"):
        layer(x[0])
    with pytest.raises(ValueError, match=r"state of shape \(2, 6, 4\), but got \(1, 6, 4\)"):
        layer(x, (ndl.init.zeros(1, 6, 4),) * 2)
    with pytest.raises(TypeError, match=r"pair \(h, c\)"):
        layer(x, ndl.init.zeros(2, 6, 4))
    with pytest.raises(ValueError, match="hidden_size must be at least 1, but is 0"):
        nn.RNN(3, 0)
    with pytest.raises(ValueError, match="'gelu'"):
        nn.RNNCell(3, 4, nonlinearity="gelu")


@pytest.mark.parametrize(("kind", "count"), KINDS)
@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize(("first", "both"), [(True, False), (False, True), (True, True)])
def test_batch_first_and_bidirectional(kind, count, given, first, both):
    options = {"batch_first": first, "bidirectional": both}
    ours, theirs = (getattr(module, kind)(6, 5, 2, **options) for module in (nn, torch.nn))
    check(ours, theirs, randn(4, 3, 6), states(count * given, 2 + 2 * both, 4 if first else 3, 5))
    assert list(ours.state_dict("torch")) == list(theirs.state_dict())
    for name, weight in theirs.state_dict().items():
        assert_close(ours.state_dict("torch")[name], weight, 0)
    fresh = getattr(nn, kind)(6, 5, 2, **options)
    fresh.load_state_dict(theirs.state_dict(), "torch")
    for loaded, weight in zip(fresh.parameters(), ours.parameters(), strict=True):
        assert_close(loaded, weight.numpy(), 0)


@pytest.mark.parametrize(("kind", "count"), KINDS)
@pytest.mark.parametrize("training", [False, True])
def test_dropout_stands_between_layers(kind, count, training):
    ours, theirs = (getattr(m, kind)(6, 5, 2, dropout=1.0).train(training) for m in (nn, torch.nn))
    check(ours, theirs, randn(4, 3, 6), states(count, 2, 3, 5))


@pytest.mark.parametrize("frozen", [(), ("weights",), ("x", "h", "c"), ("weights", "x", "h")])
@pytest.mark.parametrize("course", [False, True])
def test_an_lstm_has_second_and_third_derivatives(frozen, course):
    ndl.set_course_mode(course)
    ours = nn.LSTM(3, 4, 2, dtype="float64")
    theirs = twin(ours, torch.nn.LSTM(3, 4, 2))
    arrays = [randn(3, 2, 3, dtype="float64"), *states(2, 2, 2, 4, dtype="float64")]

    def derivatives(layer, make, cat, grad):
        pairs = zip(arrays, "xhc", strict=True)
        x, h, c = (make(array, requires_grad=name not in frozen) for array, name in pairs)
        layer.requires_grad_("weights" not in frozen)
        leaves = [each for each in (x, h, c, *layer.parameters()) if each.requires_grad]
        total, found = joined(layer(x, (h, c)), cat).sin().sum(), []
        for order in range(3):
            gradients = grad(total, leaves, create_graph=order < 2)
            total = sum(each.sin().sum() for each in gradients)
            found += gradients
        return found

    expected = derivatives(theirs, torch.tensor, torch.cat, torch.autograd.grad)
    pairs = zip(derivatives(ours, exact, ops.cat, ndl.autograd.grad), expected, strict=True)
    for got, wanted in pairs:
        assert_close(got, wanted.T if wanted.ndim == 2 else wanted)


@pytest.mark.parametrize("shape", [(0, 3), (4, 0)])
def test_the_second_derivative_of_an_empty_lstm_is_zero(shape):
    layer = nn.LSTM(5, 6)
    output = joined(layer(ndl.Tensor(randn(*shape, 5))), ops.cat)
    first = ndl.autograd.grad(output * output, layer.parameters(), create_graph=True)
    sum(each.sum() for each in first).backward()
    assert not any(each.grad.numpy().any() for each in layer.parameters() if each.grad is not None)
