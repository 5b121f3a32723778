"""The tape, in both of its modes."""

import threading

import numpy as np
import pytest
import torch
from support import assert_close, exact, randn

import pyneedle as ndl
from pyneedle import nn


def test_a_second_and_a_third_derivative():
    x = ndl.Tensor([1.0, 2.0])
    (x**4).backward(create_graph=True)
    assert_close(x.grad, [4, 32])
    x.grad.backward(create_graph=True, accumulate=False)
    assert_close(x.grad, [12, 48])
    x.grad.backward(accumulate=False)
    assert_close(x.grad, [24, 48])
    assert not x.grad.requires_grad


def torch_network(x, kernel, bias, weight, offset):
    hidden = torch.conv2d(x, kernel.permute(3, 2, 0, 1), bias, stride=2, padding=1).relu().tanh()
    logits = (hidden.reshape(2, -1) @ weight + offset).relu()
    return (logits.logsumexp(1) / (logits[:, 1:] ** 2 + 1).mean()).sum()


def our_network(x, kernel, bias, weight, offset):
    hidden = ndl.tanh(ndl.conv2d(x, kernel, bias, stride=2, padding=1, relu=True))
    logits = ndl.linear(hidden.reshape((2, -1)), weight, offset, relu=True)
    return (ndl.logsumexp(logits, 1) / (logits[:, 1:] ** 2 + 1).mean()).sum()


def test_a_gradient_penalty_through_conv_and_linear_matches_pytorch():
    shapes = (2, 3, 6, 5), (3, 3, 3, 4), (4,), (36, 5), (1, 5)
    arrays = [randn(*shape, dtype="float64") / 3 for shape in shapes]
    ours = [exact(array) for array in arrays]
    theirs = [torch.tensor(array, requires_grad=True) for array in arrays]

    our_network(*ours).backward(create_graph=True)
    first = torch.autograd.grad(torch_network(*theirs), theirs, create_graph=True)
    for tensor, expected in zip(ours, first, strict=True):
        assert_close(tensor.grad, expected)
    sum((tensor.grad**2).sum() for tensor in ours).backward(accumulate=False)
    sum((gradient**2).sum() for gradient in first).backward()
    for tensor, reference in zip(ours, theirs, strict=True):
        assert_close(tensor.grad, reference.grad)


def test_backward_overwrites_unless_it_is_asked_to_accumulate():
    x = ndl.Tensor([3.0])
    for accumulate, expected in ((False, 7), (False, 7), (True, 14)):
        (x * x + x).backward(accumulate=accumulate)
        assert x.grad.item() == expected


def test_a_weight_used_twice_and_a_residual_sum_their_gradients():
    layer, x = nn.Conv(3, 3, 3, dtype="float64"), exact(randn(2, 3, 4, 4, dtype="float64"))
    model = nn.Sequential(nn.Residual(layer), nn.Residual(layer))
    assert len(model.parameters()) == 2
    (model(x) ** 2).sum().backward()
    leaves = x, layer.weight, layer.bias
    y, weight, bias = references = [torch.tensor(t.numpy(), requires_grad=True) for t in leaves]
    for _ in range(2):
        y = y + torch.conv2d(y, weight.permute(3, 2, 0, 1), bias, padding=1)
    (y**2).sum().backward()
    for leaf, reference in zip(leaves, references, strict=True):
        assert_close(leaf.grad, reference.grad)


def test_gradients_share_memory_with_nothing():
    a, b, seed = ndl.Tensor([1.0, 2.0]), ndl.Tensor([3.0, 4.0]), ndl.ones(2, dtype="float64")
    (a + b).backward(seed)
    assert len({t._array.buffer_id for t in (a.grad, b.grad, seed)}) == 3


def test_a_gradient_has_its_leafs_dtype():
    weight = ndl.Tensor([2.0], dtype="float32")
    (weight * ndl.Tensor([3.0], dtype="float64")).backward()
    assert weight.grad.dtype == "float32" and weight.grad.item() == 3


def test_a_freed_graph_says_so_and_a_retained_one_works_twice():
    x = ndl.Tensor([2.0])
    y = x * x
    y.backward(retain_graph=True)
    y.backward(accumulate=True)
    assert x.grad.item() == 8
    with pytest.raises(RuntimeError, match=r"EWiseMul.*retain_graph"):
        y.backward()


def test_a_step_between_forward_and_backward_is_caught():
    weight = ndl.Tensor([1.0, 2.0])
    weight.grad = ndl.ones_like(weight)
    loss = (weight * weight).sum()
    ndl.optim.SGD([weight]).step()
    with pytest.raises(RuntimeError, match=r"EWiseMul.*changed in place"):
        loss.backward()


def test_no_grad_holds_for_its_own_thread_only():
    x, elsewhere = ndl.Tensor([1.0]), []
    with ndl.no_grad():
        y = x * 2
        thread = threading.Thread(target=lambda: elsewhere.append(x * 2))
        thread.start()
        thread.join()
    assert not y.requires_grad and elsewhere[0].requires_grad and (x * 2).requires_grad
    with pytest.raises(RuntimeError, match="no_grad"):
        y.backward()


def test_out_grad_must_have_the_tensors_shape():
    with pytest.raises(ValueError, match=r"\(3,\).*\(2,\)"):
        ndl.Tensor([1.0, 2.0]).backward(ndl.ones(3))


def test_course_mode_shows_the_graph_and_keeps_it_differentiable(course_mode):
    x, constant = ndl.Tensor([3.0]), ndl.Tensor([2.0], requires_grad=False)
    square = x * x
    y = square * constant
    assert isinstance(y.op, ndl.EWiseMul) and y.inputs == [square, constant]
    assert (x + 1 + 1).inputs[0].inputs == [x]
    y.backward()
    assert (square.grad.item(), x.grad.item()) == (2, 12)
    x.grad.backward()
    assert x.grad.item() == 4


def test_in_course_mode_a_step_leaves_snapshots_alone(course_mode):
    weight = ndl.Tensor([1.0])
    snapshot = weight.detach()
    (weight * 2).backward()
    ndl.optim.SGD([weight], lr=0.25).step()
    assert (snapshot.item(), weight.item()) == (1, 0.5)
    np.testing.assert_array_equal(weight.grad.numpy(), [2])


def test_ops_that_save_nothing_can_stay_outside_the_loop():
    leaf = ndl.Tensor(randn(2, 2, 2))
    x = leaf.reshape((2, 4)) + 1
    for factor, total in ((2, 2), (3, 5)):
        (x * ndl.Tensor(factor, dtype="float32")).sum().backward()
        assert_close(leaf.grad, np.full((2, 2, 2), total))


def test_no_grad_decorates_functions_and_generators():
    x = ndl.Tensor([1.0])

    @ndl.no_grad()
    def doubles():
        while True:
            yield x * 2

    items = doubles()
    assert not next(items).requires_grad and (x * 2).requires_grad and not next(items).requires_grad
    assert not ndl.no_grad()(lambda: x * 2)().requires_grad


def test_a_mask_can_be_an_exponent():
    x = ndl.Tensor([-2.0, 3.0])
    (x ** (x > 0)).backward()
    assert_close(x.grad, [0, 1])
