"""Each kind of leak gets its line, its holder and its cause; healthy programs get no finding."""

import collections
import sys

import numpy as np
import pytest
from memory_support import KIB, MIB, Net, batch, floats, line_of, loss_of, only_finding, train

import pyneedle as ndl
from pyneedle import nn

pytestmark = pytest.mark.usefixtures("no_gc")


def test_losses_appended_without_backward():
    model, losses = Net(), []
    before = ndl.memory.stats().live_bytes
    with ndl.memory.trace() as tr:
        for _ in range(6):
            x, y = batch()
            loss = nn.SoftmaxLoss()(model(x), y)  # the loss
            losses.append(loss)  # appended
    finding = only_finding(tr)
    assert (finding.kind, finding.cause, finding.holder) == ("growth", "kept_graph", "losses[*]")
    assert (finding.file, finding.line) == (__file__, line_of("the loss"))
    assert (finding.kept_at_line, finding.steps) == (line_of("appended"), 6)
    grown = ndl.memory.stats().live_bytes - before
    assert finding.bytes == sum(leak.bytes for leak in tr.leaks()) == grown
    assert "losses.append(loss)" in tr.summary()


@pytest.mark.parametrize("with_modules", [True, False])
def test_a_total_that_keeps_every_graph(with_modules):
    model, w, total = Net(), floats(20, 5, requires_grad=True), 0
    with ndl.memory.trace() as tr:
        for _ in range(6):
            loss = loss_of(model) if with_modules else (batch()[0] @ w).sum()
            total = total + loss  # summed
    finding = only_finding(tr)
    assert (finding.cause, finding.holder) == ("kept_graph", "total")
    assert finding.line == line_of("summed")


def test_a_total_that_is_added_to_in_place():
    model, total = Net(), ndl.zeros()
    with ndl.memory.trace() as tr:
        for _ in range(6):
            total += loss_of(model)  # added in place
    finding = only_finding(tr)
    assert (finding.cause, finding.holder) == ("kept_graph", "total")
    assert finding.line == line_of("added in place")


def test_graph_nodes_that_hold_no_bytes():
    model, total = Net(), floats()
    with ndl.memory.trace() as tr:
        for _ in range(8):
            loss = loss_of(model)
            loss.backward()
            total = total + loss  # summed after backward
    finding = only_finding(tr)
    assert (finding.cause, finding.holder, finding.bytes) == ("kept_graph", "total", 0)
    assert (finding.line, finding.nodes) == (line_of("summed after backward"), 16)


@pytest.mark.parametrize("detaches", [False, True])
def test_a_hand_written_adam(detaches):
    with ndl.memory.trace() as tr:

        class Adam(ndl.optim.Optimizer):
            def __init__(self, params):
                super().__init__(params)
                self.m, self.v = {}, {}

            def step(self):
                for p in self.params:
                    grad = p.grad.detach() if detaches else p.grad
                    self.m[p] = 0.9 * self.m.get(p, 0) + 0.1 * grad  # first moment
                    self.v[p] = 0.999 * self.v.get(p, 0) + 0.001 * grad * grad  # second moment
                    p.data = p.data - 0.01 * self.m[p] / (self.v[p] ** 0.5 + 1e-8)

        model = nn.Sequential(nn.Linear(20, 8), nn.ReLU(), nn.Linear(8, 5))
        optimiser = Adam(model.parameters())
        for _ in range(6):
            (model(batch()[0]) ** 2).mean().backward(create_graph=True)
            optimiser.step()
    found = {(finding.cause, finding.holder, finding.line) for finding in tr.findings()}
    leaking = {
        ("kept_graph", "optimiser.m[*]", line_of("first moment")),
        ("kept_graph", "optimiser.v[*]", line_of("second moment")),
    }
    assert found == (set() if detaches else leaking), tr.summary()
    if detaches:
        roles = collections.Counter(leak.role for leak in tr.leaks() if leak.cause == "container")
        assert roles == {"parameter": 4, "gradient": 4, "optimiser state": 8}


@pytest.mark.parametrize("backward", [True, False])
def test_a_running_mean_that_is_not_detached(backward):
    class Centre(nn.Module):
        def __init__(self):
            super().__init__()
            self.running_mean = ndl.zeros(8)

        def forward(self, x):
            mean = x.mean(0)
            self.running_mean = 0.9 * self.running_mean + 0.1 * mean  # running mean
            return x - mean

    model = nn.Sequential(nn.Linear(20, 8), Centre())
    with ndl.memory.trace() as tr:
        for _ in range(6):
            loss = (model(batch()[0]) ** 2).sum()
            if backward:
                loss.backward()
    finding = only_finding(tr)
    assert (finding.cause, finding.line) == ("kept_graph", line_of("running mean"))
    assert finding.holder == "model.modules[*].running_mean"
    assert (finding.bytes == 0) == backward


@pytest.mark.parametrize("repeats", [1, 5])
@pytest.mark.default_allocator
def test_a_slice_kept_from_a_large_tensor(repeats):
    corners = []
    with ndl.memory.trace() as tr:
        for _ in range(repeats):
            large = floats(512, 512)  # large
            corners.append(large[:2, :2])  # sliced
        del large
    finding = only_finding(tr)
    assert (finding.cause, finding.holder, finding.bytes) == ("view", "corners[*]", repeats * MIB)
    assert (finding.line, finding.kept_at_line) == (line_of("large"), line_of("sliced"))
    assert finding.kind == ("waste" if repeats == 1 else "growth")


@pytest.mark.default_allocator
def test_a_slice_kept_from_a_tensor_that_is_older_than_the_trace():
    large, whole, pinned_before = floats(512, 512), floats(512, 512), floats(512, 512)[0]
    array = floats(512, 512).cached_data
    with ndl.memory.trace() as tr:
        corner = large[:2, :2]
        del large
        _harmless = whole[0], pinned_before[:2], ndl.Tensor(array)[0]
    finding = only_finding(tr)
    assert (finding.kind, finding.cause, finding.holder) == ("waste", "view", "corner")
    assert (finding.bytes, tr.leaks()) == (MIB, [])
    assert "made before the trace" in finding.message
    with pytest.raises(AssertionError, match="`whole` pins"), ndl.memory.assert_no_leaks():
        _harmless, whole = None, whole[: corner.size]


def test_a_slice_of_an_array_that_is_in_use_is_no_finding():
    with ndl.memory.trace() as tr:
        array = floats(512, 512).cached_data
        _row = ndl.Tensor(array)[0]
    assert tr.findings() == [], tr.summary()


@pytest.mark.parametrize("steps_optimiser", [False, True])
def test_kept_losses_and_their_gradients_are_one_finding(steps_optimiser, course_mode):
    model, losses = Net(), []
    optimiser = ndl.optim.SGD(model.parameters(), lr=0.01)
    with ndl.memory.trace() as tr:
        for _ in range(6):
            loss = loss_of(model)
            loss.backward()
            if steps_optimiser:
                optimiser.step()
            losses.append(loss)  # kept with its gradient
    finding = only_finding(tr)
    assert (finding.cause, finding.holder) == ("kept_graph", "losses[*]")
    assert finding.kept_at_line == line_of("kept with its gradient")
    assert finding.bytes >= sum(leak.bytes for leak in tr.leaks() if "losses" in leak.holder)


def test_views_that_waste_nothing_are_no_finding():
    with ndl.memory.trace() as tr:
        whole = floats(512, 512)
        kept = [whole[0], *floats(64, 512), floats(512, 512)[0].clone()]
    assert len(kept) == 66
    assert len(tr.leaks()) == 3
    assert tr.findings() == []


def test_a_reference_cycle():
    class Owner:
        def __init__(self):
            self.tensor = floats(KIB)  # in a cycle
            self.callback = self.__init__

    with ndl.memory.trace() as tr:
        for _ in range(5):
            Owner()
    finding = only_finding(tr)
    assert (finding.cause, finding.line, finding.blocks) == ("cycle", line_of("in a cycle"), 5)
    assert finding.holder == "Owner -> method -> Owner"


def test_a_container_in_another_module(monkeypatch):
    monkeypatch.setattr(sys.modules["json"], "cache", {"outputs": {}}, raising=False)
    model = Net()
    with ndl.memory.trace() as tr, ndl.no_grad():
        for step in range(5):
            sys.modules["json"].cache["outputs"][f"step {step}"] = model(batch()[0])
    finding = only_finding(tr)
    assert (finding.cause, finding.blocks) == ("container", 5)
    assert finding.holder.endswith("cache['outputs'][*]")


def test_a_kept_exception():
    def fails():
        local = floats(KIB)
        raise KeyError(local.shape)

    with ndl.memory.trace() as tr:
        try:
            fails()
        except KeyError as error:
            saved = error
    assert saved.args == ((KIB,),)
    assert tr.leaks()[0].holder == "saved.__traceback__.tb_next.tb_frame.f_locals['local']"


def test_a_weight_goes_by_its_module_or_variable_though_other_ways_to_it_are_shorter():
    with ndl.memory.trace() as tr:
        model = nn.Sequential(nn.Sequential(nn.Linear(3, 5, bias=False)))
        loose = {"deep": [[ndl.ones(5, 7, requires_grad=True)]]}
        optimiser = ndl.optim.Adam([*model.parameters(), *loose["deep"][0], nn.Parameter([1.0])])
        (model(ndl.ones(2, 3)) @ loose["deep"][0][0]).sum().backward()
        state, graph = model.state_dict(), model(ndl.ones(2, 3, requires_grad=True))
    holders = {leak.holder for leak in tr.leaks() if leak.role in ("parameter", "gradient")}
    (only_in_optimiser,) = [holder for holder in holders if holder.startswith("optimiser.")]
    assert "params" in only_in_optimiser
    assert holders - {only_in_optimiser} == {
        f"{weight}{suffix}"
        for weight in ("model.modules[*].modules[*].weight", "loose['deep'][*][*]")
        for suffix in ("", ".grad")
    }
    assert state and graph.requires_grad and optimiser.t == 0


def test_the_variables_behind_an_error_that_led_to_another_are_holders():
    def inner():
        first = ndl.ones(4)
        raise KeyError(first.shape)

    with pytest.raises(ValueError), ndl.memory.trace() as tr:
        try:
            inner()
        except KeyError:
            raise ValueError from None
    assert [leak.holder for leak in tr.leaks()] == ["first"]


def test_a_holder_that_the_collector_cannot_see():
    hidden = np.empty(1, object)
    with ndl.memory.trace() as tr:
        hidden[0] = floats(KIB)
    assert [leak.cause for leak in tr.leaks()] == ["unknown"]


@pytest.mark.parametrize("steps", [1, 3, 12])
@pytest.mark.parametrize("course", [False, True])
def test_a_healthy_loop_gives_no_finding(steps, course):
    ndl.set_course_mode(course)
    with ndl.memory.trace(watch=True) as tr:
        data = [batch() for _ in range(5)]
        model, numbers = Net(), []
        optimiser = ndl.optim.Adam(model.parameters())
        for step in range(steps):
            x, y = data[step % 5]
            logits = model(x)
            loss = nn.SoftmaxLoss()(logits, y)
            loss.backward()
            optimiser.step()
            numbers.append(loss.item())
    assert tr.leaks()
    assert tr.findings() == [], tr.summary()


def test_other_healthy_programs_give_no_finding():
    with ndl.memory.trace() as building:
        model, layers = Net(), [nn.Linear(20, 20) for _ in range(6)]
    with ndl.memory.trace() as one_pass:
        x = batch()[0]
        for layer in layers:
            x = layer(x)
    with ndl.memory.trace() as window:
        recent = collections.deque(maxlen=4)
        for _ in range(20):
            recent.append(loss_of(model))
    for tr in (building, one_pass, window):
        assert tr.leaks()
        assert tr.findings() == [], tr.summary()


@pytest.mark.default_allocator
def test_steps_can_be_marked_by_hand():
    model, kept = Net(), []
    with ndl.memory.trace() as tr:
        train(model, steps=2)
        for _ in range(4):
            kept += [floats(64) for _ in range(3)]
            tr.step()
    finding = only_finding(tr)
    assert (finding.steps, finding.blocks, finding.holder) == (4, 12, "kept[*]")
    assert "grows by 768 B a step" in finding.message


def test_watching_finds_a_leak_that_is_gone_by_the_end():
    def evaluate(model):
        losses = []
        for _ in range(10):
            losses.append(loss_of(model))

    with ndl.memory.trace(watch=True) as tr:
        evaluate(Net())
    assert tr.leaks() == []
    assert only_finding(tr).holder == "losses[*]"


@pytest.mark.default_allocator
def test_assert_no_leaks_names_each_line():
    model = Net()
    with ndl.memory.assert_no_leaks():
        train(model, steps=3)
        model.zero_grad()
    with pytest.raises(AssertionError) as caught, ndl.memory.assert_no_leaks():
        first = floats(KIB)  # first leak
        second = {"key": [first + 1]}  # second leak
    text = str(caught.value)
    assert "8.00 KiB in 2 blocks leaked" in text
    assert f"test_leaks.py:{line_of('first leak')}: first = floats(KIB)" in text
    assert f"test_leaks.py:{line_of('second leak')}" in text
    assert f"held by `second[{next(iter(second))!r}][*]`" in text


def test_assert_no_leaks_sees_nodes_and_lets_other_errors_through():
    x = floats(4, requires_grad=True)
    with pytest.raises(AssertionError, match="10 graph nodes"), ndl.memory.assert_no_leaks():
        for _ in range(10):
            x = x[::-1]
    with pytest.raises(KeyError), ndl.memory.assert_no_leaks():
        x = floats(4)
        raise KeyError
