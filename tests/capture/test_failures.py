"""A call that fails changes no state, and a tensor that it never computed raises when read."""

import types

import numpy as np
import pytest
from capture_support import (
    Trainer,
    assert_identical,
    assert_names_the_marked_line,
    assert_never_computed,
    batch,
    both_ways,
    classes,
    tensor,
)
from support import assert_close

import pyneedle as ndl
from pyneedle import nn


def reads_an_item(t, loss):
    loss.item()  # here


def prints(t, loss):
    print(loss)  # here


def reads_through_numpy(t, loss):
    np.allclose(loss, 0)  # here


def selects_with_a_mask(t, loss):
    t.model[0].weight[t.model[0].weight > 0]  # here


def lends(t, loss):
    loss.detach().__dlpack__()  # here


@both_ways
@pytest.mark.parametrize(
    "fault", [reads_an_item, prints, reads_through_numpy, selects_with_a_mask, lends]
)
def test_a_host_read_names_its_line_and_changes_no_state(fault, static):
    trainer = Trainer(None)
    before = trainer.state()

    def train(x, y):
        loss = trainer.step(x, y)
        trainer.model.eval()
        trainer.model[0].weight.grad = x
        trainer.model[0].bias.requires_grad = False
        trainer.model.kept = loss
        fault(trainer, loss)

    step = ndl.capture(train, static=static)
    with pytest.raises(ndl.CaptureError, match=r"read a tensor on the host|lend") as raised:
        step(*batch())
    assert_names_the_marked_line(raised.value)
    assert_identical(trainer.state(), before)
    assert trainer.model.training and not hasattr(trainer.model, "kept") and step.plans == []
    assert all(parameter.grad is None for parameter in trainer.model.parameters())
    assert_identical(trainer.step(*batch()), Trainer(None).step(*batch()))


def _interrupt():
    raise KeyboardInterrupt


# The options, what the step does first and last, its labels' offset, and what it raises.
FAILURES = {
    "an error": ({}, None, lambda: 1 / 0, 0, ZeroDivisionError),
    "Ctrl-C": ({}, None, _interrupt, 0, KeyboardInterrupt),
    "the budget": ({"memory_budget": 256}, None, None, 0, ndl.OutOfMemoryError),
    "a bad label": ({}, None, None, 4, IndexError),
    "a host step": ({}, lambda x: ndl.host_step(lambda _: 1 / 0, x), None, 0, ZeroDivisionError),
    "prepare": ({}, None, None, 0, None),
}


@pytest.mark.parametrize("name", FAILURES)
def test_training_goes_on_as_if_the_failed_call_had_not_been_made(name):
    options, first, last, offset, error = FAILURES[name]
    outcomes = []
    for fails in (False, True):
        ndl.manual_seed(0)
        model, history = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 4)), []
        optimizer = ndl.optim.SGD(model.parameters(), lr=0.1)
        schedule, total = ndl.optim.ExponentialLR(optimizer, 0.5), ndl.zeros()

        def train(
            x, y, model=model, optimizer=optimizer, schedule=schedule, total=total, history=history
        ):
            if first:
                first(x)
            schedule.step()
            history.append(loss := nn.SoftmaxLoss()(model(x), y))
            loss.backward()
            total += loss
            optimizer.step()
            model[0].bias.data = model[0].bias.data * 0.5
            model[2].zero_grad()
            if last:
                last()

        (x, y), optimizer.momentum = batch(), 0.9  # its velocities are still to be made
        nn.SoftmaxLoss()(model(x), y).backward()  # a gradient that waits to be added to
        waiting = (model[2].weight ** 2).sum()  # and a graph that must stay valid
        if fails and error is None:
            ndl.capture(train).prepare(x, y)
        elif fails:
            with pytest.raises(error):
                ndl.capture(train, **options)(x, y + offset)
        for kept in history:
            assert_never_computed(kept)
        assert len(history) == fails
        (waiting + nn.SoftmaxLoss()(model(x), y)).backward()
        optimizer.step()
        outcomes.append(
            [model.parameters(), optimizer.lr, schedule.steps, total, total.requires_grad]
        )
    assert_identical(*outcomes)


@both_ways
def test_a_bad_label_sets_no_gradient(static):
    layer = nn.Linear(6, 4)
    step = ndl.capture(lambda x, y: nn.SoftmaxLoss()(layer(x), y).backward(), static=static)
    with pytest.raises(IndexError, match="out of range"):
        step(tensor(3, 6), classes(3) + 4)
    assert layer.weight.grad is None


@pytest.mark.parametrize(
    "run", [lambda fn, x: fn(x), ndl.checkpoint, lambda fn, x: ndl.capture(fn)(x)]
)
def test_the_graph_of_an_argument_outlives_prepare(run):
    weight = tensor(3, requires_grad=True)
    step, x = ndl.capture(lambda x: x.sum().backward()), run(lambda a: a.exp().sin(), weight)
    step.prepare(x)
    step(x)
    assert_close(weight.grad, np.exp(weight.numpy()) * np.cos(np.exp(weight.numpy())))


def test_prepare_leaves_no_tensor_without_values_on_a_module_or_an_optimiser():
    class Caching(nn.Module):
        table = None

        def forward(self, x):
            self.table = ndl.ones(3) * 2 if self.table is None else self.table
            return x * self.table

    class Summing(ndl.optim.Optimizer):
        def step(self):
            self.state.sums = (self.state.sums[0] + self.params[0].grad,)

    model, weight = Caching(), tensor(3, requires_grad=True)
    optimizer = Summing([weight])
    optimizer.state = types.SimpleNamespace(sums=(0,))
    step = ndl.capture(lambda: model(weight).sum().backward() or optimizer.step())
    step.prepare()
    step()
    assert optimizer.state.sums[0].tolist() == model.table.tolist() == [2] * 3


def test_a_tensor_that_was_never_computed_cannot_be_passed_on():
    kept = []
    ndl.capture(lambda: kept.extend([ndl.ones(2), ndl.empty(2)])).prepare()
    for value in kept:
        assert_never_computed(value)
        for static in (False, True):
            with pytest.raises(ndl.CaptureError, match="has no values"):
                ndl.capture(lambda x: x + 1, static=static)(value)
        with pytest.raises(BufferError, match="has no values"):
            value.__dlpack__()


def test_a_host_step_cannot_read_a_tensor_that_it_has_not_declared():
    def fn(x):
        hidden = x + 1
        ndl.host_step(lambda _: hidden.item(), x)

    with pytest.raises(ndl.CaptureError, match="has not run yet"):
        ndl.capture(fn)(ndl.ones())


def test_the_steps_own_errors_pass_through():
    step = ndl.capture(lambda a, b: a @ b)
    with pytest.raises(ValueError, match="cannot multiply"):
        step(ndl.ones(2, 3), ndl.ones(2, 3))
    assert step(ndl.ones(1, 3), ndl.ones(3, 1)).item() == 3


@pytest.mark.parametrize("use", [nn.SoftmaxLoss(), lambda table, rows: table[rows]])
def test_a_bad_index_is_reported_even_if_its_result_is_unused(use):
    step = ndl.capture(lambda x, y: use(x, y) is None)
    step(tensor(4, 4), classes(4))
    step(tensor(4, 4), classes(4) + 4)
    with pytest.raises(IndexError, match="out of range"):
        ndl.default_device().synchronize()


def test_course_mode_is_refused_by_name():
    step = ndl.capture(lambda x: x + 1)
    step(ndl.ones())
    ndl.set_course_mode(True)
    for attempt in (lambda: step(ndl.ones()), lambda: ndl.capture(abs)):
        with pytest.raises(ndl.CaptureError, match=r"set_course_mode\(False\)"):
            attempt()
    ndl.set_course_mode(False)


def _holds_itself():
    cycle = []
    cycle.append(cycle)
    return cycle


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda: ndl.capture(3), TypeError, "needs a function"),
        (lambda: ndl.capture(lambda: (yield)), TypeError, "generator"),
        (lambda: ndl.capture(abs, rewrites=["fast"]), ValueError, "'fast'; they are dead_work"),
        (lambda: ndl.capture(abs, max_plans=0), ValueError, "max_plans"),
        (lambda: ndl.capture(len, static=True)(bytearray(2)), TypeError, "bytearray"),
        (lambda: ndl.capture(len, static=True)(_holds_itself()), ValueError, "holds itself"),
        (lambda: ndl.host_step(print), ValueError, "needs an operand"),
        (lambda: ndl.host_step(print, [3]), TypeError, "must be Tensors"),
    ],
)
def test_bad_arguments(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt()
