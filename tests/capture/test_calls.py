"""Arguments, results and gradients: where a careless replay would differ from a call."""

import collections
import dataclasses
import functools
import threading

import numpy as np
import pytest
from capture_support import assert_identical, assert_runs_as_eager, both_ways, classes, tensor
from support import LAYOUTS, randn, tensor_in_layout

import pyneedle as ndl
from pyneedle import nn
from pyneedle._core import testing


def capturing(static):
    return functools.partial(ndl.capture, static=static)


@both_ways
def test_results_are_not_overwritten_by_later_calls(static):
    step = capturing(static)(lambda x: (x * 2 + 1)[1:])
    results = [step(ndl.ones(3) * i) for i in range(4)]
    assert [result.tolist() for result in results] == [[2 * i + 1] * 2 for i in range(4)]


Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True)
class Sample:
    x: ndl.Tensor
    scale: float


@both_ways
def test_nested_arguments_and_results_keep_their_form(static):
    @capturing(static)
    def step(pair, *, named):
        """Its documentation."""
        total = pair.left + pair.right[0] * named["sample"].scale + named["sample"].x
        return {"a": [total, total], "b": Pair(None, "text"), "c": Sample(-total, 2.0)}

    for i in range(2):
        one = ndl.ones(2) * i
        named = collections.OrderedDict(sample=Sample(one * 100, 10.0))
        result = step(Pair(one, [one + 0]), named=named)
        assert result["a"][0] is result["a"][1] and result["a"][0].tolist() == [111 * i] * 2
        assert result["b"] == Pair(None, "text") and type(result["b"]) is Pair
        assert result["c"].x.tolist() == [-111 * i] * 2 and result["c"].scale == 2
        result["a"].clear()
    assert (step.recordings, step.__name__, step.__doc__) == (1, "step", "Its documentation.")


@both_ways
def test_each_layout_and_dtype_has_its_plan_and_no_number_has(static):
    step = ndl.capture(lambda x, factor: x * factor, max_plans=20, static=static)
    values = randn(3, 4)
    for _ in range(2):
        for layout in LAYOUTS:
            assert_identical(step(tensor_in_layout(values, layout, False), 2), values * 2)
        for factor in (1, 1.0, True, 0.0, -0.0, np.float32(3), float("nan")):
            whole = classes(5) + 1
            result, expected = step(whole, factor), whole * factor
            assert result.dtype == expected.dtype
            assert result.numpy().tobytes() == expected.numpy().tobytes()
    strides = {tensor_in_layout(values, layout, False).strides for layout in LAYOUTS}
    assert step.recordings == len(strides) + 2  # and products of integers, and of floats


@both_ways
def test_the_plans_are_bounded_and_thrashing_is_reported(static):
    step = ndl.capture(lambda x: (x + 1).sum(), max_plans=2, static=static)
    assert step.plan is None
    assert [step(ndl.zeros(n)).item() for n in (4, 5, 4, 6, 4, 5)] == [4, 5, 4, 6, 4, 5]
    assert (step.recordings, len(step.plans)) == (4, 2)
    with pytest.warns(RuntimeWarning, match="recorded 5 times") as caught:
        step(ndl.zeros(3))
    assert caught[0].filename == __file__
    step.reset()
    assert step.plans == [] and step(ndl.zeros(3)).item() == 3


@both_ways
def test_slices_of_one_data_set_share_a_plan(static):
    values, weight = randn(40, 3), randn(3, 3)
    data, on_device = ndl.Tensor(values, requires_grad=False), ndl.Tensor(weight)
    step = capturing(static)(lambda x, y: x @ on_device - y)
    for i, j in ((0, 1), (7, 30), (33, 2), (5, 6)):
        x, y = data[i : i + 4], data[j : j + 4]
        np.testing.assert_allclose(step(x, y).numpy(), (x @ on_device - y).numpy(), atol=1e-6)
    assert step.recordings == 1


@both_ways
def test_an_argument_that_the_step_also_closes_over(static):
    def scenario(capture):
        first = tensor(3)
        step = capture(lambda x: x - first)
        return step(first), step(tensor(3, seed=1)), step(first)

    assert_runs_as_eager(scenario, static=static)


@both_ways
def test_one_tensor_as_two_arguments_and_then_two_tensors(static):
    def scenario(capture):
        @capture
        def step(a, b):
            (a * b * b).sum().backward()

        x, y = tensor(3, requires_grad=True), tensor(3, seed=1, requires_grad=True)
        step(x, x)
        together = x.grad
        step(x, y)
        return together, x.grad, y.grad

    assert_runs_as_eager(scenario, static=static)


@both_ways
def test_writes_to_arguments_that_may_overlap(static):
    def scenario(capture):
        state = tensor(4, seed=3)

        @capture
        def step(target, source):
            before = source * 2
            target += source
            return before + state + source

        x, y = tensor(5), tensor(4, seed=1)
        calls = [(x[1:], y), (x[1:], x[:-1]), (x[:-1], y), (state, y), (y, y), (y, y.detach())]
        return [step(*call) for call in calls * 2], x, y, state

    assert_runs_as_eager(scenario, static=static)


@both_ways
def test_arguments_and_state_are_returned_as_themselves(static):
    weight = tensor(2, 2)
    step = capturing(static)(lambda x: (x, weight, x.T))
    for seed in range(2):
        x = tensor(2, 3, seed=seed)
        same, state, view = step(x)
        x += 1
        assert same is x and state is weight
        assert_identical(view, x.numpy().T)


def test_a_variable_that_is_rebound_between_calls():
    def scenario(capture):
        shift, table = tensor(3), {"scale": tensor(3, seed=1)}
        step = capture(lambda x: x * table["scale"] + shift)
        results = [step(tensor(3, seed=2))]
        shift = tensor(3, seed=3)
        results.append(step(tensor(3, seed=2)))
        table["scale"] = tensor(3, seed=4)
        return [*results, step(tensor(3, seed=2))]

    assert_runs_as_eager(scenario)


def test_a_method_serves_each_object():
    class Scaler:
        def __init__(self, factor):
            self.factor = ndl.ones() * factor

        @ndl.capture
        def apply(self, x):
            return x * self.factor

    double, triple, x = Scaler(2), Scaler(3), ndl.ones()
    assert [scaler.apply(x).item() for scaler in (double, triple, double)] == [2, 3, 2]
    double.factor = x * 5
    assert double.apply(x).item() == 5


@both_ways
def test_gradients_accumulate_across_calls_and_reach_a_second_step(static):
    def scenario(capture):
        model = nn.Linear(3, 2)
        optimizer = ndl.optim.SGD(model.parameters(), lr=0.1)
        gather = capture(lambda x: (model(x) ** 2).sum().backward(accumulate=True))

        @capture
        def update():
            model.weight.grad *= 0.5
            optimizer.step()
            optimizer.reset_grad()

        kept = []
        for i in range(9):
            gather(tensor(4, 3, seed=i))
            kept.append(model.bias.grad)
            if i % 3 == 2:
                update()
                assert model.weight.grad is None
        assert getattr(gather, "recordings", 2) == 2 and getattr(update, "recordings", 1) == 1
        return kept, model.parameters()

    assert_runs_as_eager(scenario, static=static)


@both_ways
def test_a_gradient_set_from_an_argument(static):
    weight = tensor(3, requires_grad=True)
    step = capturing(static)(lambda grad: setattr(weight, "grad", grad))
    for seed in range(2):
        step(grad := tensor(3, seed=seed))
        assert weight.grad is grad


@pytest.mark.parametrize("kind", [ndl.Tensor, nn.Parameter])
@both_ways
def test_an_argument_that_the_optimiser_also_holds(kind, static):
    def scenario(capture):
        weight, other = kind(randn(3)), kind(randn(3, seed=1))
        optimizer = ndl.optim.SGD([weight], lr=0.1)

        @capture
        def step(w):
            (w * w).sum().backward()
            optimizer.step()
            optimizer.reset_grad()

        for w in (weight, other, weight, weight):
            step(w)
        return weight, other, other.grad

    assert_runs_as_eager(scenario, static=static)


@both_ways
def test_gradients_go_on_through_the_ops_that_made_the_arguments(static):
    def scenario(capture):
        data = tensor(6, 3, requires_grad=True)
        one = capture(lambda x: (x * x).sum().backward())
        two = capture(lambda x, y: (x * y).sum().backward(accumulate=True))
        grads = []
        for i in range(3):
            one(data[i : i + 2])
            grads.append(data.grad)
            two(data[i : i + 2], data[4:] * 2)
            grads.append(data.grad)
        return grads

    assert_runs_as_eager(scenario, static=static)


@both_ways
def test_no_grad_is_followed_and_a_loss_that_has_had_its_backward_is_detached(static):
    weight = tensor(3, requires_grad=True)

    @capturing(static)
    def step(x):
        loss = (x * weight).sum()
        if loss.requires_grad:
            loss.backward()
        return loss, loss.requires_grad

    loss, was_tracked = step(tensor(3))
    assert was_tracked and not loss.requires_grad
    with ndl.no_grad():
        assert not step(tensor(3))[1]


@both_ways
def test_arguments_that_need_gradients_get_them(static):
    def scenario(capture):
        weight, kept = tensor(3, requires_grad=True), tensor(3, seed=1, requires_grad=True)
        step = capture(lambda x: (x * x * weight).sum().backward())
        given = [kept, tensor(3, seed=2, requires_grad=True), kept, kept, tensor(3, seed=3)]
        return [step(x) or x.grad for x in given], weight.grad

    assert_runs_as_eager(scenario, static=static)


@both_ways
def test_an_argument_computed_from_the_steps_own_parameters(static):
    def scenario(capture):
        layer = nn.Linear(3, 3)
        step = capture(lambda x: (layer(x) ** 2).sum().backward())
        return [step(layer(tensor(2, 3, seed=i))) or layer.weight.grad for i in range(2)]

    assert_runs_as_eager(scenario, rewrites=False, static=static)


@both_ways
def test_a_replay_counts_as_a_write_for_the_tape(static):
    weight = tensor(3, requires_grad=True)
    step = capturing(static)(ndl.no_grad()(lambda: weight.copy_(weight * 2)))
    step()
    loss = (weight * weight).sum()
    step()
    with pytest.raises(RuntimeError, match="changed in place"):
        loss.backward()


@both_ways
def test_a_captured_step_inside_another_becomes_part_of_it(static):
    inner = capturing(static)(lambda x: x * 2)
    outer = capturing(static)(lambda x: inner(x) + inner(x + 1))
    assert [outer(ndl.ones() * i).item() for i in range(3)] == [2, 6, 10]
    assert inner.recordings == 0


@both_ways
def test_empty_tensors_and_empty_steps(static):
    step = capturing(static)(lambda x: ((x * 2).sum(), x + 1))
    for _ in range(2):
        total, same = step(ndl.zeros(0, 3))
        assert total.item() == 0 and same.shape == (0, 3)
    assert capturing(static)(lambda: 5)() == 5 and step.recordings == 1


@both_ways
def test_host_steps_run_at_every_call_in_order(static):
    def scenario(capture):
        seen, total = [], ndl.zeros(2)

        def on_host(x, hidden, result, state):
            seen.append([x.numpy(), hidden.numpy(), state.numpy()])
            result.copy_(result.numpy() * 10 + x.numpy()[0])
            state += 100

        @capture
        def step(x):
            nonlocal total
            earlier, hidden, result = total * 2, x + 1, x[1] + 2
            total += x[0]
            ndl.host_step(on_host, reads=[x.broadcast_to((2, 2)), hidden], updates=[result, total])
            return result, earlier + hidden[0] + result

        return [step(tensor(2, 2, seed=i)) for i in range(3)], seen, total

    assert_runs_as_eager(scenario, static=static)


@both_ways
def test_a_host_step_may_raise_and_cannot_call_its_own_step(static):
    actions = [lambda x: 1 / 0, lambda x: step(x), lambda x: None]
    step = capturing(static)(lambda x: ndl.host_step(lambda x: actions.pop(0)(x), x) or x + 1)
    with pytest.raises(ZeroDivisionError):
        step(ndl.ones())
    with pytest.raises(ValueError, match="its own host steps"):
        step(ndl.ones())
    assert step(ndl.ones()).item() == 2


@both_ways
def test_threads_can_share_a_step(static):
    weight = tensor(8, 8)

    def work(x):
        for _ in range(10):
            x = (x @ weight).tanh()
        return x

    step, inputs = capturing(static)(work), [tensor(8, 8, seed=i) for i in range(4)]
    results = [[] for _ in inputs]
    threads = [
        threading.Thread(target=lambda x=x, out=out: out.extend(step(x) for _ in range(10)))
        for x, out in zip(inputs, results, strict=True)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_identical(results, [[work(x)] * 10 for x in inputs])


@both_ways
def test_another_thread_runs_eagerly_while_one_records(static):
    seen = []

    def eager():
        x = ndl.Tensor([1.0])
        x.data = x + 1
        seen.append(x.item())

    @capturing(static)
    def step(x):
        thread = threading.Thread(target=eager)
        thread.start()
        thread.join()
        return x + 1

    assert step(ndl.ones()).item() == 2 and seen == [2]


@both_ways
def test_a_replay_lets_other_threads_run(static):
    # The host step waits behind a gate, which only another thread's Python code opens.
    gate_was_closed = []
    step = capturing(static)(lambda x: ndl.host_step(lambda x: None, x))
    step(x := ndl.ones())
    testing.close_gate(x.device, 20)

    def open_gate():
        gate_was_closed.append(testing.gate_is_closed())
        testing.open_gate()

    opener = threading.Timer(0.05, open_gate)
    opener.start()
    step(x)
    opener.join()
    assert gate_was_closed == [True]
