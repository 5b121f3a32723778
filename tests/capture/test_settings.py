"""A plain value that the step's code reads is never replayed stale."""

import random
import types

import numpy as np
import pytest
from capture_support import assert_runs_as_eager, tensor

import pyneedle as ndl
from pyneedle import nn

SCALE = 1.0


class Options:
    def __init__(self):
        self.scale = 1.0

    def apply(self, x):
        return x * self.scale

    __call__ = apply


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

    def helper(x, depth=1):
        return helper(x, depth - 1) if depth else x * scale

    def set_cell(value):
        nonlocal scale
        scale = value

    def set_option(value):
        options.scale = value

    def replace_options(value):
        space.inner = types.SimpleNamespace(scale=value)

    return {
        "global": (lambda x: x * SCALE, (), lambda value: globals().update(SCALE=value)),
        "closure": (lambda x: x * scale, (), set_cell),
        "comprehension": (lambda x: [row * scale for row in x], (), set_cell),
        "attribute": (lambda x: x * options.scale, (), set_option),
        "replaced owner": (lambda x: x * space.inner.scale, (), replace_options),
        "key": (lambda x: x * table["loss"]["scale"], (), lambda v: table["loss"].update(scale=v)),
        "argument": (lambda x, given: x * given.scale, (options,), set_option),
        "index": (lambda x: x * weights[1], (), lambda value: weights.__setitem__(1, value)),
        "helper": (lambda x: helper(x), (), set_cell),
        "layer": (lambda x: layer(x), (), set_option),
        "method": (options.apply, (), set_option),
        "callable": (options, (), set_option),
    }


@pytest.mark.parametrize("name", forms())
def test_a_changed_number_takes_effect(name):
    def scenario(capture):
        fn, others, change = forms()[name]
        step, results = capture(fn), []
        for value in (2.0, 3.0, float("3"), 2.0, 0.0, -0.0):
            change(value)
            results.append(step(tensor(2, 3), *others))
        assert getattr(step, "recordings", 4) == 4
        return results

    assert_runs_as_eager(scenario)


def test_a_replaced_tensor_module_or_function_takes_effect():
    def scenario(capture):
        parts = types.SimpleNamespace(layer=nn.Tanh(), more={"w": tensor(3), "then": ndl.exp})
        step = capture(lambda x: parts.more["then"](parts.layer(x) * parts.more["w"]))
        results = [step(tensor(3))]
        for table, name, value in [
            (vars(parts), "layer", nn.ReLU()),
            (parts.more, "w", tensor(3, seed=1)),
            (parts.more, "then", lambda x: -x),
        ]:
            table[name] = value
            results.append(step(tensor(3)))
        return results

    assert_runs_as_eager(scenario)


def test_a_layer_that_the_step_makes_is_not_kept():
    def fn(x):
        layer = Layer(types.SimpleNamespace(scale=x + 1))
        return layer(x)

    assert_runs_as_eager(lambda capture: capture(fn)(tensor(3)))


def test_counters_and_what_host_steps_read_cause_no_recording():
    calls, seen, state = 0, [], types.SimpleNamespace(calls=0, unread=0)

    @ndl.capture
    def step(x):
        nonlocal calls
        calls += 1
        state.calls += 1
        ndl.host_step(lambda _: seen.append(state.unread), reads=[x])

    for state.unread in range(3):
        step(tensor(2))
    assert (step.recordings, calls, seen) == (1, 1, [0, 1, 2])


@pytest.mark.parametrize("draw", [np.random.rand, random.random])
def test_a_draw_on_the_host_is_warned_of(draw):
    with pytest.warns(RuntimeWarning, match="same numbers") as caught:
        ndl.capture(lambda x: x * draw())(tensor(2))
    assert caught[0].filename == __file__
