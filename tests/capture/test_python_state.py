"""Whatever a step reads or does in Python, a captured call equals a plain one."""

import collections
import dataclasses
import functools
import random
import types

import numpy as np
import pytest
from capture_support import (
    assert_identical,
    assert_runs_as_eager,
    assert_trains_as_eager,
    batch,
    both_ways,
    mlp,
    tensor,
)

import pyneedle as ndl
from pyneedle import nn

SCALE = 1.0


class Options:
    def __init__(self):
        self.scale = 1.0

    def apply(self, x):
        return x * self.scale

    __call__ = apply

    @property
    def doubled(self):
        return 2 * self.scale

    def delegate(self, x):
        return self.apply(x)


class Defaults:
    scale = 1.0


@dataclasses.dataclass(slots=True)
class Slotted:
    scale: float = 1.0


Fields = collections.namedtuple("Fields", "scale")


class LayerWithDefaults(Defaults, nn.Module):
    def forward(self, x):
        return x * self.scale


class LayerWithMethod(nn.Module):
    def forward(self, x):
        return self.scaled(x)

    def scaled(self, x):
        return x * SCALE


class Layer(nn.Module):
    def __init__(self, options):
        super().__init__()
        self.options = options

    def forward(self, x):
        return x * self.options.scale


def forms():
    """Each is a function of a tensor, its other arguments, and a way to change its scale."""
    scale, options, table = 1.0, Options(), {"loss": {"scale": 1.0}}
    space = types.SimpleNamespace(inner=options)

    weights, layer = [0.0, 1.0], nn.Sequential(Layer(options))

    slotted, fields, with_method = Slotted(), Fields(1.0), LayerWithMethod()

    def replace_fields(value):
        nonlocal fields
        fields = Fields(value)

    def helper(x, depth=1):
        return helper(x, depth - 1) if depth else x * scale

    def scaled_by(x, given):
        return x * given.scale

    def with_inner_function(x):
        def inner(given):
            return x * given.scale

        return inner(options)

    def set_cell(value):
        nonlocal scale
        scale = value

    def set_option(value):
        options.scale = value

    def replace_options(value):
        space.inner = Options()
        space.inner.scale = value

    return {
        "global": (lambda x: x * SCALE, (), lambda value: globals().update(SCALE=value)),
        "closure": (lambda x: x * scale, (), set_cell),
        "comprehension": (lambda x: [row * scale for row in x], (), set_cell),
        "attribute": (lambda x: x * options.scale, (), set_option),
        "replaced owner": (lambda x: x * space.inner.scale, (), replace_options),
        "key": (lambda x: x * table["loss"]["scale"], (), lambda v: table["loss"].update(scale=v)),
        "argument": (lambda x, given: x * given.scale, (options,), set_option),
        "default": (lambda x, given=options: x * given.scale, (), set_option),
        "index": (lambda x: x * weights[1], (), lambda value: weights.__setitem__(1, value)),
        "helper": (lambda x: helper(x), (), set_cell),
        "layer": (lambda x: layer(x), (), set_option),
        "method": (options.apply, (), set_option),
        "slot": (lambda x: x * slotted.scale, (), lambda v: setattr(slotted, "scale", v)),
        "named tuple": (lambda x: x * fields.scale, (), replace_fields),
        "layer's method": (lambda x: with_method(x), (), lambda v: globals().update(SCALE=v)),
        "another method": (options.delegate, (), set_option),
        "an object's method": (lambda x: space.inner.delegate(x), (), replace_options),
        "callable": (options, (), set_option),
        "passed on": (lambda x: scaled_by(x, options), (), set_option),
        "property": (lambda x: x * options.doubled, (), set_option),
        "inner function": (with_inner_function, (), set_option),
        "partial": (functools.partial(scaled_by, given=options), (), set_option),
        "attributes in a comprehension": (
            lambda x: [space.inner.scale * h for h in x],
            (),
            set_option,
        ),
        "variable key": (
            lambda x: [x * table[key]["scale"] for key in table],
            (),
            lambda v: table["loss"].update(scale=v),
        ),
    }


@pytest.mark.parametrize("name", forms())
def test_a_changed_number_takes_effect(name):
    def scenario(capture):
        fn, others, change = forms()[name]
        step, results = capture(fn), []
        for value in (2.0, 3.0, float("3"), 2.0, 0.0, -0.0):
            change(value)
            results.append(step(tensor(2, 3), *others))
        assert getattr(step, "recordings", 1) == 1
        return results

    assert_runs_as_eager(scenario)


def test_a_step_that_updates_on_every_fourth_call():
    def scenario(capture):
        model, calls = mlp(), 0
        optimizer, first = ndl.optim.Adam(model.parameters(), lr=0.1), model[0].weight.numpy()

        @capture
        def step(x, y):
            nonlocal calls
            nn.SoftmaxLoss()(model(x), y).backward()
            calls += 1
            if calls % 4 == 0:
                optimizer.step()
                optimizer.reset_grad()

        for i in range(12):
            step(*batch(i))
        assert optimizer.t == 3 and (model[0].weight.numpy() != first).any()
        assert getattr(step, "recordings", 3) == 3
        return model.parameters()

    assert_runs_as_eager(scenario, rewrites=False)


def test_draws_and_uploads_are_new_at_each_call_and_share_a_plan():
    def scenario(capture):
        rng, own = np.random.default_rng(0), random.Random(0)
        reused = np.zeros(3, "f")

        @capture
        def step(values):
            reused[:] = rng.random(3)
            first = ndl.asarray(reused)
            reused[:] = 7  # the upload has the values of its own moment
            picked = ndl.Tensor(values)[[own.randrange(3) for _ in range(3)]]
            return (first, ndl.init.randn(3), picked * rng.random(), ndl.from_dlpack(reused))

        results = [step(rng.random(3)) for _ in range(4)]
        assert getattr(step, "recordings", 1) == 1
        return results

    assert_runs_as_eager(scenario)


def test_numbers_of_any_kernel_may_change_at_each_call_and_share_a_plan():
    def scenario(capture):
        data, norm, weight = tensor(40, 2, 4), nn.BatchNorm1d(2), tensor(4, requires_grad=True)
        optimizer = ndl.optim.Adam([weight, *norm.parameters()])

        @capture
        def step(i):
            norm.momentum, optimizer.beta1, optimizer.lr = 1 / i, 1 - 1 / i, 0.1 / i
            x = ndl.dropout(norm(data[i : i + 5] + data[3 * i : 3 * i + 5]) * weight, 1 / i)
            ndl.attention(x, x, x, scale=i).clamp(-i, 1 / i).sum().backward()
            optimizer.clip_grad_norm(0.1 * i)
            optimizer.step()
            optimizer.reset_grad()
            return x

        results = [step(i) for i in range(2, 9)]
        assert getattr(step, "recordings", 1) == 1
        return results, weight, norm.running_mean

    assert_runs_as_eager(scenario, rewrites=False)


@pytest.mark.parametrize("budget", [None, "1MB"])
def test_an_index_that_changes_at_each_call_takes_one_more_plan(budget):
    def scenario(capture):
        table, cache = tensor(12, 4, 4, requires_grad=True), ndl.zeros(12, 4)

        @capture
        def step(x, i):
            hidden = (x * 2 + 1).tanh()
            row = (hidden[i] * 2 + hidden[0]).sin() * 2
            cache[i] = row
            cache[i + 1] += cache[i - 1]
            table.grad = None
            (hidden[i : i + 2] @ table[i]).relu().sum().backward()
            return row, cache.sum(0), table.grad

        results = [step(tensor(12, 4, seed=i), i) for i in (2, 3, 9, 1, 5, 2)]
        assert getattr(step, "recordings", 2) <= 3 and len(getattr(step, "plans", [0])) == 1
        return results

    assert_runs_as_eager(scenario, memory_budget=budget)


def test_equal_numbers_of_merged_ops_may_later_differ():
    step = ndl.capture(lambda x, a, b: (x * a + b) * a)
    assert [step(ndl.ones(), a, b).item() for a, b in [(2, 2), (3, 5), (1, 1)]] == [8, 24, 2]
    assert (step.recordings, step.plan.launches) == (1, 1)


def test_kept_and_rebound_tensors_have_their_values():
    def scenario(capture):
        cell, history, total = nn.RNNCell(3, 3), [], ndl.zeros()
        cell.hidden, front, back = ndl.zeros(2, 3), ndl.ones(2), ndl.zeros(2)

        @capture
        def step(x, state):
            nonlocal total, front, back
            hidden = cell(x, cell.hidden)
            loss = (hidden * hidden).sum()
            loss.backward()
            cell.hidden, total, front, back = (
                hidden.detach(),
                total + loss.detach(),
                back,
                front + 1,
            )
            cell.W_hh.data = cell.W_hh.data - 0.1 * cell.W_hh.grad
            history.append(loss)
            state["count"] = state["count"] + 1
            state["unwritten"] = ndl.empty(2)

        state = {"count": ndl.zeros()}
        for i in range(4):
            step(tensor(2, 3, seed=i), state)
        return (
            history,
            total,
            front,
            cell.hidden,
            cell.W_hh,
            state["count"],
            state["unwritten"].fill_(1),
        )

    assert_runs_as_eager(scenario, rewrites=False)


def test_a_schedule_and_the_seed_may_be_set_inside_the_step():
    def scenario(capture):
        model = mlp()
        optimizer = ndl.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        schedule = ndl.optim.ExponentialLR(optimizer, 0.5)

        @capture
        def step(x, y):
            ndl.manual_seed(schedule.steps % 2)
            nn.SoftmaxLoss()(model(x), y).backward()
            optimizer.step()
            schedule.step()

        for i in range(4):
            step(*batch(i))
        return model.parameters(), optimizer.lr

    assert_runs_as_eager(scenario, rewrites=False)


class Rebinding(ndl.optim.Optimizer):
    """As needle's are written."""

    def __init__(self, params, lr):
        super().__init__(params)
        self.lr, self.t, self.u = lr, 0, {}

    def step(self):
        self.t += 1
        for i, parameter in enumerate(self.params):
            self.u[i] = 0.9 * self.u.get(i, 0) + parameter.grad.data
            parameter.data = parameter.data - self.lr / self.t * self.u[i]

    def state_dict(self):
        return self.u


def test_a_hand_written_optimiser_counts_and_rebinds_and_prepare_takes_that_back():
    def scenario(trainer):
        losses = []
        for i in range(4):
            getattr(trainer.step, "prepare", lambda *_: None)(*batch(i))
            losses.append(trainer.step(*batch(i)))
        return losses, trainer.optimizer.t

    assert assert_trains_as_eager(scenario, make_optimizer=Rebinding).recordings == 2


def test_a_model_and_its_optimiser_may_be_made_inside_the_step():
    def fit(x):
        layer = nn.Linear(3, 2)
        optimizer = ndl.optim.Adam(layer.parameters())
        for _ in range(2):
            (layer(x) ** 2).sum().backward()
            optimizer.step()
        return layer.weight

    assert_runs_as_eager(lambda capture: capture(fit)(tensor(4, 3)), rewrites=False)


def test_gradients_flow_back_through_a_result():
    def scenario(capture):
        body, head = mlp(), nn.Linear(4, 1)
        run, x = capture(body), tensor(12, 6, requires_grad=True)
        (head(run(x)) * head(run(x * 2))).sum().backward()
        assert body[0].weight.grad is not None
        return x.grad, [each.grad for each in body.parameters()], list(body.state_dict().values())

    assert_runs_as_eager(scenario, rewrites=False)


@both_ways
@pytest.mark.parametrize("fault", ["written", "freed"])
def test_backward_through_a_result_raises_where_it_would_plainly(fault, static):
    weight, other = tensor(3, requires_grad=True), tensor(3, requires_grad=True)

    def body(x):
        hidden = (x * weight).tanh()
        if fault == "written":
            hidden += 1
        else:
            hidden.sum().backward()
        return hidden + other * x

    for run in (body, ndl.capture(body, static=static)):
        with pytest.raises(RuntimeError, match=r"in place|freed|cannot enter"):
            (run(tensor(3)) * other).sum().backward()


def test_a_host_step_sees_this_calls_closure():
    seen = []
    step = ndl.capture(
        lambda x, name: ndl.host_step(lambda y: seen.append((name, y.item())), x + 1)
    )
    for i, name in enumerate("ab"):
        step(ndl.ones() * i, name)
    assert_identical(seen, [("a", 1), ("b", 2)])
    assert step.recordings == 1
