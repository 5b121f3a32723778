"""A plain value that the step's code reads is never replayed stale."""

import collections
import dataclasses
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


def test_an_inherited_constant_may_be_overridden_later():
    def scenario(capture):
        options, layer = Defaults(), LayerWithDefaults()
        step = capture(lambda x: layer(x) + options.scale)
        results = [step(tensor(3))]
        for owner in (options, layer):
            owner.scale = 2.0
            results.append(step(tensor(3)))
        return results

    assert_runs_as_eager(scenario)


def test_a_layer_may_gain_an_attribute_or_change_deep_in_a_list():
    class Stages(nn.Module):
        def __init__(self):
            self.stages = [([nn.ReLU()],)]

        def forward(self, x):
            for (stage,) in self.stages:
                for layer in stage:
                    x = layer(x)
            return x * getattr(self, "scale", 1.0)

    def scenario(capture):
        model = Stages()
        step = capture(lambda x: model(x))
        results = [step(tensor(3))]
        model.stages[0][0][0] = nn.Tanh()
        results.append(step(tensor(3)))
        model.scale = 2.0
        return [*results, step(tensor(3))]

    assert_runs_as_eager(scenario)


def test_a_layers_forward_may_be_its_own_attribute():
    layer = nn.Module()
    layer.forward = ndl.exp
    assert_runs_as_eager(lambda capture: capture(lambda x: layer(x))(tensor(3)))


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
        other = LayerWithDefaults()
        other.kept = other(x)
        return layer(other.kept)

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


@pytest.mark.parametrize("base", [object, nn.Module])
def test_what_a_named_host_step_changes_causes_no_recording(base):
    class Meter(base):
        total = 0.0

        def add(self, x):
            self.total = self.total + x.item()

    meter, calls = Meter(), 0

    def count(_):
        nonlocal calls
        calls += 1

    @ndl.capture
    def step(x):
        ndl.host_step(meter.add, reads=[x])
        ndl.host_step(count, reads=[x])

    for _ in range(3):
        step(ndl.ones(1))
    assert (step.recordings, calls, meter.total) == (1, 3, 3)


@pytest.mark.parametrize("draw", [np.random.rand, random.random])
def test_a_draw_on_the_host_is_warned_of(draw):
    with pytest.warns(RuntimeWarning, match="same numbers") as caught:
        ndl.capture(lambda x: x * draw())(tensor(2))
    assert caught[0].filename == __file__


def test_a_function_may_be_called_and_be_a_host_step_too():
    def scenario(capture):
        scale = 1.0

        def scaled(x):
            return x * scale

        @capture
        def step(x):
            ndl.host_step(scaled, reads=[x])
            return scaled(x)

        first = step(tensor(3))
        scale = 2.0
        return [first, step(tensor(3))]

    assert_runs_as_eager(scenario)


def test_a_key_of_a_layers_dict_may_be_renamed():
    class Signs(nn.Module):
        def forward(self, x):
            return sum(x if key == "plus" else -x for key in self.signs)

    def scenario(capture):
        model = Signs()
        model.signs = {"plus": None}
        step = capture(lambda x: model(x))
        first = step(tensor(3))
        model.signs["minus"] = model.signs.pop("plus")
        return [first, step(tensor(3))]

    assert_runs_as_eager(scenario)
