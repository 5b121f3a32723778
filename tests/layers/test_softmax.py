import numpy as np
import pytest
import torch
from support import LAYOUTS, assert_close, assert_matches_torch, exact, randn

import pyneedle as ndl
from pyneedle import nn, ops

INF, NAN = np.inf, np.nan
both_forms = pytest.mark.parametrize(
    ("ours", "theirs"), [(ops.softmax, torch.softmax), (ops.log_softmax, torch.log_softmax)]
)


@both_forms
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "shape",
    [
        (1,),
        (3, 15),
        (2, 16),
        (5, 17),
        (700, 33),
        (2, 9001),
        (2, 3, 5),
        (3, 70, 301),
        (0, 4),
        (4, 0),
    ],
)
def test_every_axis(ours, theirs, shape, dtype):
    x = 3 * randn(*shape, dtype=dtype)
    for axis in range(-1, len(shape)):
        assert_matches_torch(lambda t, a=axis: ours(t, a), lambda t, a=axis: theirs(t, a), x)


@both_forms
@pytest.mark.parametrize("layout", LAYOUTS)
def test_views(ours, theirs, layout):
    x = randn(3, 19, 4)
    assert_matches_torch(lambda t: ours(t, 1), lambda t: theirs(t, 1), x, layout=layout)


@both_forms
def test_broadcast_input(ours, theirs):
    assert_matches_torch(
        lambda t: ours(t.broadcast_to((4, 3, 5)), 0) * t,
        lambda t: theirs(t.expand(4, 3, 5), 0) * t,
        randn(3, 1),
    )


@both_forms
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "row",
    [
        [-INF, 0, 0],
        [-INF] * 3,
        [INF, 0, 1],
        [0, NAN, 1],
        [1000, 1000],
        [1e10, 0, -1e10],
        [-1e30] * 2,
    ],
)
def test_extreme_logits(ours, theirs, row, dtype):
    assert_matches_torch(ours, lambda t: theirs(t, -1), np.array([row, range(len(row))], dtype))


def test_small_probabilities_keep_their_digits():
    x = np.linspace(-80, 0, 4001).astype("float32")
    expected = torch.softmax(torch.tensor(x).double(), 0).numpy()
    np.testing.assert_allclose(ops.softmax(ndl.Tensor(x)).numpy()[400:], expected[400:], 1e-6)


@both_forms
def test_second_derivative(ours, theirs):
    values = randn(3, 5, dtype="float64")
    x, reference = exact(values), torch.tensor(values, requires_grad=True)
    (ours(x, 0) ** 3).sum().backward(create_graph=True)
    (x.grad**2).sum().backward(accumulate=False)
    (first,) = torch.autograd.grad((theirs(reference, 0) ** 3).sum(), reference, create_graph=True)
    (first**2).sum().backward()
    assert_close(x.grad, reference.grad)


def test_other_spellings():
    x = randn(3, 5)
    assert_matches_torch(ops.logsoftmax, torch.nn.LogSoftmax(1), x)
    assert_matches_torch(nn.Softmax(dim=0), torch.nn.Softmax(0), x)
    assert_matches_torch(nn.LogSoftmax(), torch.nn.LogSoftmax(-1), x)


def test_bad_arguments():
    with pytest.raises(IndexError, match="2"):
        ops.softmax(ndl.Tensor(randn(2, 3)), 2)
    with pytest.raises(TypeError, match=r"softmax needs floats.*int64"):
        ops.softmax(ndl.Tensor([1, 2]))
