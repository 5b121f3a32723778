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


@pytest.mark.parametrize("change", ["input", "parameter", "rebinding"])
def test_a_change_before_backward_is_an_error(change):
    layer, x = nn.Linear(3, 3), tensor(2, 3)
    y = ndl.checkpoint(lambda x: layer(x).tanh(), x)
    with ndl.no_grad():
        if change == "rebinding":
            layer.bias.data = layer.bias * 2
        else:
            (x if change == "input" else layer.bias).copy_(ndl.ones(3))
    with pytest.raises(RuntimeError, match="has changed since"):
        y.sum().backward()


def test_a_function_that_does_something_else_the_second_time_is_an_error():
    ops = [ndl.tanh, ndl.exp]
    y = ndl.checkpoint(lambda x: ops.pop()(x), tensor(3, requires_grad=True))
    with pytest.raises(RuntimeError, match="the same both times"):
        y.sum().backward()


def test_a_second_backward_needs_retain_graph():
    x = tensor(3, requires_grad=True)
    loss = ndl.checkpoint(ndl.tanh, x).sum()
    loss.backward(retain_graph=True)
    first = x.grad
    loss.backward()
    assert_identical(x.grad, first + first)
    with pytest.raises(RuntimeError, match="already passed"):
        loss.backward()
