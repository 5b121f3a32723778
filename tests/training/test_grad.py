import numpy as np
import pytest
import torch
from capture_support import assert_runs_as_eager, both_ways, tensor
from support import assert_close, exact, randn

import pyneedle as ndl
from pyneedle import nn
from pyneedle._core import testing
from pyneedle.autograd import grad


def on_both(program, *shapes):
    """`program(grad, *leaves)` returns tensors, or None, which must be PyTorch's."""
    arrays = [randn(*shape, dtype="float64", seed=i) for i, shape in enumerate(shapes)]
    ours = list(map(exact, arrays))
    theirs = [torch.tensor(array, requires_grad=True) for array in arrays]
    results = program(grad, *ours), program(torch.autograd.grad, *theirs)
    for got, expected in zip(*results, strict=True):
        if expected is None:
            assert got is None
        else:
            assert_close(got, expected)
    assert all(leaf.grad is None for leaf in ours)


@pytest.mark.parametrize("course", [False, True])
def test_leaves_and_intermediates_of_several_outputs(course):
    ndl.set_course_mode(course)

    def program(grad, x, w, unused):
        hidden = (x @ w).tanh()
        left, right = hidden.chunk(2, 1)
        y = left * right.exp()
        outputs, inputs = [y, (y * y).sum(), hidden], [w, hidden, right, y, w, unused]
        results = grad(outputs, inputs, [x[:, :2], None, unused], allow_unused=True)
        assert not isinstance(y, ndl.Tensor) or y.grad is None
        return results

    on_both(program, (5, 3), (3, 4), (5, 4))


def test_higher_orders_and_a_gradient_for_the_seed():
    def program(grad, x, seed):
        (first,) = grad((x * x).sin(), x, seed, create_graph=True)
        second = grad((first * first).sum(), (x, seed), create_graph=True)
        return [first, *second, *grad(second[0].sum(), x)]

    on_both(program, (4,), (4,))


def critic(package):
    layers = package.Conv2d(2, 3, 3), package.Tanh(), package.Flatten(), package.Linear(12, 5)
    return package.Sequential(*layers, package.ReLU(), package.Linear(5, 1, bias=False))


def penalty(score, x, grad):
    (slope,) = grad(score.sum(), x, create_graph=True)
    return score.mean() + (((slope * slope).sum((1, 2, 3)).sqrt() - 1) ** 2).mean()


@pytest.mark.parametrize("call", [lambda model, x: model(x), ndl.checkpoint])
def test_a_gradient_penalty_matches_torch(call):
    ours, theirs, values = critic(nn), critic(torch.nn).double(), randn(6, 2, 4, 4)
    ours.load_state_dict(theirs.state_dict(), "torch")
    x, their_x = ndl.Tensor(values), torch.tensor(values).double().requires_grad_()
    penalty(call(ours, x), x, grad).backward()
    penalty(theirs(their_x), their_x, torch.autograd.grad).backward()
    for parameter in ours.parameters():
        parameter.data = parameter.grad
    for name, parameter in theirs.named_parameters():
        assert_close(ours.state_dict("torch")[name], parameter.grad)


@both_ways
def test_a_step_with_a_penalty_can_be_captured(static):
    def scenario(capture):
        model = critic(nn)
        optimizer = ndl.optim.Adam(model.parameters())

        @capture
        def step(x):
            (loss := penalty(model(x), x, grad)).backward()
            optimizer.step()
            return loss, grad(model(x).sum(), x)

        results = [step(tensor(6, 2, 4, 4, seed=i, requires_grad=True)) for i in range(3)]
        return results, model.parameters()

    assert_runs_as_eager(scenario, static=static, rewrites=False)


def test_no_work_is_done_for_what_leads_to_no_input():
    model, x, other = critic(nn), tensor(6, 2, 4, 4, requires_grad=True), ndl.Tensor([1.0])

    def launches(y):
        records = testing.record(lambda: grad(y, x))
        return [record.kernel for record in records]

    with_branches = launches(model(x) + other.exp())
    assert with_branches == launches(model.requires_grad_(False)(x) + 1)


def test_each_result_has_memory_of_its_own():
    a, b, seed = ndl.Tensor([1.0]), ndl.Tensor([1.0]), ndl.ones(1)
    for_a, for_b = grad(a + b, (a, b), seed)
    for_a += 1
    assert (for_a.item(), for_b.item(), seed.item(), for_a.requires_grad) == (2, 1, 1, False)


def test_only_the_part_of_the_graph_that_was_used_is_freed():
    a, b = ndl.Tensor([0.0]), ndl.Tensor([0.0])
    y = (b + 0).exp() * 2 + a.exp() + a
    assert [grad(y, a, retain_graph=keep)[0].item() for keep in (True, False)] == [2, 2]
    assert grad(y, b)[0].item() == 2
    with pytest.raises(RuntimeError, match="already passed through this Exp"):
        grad(y, a)


def test_a_path_that_backward_has_freed_is_not_passed_over():
    x = ndl.Tensor([0.0])
    (y := x.exp() + x).backward()
    with pytest.raises(RuntimeError, match="already passed through this Exp"):
        grad(y, x)


def test_an_op_may_call_backward_inside_its_gradient():
    class Square(ndl.TensorOp):
        def compute(self, x):
            return x * x

        def gradient(self, out_grad, node):
            x = ndl.Tensor(node.inputs[0])
            with ndl.autograd.modes.set_grad_enabled(True):
                (x * x).backward(out_grad)
            return x.grad

    x = ndl.Tensor([3.0])
    assert grad(Square()(x), x)[0].item() == 6


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda y, x: grad(y, x, True), TypeError, "pass create_graph=True by name"),
        (lambda y, x: grad(y, [x, ndl.Tensor(1.0)]), RuntimeError, r"not depend on inputs\[1\]"),
        (lambda y, x: grad(y, x.detach()), RuntimeError, r"inputs\[0\] does not require"),
        (lambda y, x: grad(y.detach(), x), RuntimeError, r"outputs\[0\] does not require"),
        (lambda y, x: grad(y, []), ValueError, "at least one tensor in inputs"),
        (lambda y, x: grad(y, np.ones(2)), TypeError, "inputs must be a Tensor"),
        (lambda y, x: grad([y, y], x, y), ValueError, "2 outputs need as many"),
        (lambda y, x: grad(y, x, y[:1]), ValueError, r"shape \(1,\), but its output \(2,\)"),
        (lambda y, x: grad(y, x, np.ones(2)), TypeError, "grad_outputs must be Tensors"),
    ],
)
def test_a_wrong_call_is_named(call, error, message):
    x = ndl.Tensor([1.0, 2.0])
    with pytest.raises(error, match=message):
        call(x * x, x)
