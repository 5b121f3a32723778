"""`static=True` skips the Python, and refuses what it can see that a replay would miss."""

import random
import types

import numpy as np
import pytest
from capture_support import (
    MODELS,
    Trainer,
    assert_identical,
    assert_names_the_marked_line,
    assert_runs_as_eager,
    assert_trains_as_eager,
    batch,
    mlp,
    tensor,
)

import pyneedle as ndl
from pyneedle import nn


@pytest.mark.parametrize("clearing", ["first", "last", "never"])
def test_python_runs_once_for_each_mode(clearing):
    def scenario(capture):
        model, modes = mlp(), []
        optimizer, losses = ndl.optim.Adam(model.parameters()), []

        def train(x, y):
            modes.append(model.training)
            if clearing == "first":
                optimizer.zero_grad()
            (loss := nn.SoftmaxLoss()(model(x), y)).backward()
            optimizer.step()
            if clearing == "last":
                optimizer.zero_grad()
            return loss

        step = capture(train)
        for i in range(8):
            model.train(i % 4 < 2)
            optimizer.lr = 0.01 * i
            x, y = batch(i)
            losses.append(step(ndl.Tensor(x.numpy()), y))  # which needs a gradient, by default
        assert step is train or modes == [True, False]
        return losses, [(each, each.grad) for each in model.parameters()]

    assert_runs_as_eager(scenario, static=True, rewrites=False)


@pytest.mark.parametrize("name", MODELS)
def test_models_train_as_they_do_eagerly(name):
    make_model, make_batch = MODELS[name]
    step = assert_trains_as_eager(
        lambda t: [t.step(*make_batch(i)) for i in range(3)], static=True, make_model=make_model
    )
    assert step.recordings == 1


def test_values_written_in_place_are_followed_and_python_values_after_reset():
    scale, shift = 2, ndl.zeros()
    step = ndl.capture(lambda x: x * scale + shift, static=True)
    results = [step(ndl.ones()).item()]
    scale, _ = 3, shift.fill_(10)
    results.append(step(ndl.ones()).item())
    step.reset()
    assert [*results, step(ndl.ones()).item()] == [2, 12, 13]


def test_the_mode_of_a_module_that_is_not_called_is_followed():
    layer = nn.Dropout(0.0)
    step = ndl.capture(lambda x: x + 1 if layer.training else x - 1, static=True)
    assert [layer.train(mode) and step(ndl.ones()).item() for mode in (True, False)] == [2, 0]


class InPlace(ndl.optim.Optimizer):
    def __init__(self, params, lr):
        super().__init__(params)
        self.lr = lr

    def step(self):
        for parameter in self.params:
            parameter.data -= self.lr * parameter.grad


@pytest.mark.parametrize("kind", [InPlace, ndl.optim.SGD])
def test_a_rate_that_python_reads_is_followed(kind):
    def scenario(capture):
        weight = tensor(3, requires_grad=True)
        optimizer = kind([weight], lr=0.1)
        step = capture(
            lambda: (weight * weight * optimizer.lr).sum().backward() or optimizer.step()
        )
        for optimizer.lr in (0.1, 0.1, 0.5, 0.1):
            step()
        return weight

    assert_runs_as_eager(scenario, static=True, rewrites=False)


def test_freezing_and_thawing_are_followed_and_repeated():
    def scenario(capture):
        a, b, runs, grads = tensor(3), tensor(3, seed=1, requires_grad=True), [], []
        step = capture(lambda: runs.append(0) or (a * b).sum().backward(accumulate=False))
        freeze = capture(lambda: setattr(a, "requires_grad", False))
        for _ in range(3):
            for change in (lambda: setattr(a, "requires_grad", True), freeze):
                a.grad = b.grad = None
                step()
                grads.append(a.grad)
                change()
        assert len(runs) in (2, 6)
        return grads

    assert_runs_as_eager(scenario, static=True)


def test_python_is_skipped_for_a_result_fed_back_and_after_an_unrelated_rebinding():
    layer, other, runs = nn.Linear(3, 3), tensor(3), []
    step = ndl.capture(lambda h: runs.append(0) or layer(h).tanh(), static=True)
    h = expected = tensor(2, 3)
    for _ in range(5):
        h, expected, other.data = step(h), layer(expected).tanh(), other + 1
    assert len(runs) == 2 and h.inputs == []
    assert_identical(h, expected)


def test_a_leaf_that_the_step_makes_and_returns_has_its_gradient():
    def saliency(x):
        (x := x + 1).requires_grad = True
        (x * x).sum().backward()
        return x

    step = ndl.capture(saliency, static=True)
    assert [step(ndl.ones() * i).grad.item() for i in range(3)] == [2, 4, 6]


def test_state_that_is_rebound_on_a_module_is_refused_and_put_back():
    model = nn.Module()
    model.h = first = ndl.ones(2)
    with pytest.raises(ndl.CaptureError, match=r"rebind Module\.h"):
        ndl.capture(lambda: setattr(model, "h", model.h + 1), static=True)()
    assert model.h is first


def test_backward_cannot_enter_a_result():
    body, head = nn.Linear(3, 3), nn.Linear(3, 1)
    step = ndl.capture(body, static=True)
    for _ in range(2):
        with pytest.raises(ndl.CaptureError, match="drop static=True"):
            head(step(tensor(2, 3))).sum().backward()
    head(step(tensor(2, 3)).detach()).sum().backward()
    assert body.weight.grad is None and head.weight.grad is not None


def seeds(t, loss):
    ndl.manual_seed(1)  # here


def sets_the_rate(t, loss):
    t.optimizer.lr = 0.5  # here


def steps_the_schedule(t, loss):
    t.schedule.step()  # here


def makes_an_optimiser(t, loss):
    ndl.optim.SGD(t.model.parameters())  # here


def rebinds_a_parameter(t, loss):
    weight = t.model[0].weight
    weight.data = weight.data * 0.5  # here


def keeps_in_a_list(t, loss):
    t.history.append(loss * 2)  # here


def ties_state_to_the_graph(t, loss):
    t.total += loss  # here


FAULTS = {
    seeds: "set the seed",
    sets_the_rate: "set the learning rate",
    steps_the_schedule: "set the learning rate",
    makes_an_optimiser: "set the learning rate",
    rebinds_a_parameter: "rebind a tensor",
    keeps_in_a_list: "keep the tensor",
    ties_state_to_the_graph: "tie a tensor",
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_broken_promise_names_its_line_and_changes_no_state(fault):
    trainer = Trainer(None)
    trainer.schedule = ndl.optim.ExponentialLR(trainer.optimizer, 0.5)
    trainer.history, trainer.total = [], ndl.zeros()
    before = trainer.state()
    step = ndl.capture(lambda x, y: fault(trainer, trainer.step(x, y)), static=True)
    with pytest.raises(ndl.CaptureError, match=f"{FAULTS[fault]}.*drop static=True") as raised:
        step(*batch())
    assert_names_the_marked_line(raised.value)
    assert_identical(trainer.state(), before)
    assert (trainer.optimizer.lr, trainer.schedule.steps, step.plans) == (0.01, 0, [])
    assert not trainer.total.requires_grad
    assert_identical(trainer.step(*batch()), Trainer(None).step(*batch()))


def test_a_built_in_optimiser_with_a_step_of_the_users_trains():
    class Clipping(ndl.optim.Adam):
        def step(self):
            self.clip_grad_norm(0.1)
            super().step()

    def scenario(t):
        t.model.to("float64")
        return [t.step(*batch(i, rows)) for i, rows in enumerate((12, 12, 7))]

    assert_trains_as_eager(scenario, static=True, make_optimizer=Clipping)


def test_an_optimiser_that_counts_in_python_is_refused():
    class Counting(ndl.optim.Optimizer):
        t = 0

        def step(self):
            self.t += 1
            self.reset_grad()

    optimizer = Counting([tensor(2)])
    with pytest.raises(ndl.CaptureError, match="attributes of Counting"):
        ndl.capture(optimizer.step, static=True)()
    assert optimizer.t == 0


@pytest.mark.parametrize("kind", [dict, types.SimpleNamespace])
def test_changing_a_container_argument_is_refused(kind):
    def step(state):
        fields = state if kind is dict else vars(state)
        fields["h"] = fields["h"] + 1

    with pytest.raises(ndl.CaptureError, match="that it was given"):
        ndl.capture(step, static=True)(kind(h=ndl.ones(2)))


def test_rebinding_an_argument_is_refused():
    with pytest.raises(ndl.CaptureError, match="rebind an argument"):
        ndl.capture(lambda x: setattr(x, "data", x + 1), static=True)(ndl.ones(2))


@pytest.mark.parametrize("draw", [np.random.rand, random.random])
def test_a_draw_on_the_host_is_warned_of(draw):
    with pytest.warns(RuntimeWarning, match="same numbers") as caught:
        ndl.capture(lambda x: x * draw(), static=True)(tensor(2))
    assert caught[0].filename == __file__
