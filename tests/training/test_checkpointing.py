"""`checkpoint` changes memory, and nothing else."""

import functools

import numpy as np
import pytest
from capture_support import MODELS, Trainer, assert_identical, batch, mlp, on_host, tensor

import pyneedle as ndl
from pyneedle import nn


class Checkpointed(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body = body

    def forward(self, x):
        return ndl.checkpoint(self.body, x)


def nested():
    return Checkpointed(nn.Sequential(*map(Checkpointed, mlp().modules)))


def trained(options, make_model, make_batch):
    trainer = Trainer(options, make_model)
    losses = [trainer.step(*make_batch(i)) for i in range(3)]
    return on_host([losses, trainer.state(), ndl.dropout(ndl.ones(64))])


@pytest.mark.parametrize("options", [None, {"rewrites": False}])
@pytest.mark.parametrize("name", ["mlp", *MODELS])
def test_training_is_the_same_with_dropout_and_running_statistics(name, options):
    make_model, make_batch = MODELS.get(name, (mlp, batch))
    checkpointed = trained(options, lambda: Checkpointed(make_model()), make_batch)
    assert_identical(checkpointed, trained(None, make_model, make_batch))


def test_checkpoints_nest():
    assert_identical(trained(None, nested, batch), trained(None, mlp, batch))


@pytest.mark.default_allocator
def test_only_the_arguments_are_kept_and_the_peak_falls(no_gc):
    def block(x):
        for _ in range(8):
            x = x.tanh()
        return x

    def measure(call):
        x = y = tensor(256, 256, requires_grad=True)
        before = ndl.memory.stats().live_bytes
        ndl.memory.reset_peak()
        for _ in range(4):
            y = call(y)
        kept = ndl.memory.stats().live_bytes - before
        y.sum().backward()
        x.grad = y = None
        assert ndl.memory.stats().live_bytes == before
        return kept, ndl.memory.stats().peak_live_bytes - before

    kept, peak = measure(functools.partial(ndl.checkpoint, block))
    plain_kept, plain_peak = measure(block)
    assert (kept, plain_kept) == (4 * 2**18, 32 * 2**18) and peak < plain_peak / 2


def test_nested_values_numpy_draws_and_second_derivatives():
    def fn(pair, *, scale):
        a, b = pair
        noise = ndl.init.randn(3)
        return {"y": (a * b * noise).sin() * scale, "same": a, "unused": b.exp()}

    outcomes = []
    for call in (fn, functools.partial(ndl.checkpoint, fn)):
        ndl.manual_seed(0)
        a, b = (tensor(3, seed=seed, requires_grad=True) for seed in (1, 2))
        result = call([a, b], scale=2.0)
        assert result["same"] is a
        between = np.random.rand()
        result["y"].sum().backward(create_graph=True)
        first = a.grad
        (first * first).sum().backward()
        outcomes.append([first, a.grad, b.grad, between, np.random.rand()])
    assert_identical(*outcomes)


@pytest.mark.parametrize("change", ["input", "parameter", "constant"])
def test_a_write_before_backward_is_an_error(change):
    layer, x, shift = nn.Linear(3, 3), tensor(2, 3), tensor(3)
    y = ndl.checkpoint(lambda x: (layer(x) + shift).tanh(), x)
    with ndl.no_grad():
        {"input": x, "parameter": layer.bias, "constant": shift}[change].copy_(ndl.ones(3))
    with pytest.raises(RuntimeError, match="has changed since"):
        y.sum().backward()


def test_a_closure_over_a_loop_variable():
    x = h = ndl.Tensor(0.1)
    for k in (2.0, 3.0, 5.0):
        h = ndl.checkpoint(lambda a: (a * k).tanh(), h)  # noqa: B023
    h.backward()
    value, slope = 0.1, 1.0
    for k in (2.0, 3.0, 5.0):
        value = np.tanh(value * k)
        slope *= k * (1 - value**2)
    assert x.grad.item() == pytest.approx(slope, rel=1e-5) == pytest.approx(0.403, abs=1e-3)


def switches_to_eval(run):
    model, x = mlp(), tensor(12, 6, requires_grad=True)
    y = run(model, x)
    model.eval()
    return y, [x, *model.parameters()]


def draws_from_its_own_generator(run):
    rng, x = np.random.default_rng(0), tensor(3, requires_grad=True)
    return run(lambda a: (a * rng.random() + ndl.asarray(rng.random(3, "f"))).sin(), x), [x]


def runs_other_ops_each_time(run):
    ops, x = [ndl.tanh, ndl.exp], tensor(3, requires_grad=True)
    return run(lambda a: ops.pop()(a * 2), x), [x]


def has_a_parameter_rebound(run):
    layer = nn.Linear(3, 3)
    y = run(lambda a: layer(a).tanh(), tensor(2, 3))
    layer.bias.data = layer.bias * 2
    return y, layer.parameters()


def reads_on_the_host(run):
    x = tensor(3, requires_grad=True)
    return run(lambda a: (a * (a * a).sum().item()).sin(), x), [x]


def writes_to_what_it_has_read(run):
    x, state = tensor(3, requires_grad=True), tensor(3, seed=1)

    def fn(a):
        before = (a + state).sin()
        state.copy_(state * 3)
        return (before + state).sin()

    return run(fn, x), [x]


def works_in_place(run):
    def fn(a):
        h = ndl.asarray(np.arange(3, dtype="f"))
        early = (a + h).sin()
        h += 1
        joined = ndl.cat([early, a + h])
        joined[1] = 5
        joined *= 0.5
        return joined.sin()

    x = tensor(3, requires_grad=True)
    return run(fn, x), [x]


def has_a_host_step(run):
    def fn(a):
        noise = ndl.ones(3)
        early = (a + noise).sin()
        ndl.host_step(lambda n: n.copy_(np.random.rand(3)), updates=[noise])
        return (early + noise).sin()

    x = tensor(3, requires_grad=True)
    return run(fn, x), [x]


def calls_a_static_step(run):
    def fn(a):
        scale = ndl.ones(3)
        double(scale)
        return (a + scale).sin()

    double, x = ndl.capture(lambda t: t.copy_(t * 2), static=True), tensor(3, requires_grad=True)
    double(ndl.ones(3))
    return run(fn, x), [x]


@pytest.mark.parametrize(
    "program",
    [
        switches_to_eval,
        draws_from_its_own_generator,
        runs_other_ops_each_time,
        has_a_parameter_rebound,
        reads_on_the_host,
        writes_to_what_it_has_read,
        works_in_place,
        has_a_host_step,
        calls_a_static_step,
    ],
)
def test_gradients_are_those_of_a_plain_call(program):
    outcomes = []
    for run in (lambda fn, x: fn(x), ndl.checkpoint):
        ndl.manual_seed(0)
        y, leaves = program(run)
        (y * y).sum().backward()
        outcomes.append([y, *(leaf.grad for leaf in leaves), np.random.rand()])
    assert_identical(*outcomes)


@pytest.mark.default_allocator
def test_an_outer_checkpoint_drops_the_arguments_of_inner_ones(no_gc):
    def outer(x):
        for _ in range(4):
            x = ndl.checkpoint(lambda a: a.sin().sin(), x)
        return x

    x = tensor(256, 256, requires_grad=True)
    before = ndl.memory.stats().live_bytes
    y = ndl.checkpoint(outer, x)
    assert ndl.memory.stats().live_bytes - before == y.size * 4


def test_a_second_backward_needs_retain_graph():
    x = tensor(3, requires_grad=True)
    loss = ndl.checkpoint(ndl.tanh, x).sum()
    loss.backward(retain_graph=True)
    first = x.grad
    loss.backward()
    assert_identical(x.grad, first + first)
    with pytest.raises(RuntimeError, match="already passed"):
        loss.backward()
