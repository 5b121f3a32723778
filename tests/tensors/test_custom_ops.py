import numpy as np
import pytest
from support import assert_close, randn

import pyneedle as ndl
from pyneedle.ndarray import NDArray


@pytest.fixture(params=[False, True], ids=["default", "course"], autouse=True)
def _both_modes(request, _fresh_state):
    ndl.set_course_mode(request.param)


class Product(ndl.TensorOp):
    def compute(self, a, b):
        assert isinstance(a, NDArray)
        return a * b

    def gradient(self, out_grad, node):
        a, b = node.inputs
        return out_grad * b, out_grad * a


class Exponential(ndl.TensorOp):
    def compute(self, a):
        return np.exp(a.numpy())

    def gradient(self, out_grad, node):
        return out_grad * node


class SquareAndExp(ndl.TensorTupleOp):
    def compute(self, a):
        return a * a, a.exp()

    def gradient(self, out_grad, node):
        return out_grad[0] * 2 * node.inputs[0] + out_grad[1] * node[1]


class SumOfTuple(ndl.TensorOp):
    def compute(self, parts):
        return parts[0] + parts[1]

    def gradient(self, out_grad, node):
        assert isinstance(node.inputs[0], ndl.TensorTuple)
        return ndl.make_tuple(out_grad, out_grad)


def test_an_op_sees_its_inputs_even_after_they_are_dropped():
    a, b = randn(2, 3), randn(3)
    x, y, op = ndl.Tensor(a), ndl.Tensor(b), Product()
    out = op(x + 1, y)
    assert out.op is op
    assert_close(out.op.gradient_as_tuple(ndl.ones_like(out), out)[1], a + 1)
    out.backward()
    assert_close(x.grad, np.broadcast_to(b, a.shape))
    assert_close(y.grad, (a + 1).sum(0))


def test_a_gradient_that_reads_the_result_has_a_derivative():
    a = randn(4)
    x = ndl.Tensor(a)
    Exponential()(x * 2).backward(create_graph=True)
    x.grad.backward(accumulate=False)
    assert_close(x.grad, 4 * np.exp(2 * a))


def test_an_op_with_several_results():
    a = randn(4)
    x = ndl.Tensor(a)
    SquareAndExp()(x)[0].backward()
    assert_close(x.grad, 2 * a)
    square, exponential = SquareAndExp()(x)
    (square + exponential).backward(create_graph=True, accumulate=False)
    assert_close(x.grad, 2 * a + np.exp(a))
    x.grad.backward(accumulate=False)
    assert_close(x.grad, 2 + np.exp(a))


def test_an_op_that_takes_a_tuple():
    x = ndl.Tensor(randn(2, 3))
    SumOfTuple()(ndl.split(x * 3, 0)).backward()
    assert_close(x.grad, np.full((2, 3), 3.0))


def test_a_write_to_an_input_names_the_op():
    x = ndl.Tensor(randn(3))
    out = Product()(x, x)
    x.realize_cached_data().fill(0)
    with pytest.raises(RuntimeError, match="Product"):
        out.backward()


@pytest.mark.parametrize(
    ("gradient", "error", "message"),
    [
        (lambda g: g, ValueError, "returned 1 gradients for 2 inputs"),
        (lambda g: (g, g.numpy()), TypeError, "input 1 must be a Tensor or None, not ndarray"),
        (lambda g: (g.sum(), g), ValueError, r"has shape \(\), but the input has shape \(3,\)"),
    ],
)
def test_a_wrong_gradient_is_named(gradient, error, message):
    class Faulty(Product):
        def gradient(self, out_grad, node):
            return gradient(out_grad)

    with pytest.raises(error, match=f"Faulty.*{message}"):
        Faulty()(ndl.Tensor(randn(3)), ndl.Tensor(randn(3))).backward()


def test_tuples_follow_needle():
    a = randn(2, 3)
    x = ndl.Tensor(a)
    pair = ndl.fused_add_scalars(x, 1, 2)
    assert isinstance(pair.op, ndl.FusedAddScalars)
    doubled = pair + ndl.make_tuple(*pair.tuple())
    assert_close(ndl.tuple_get_item(doubled, 1), 2 * a + 4)
    assert not doubled.detach()[0].requires_grad
    (doubled[0] * doubled[1]).backward()
    assert_close(x.grad, 8 * a + 12)


def test_graphs_of_tuples_are_freed_without_the_collector(no_gc):
    before = ndl.memory.stats().live_bytes
    x = ndl.Tensor(randn(8, 64))
    ndl.stack([SquareAndExp()(row)[1] for row in x], 1).backward()
    del x
    assert ndl.memory.stats().live_bytes == before
