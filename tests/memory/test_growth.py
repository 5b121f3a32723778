"""What counts as growth: loops that no step marks, loops that have returned, bounded holders."""

import collections
import copy
import functools
import gc
import queue

import numpy as np
import pytest
from memory_support import Net, batch, floats, line_of, loss_of, only_finding, train

import pyneedle as ndl
from pyneedle import nn
from pyneedle.memory.leaks import heap

in_both_modes = pytest.mark.parametrize("course", [False, True])

STEPS = {
    "nothing": lambda: None,
    "backward": lambda: floats(3, requires_grad=True).sum().backward(),
    "module": lambda: nn.ReLU()(floats(3)),
    "training": lambda: train(Net(), steps=5),
}


@pytest.fixture(autouse=True, scope="module")
def _quick_looks():
    """Each look scans the heap, which is slow with all of PyTorch in it."""
    gc.collect()
    gc.freeze()
    gc.disable()
    yield
    gc.enable()
    gc.unfreeze()


def weights(*shape):
    return floats(*shape, requires_grad=True)


def raw_loss(w):
    return ((floats(16, 20) @ w) ** 2).sum()  # raw loss


@pytest.mark.parametrize("after", ["nothing", "backward", "module"])
@pytest.mark.parametrize("before", STEPS)
def test_steps_elsewhere_do_not_hide_a_loop_that_keeps_graphs(before, after):
    w, losses = weights(20, 5), []
    with ndl.memory.trace() as tr:
        STEPS[before]()
        for _ in range(6):
            losses.append(raw_loss(w))
        STEPS[after]()
    finding = only_finding(tr)
    assert (finding.kind, finding.cause, finding.holder) == ("growth", "kept_graph", "losses[*]")
    assert (finding.line, finding.steps) == (line_of("raw loss"), 6)


@pytest.mark.parametrize("before", STEPS)
def test_earlier_steps_do_not_hide_a_container_or_a_chain_of_nodes(before):
    w = total = weights(4)
    kept = []
    with ndl.memory.trace() as tr:
        STEPS[before]()
        for _ in range(6):
            kept.append(w.detach() * 2)
            total = total + w
    found = {(finding.cause, finding.holder, finding.steps) for finding in tr.findings()}
    assert found == {("container", "kept[*]", 6), ("kept_graph", "total", 6)}


def keeps_graphs(w):
    kept = []
    for _ in range(10):
        kept.append(raw_loss(w))


def keeps_nodes(w):
    kept = w
    for _ in range(10):
        kept = kept + w


def keeps_results(w):
    kept = []
    for _ in range(10):
        kept.append(w.detach() * 2)


def keeps_constants(w):
    kept = []
    for _ in range(10):
        kept.append(ndl.zeros_like(w))


def keeps_uploads(w):
    kept = []
    for _ in range(10):
        kept.append(ndl.Tensor(np.ones(w.shape, np.float32)))


@pytest.mark.parametrize("before", ["nothing", "training"])
@pytest.mark.parametrize(
    ("main", "cause", "holder"),
    [
        (keeps_graphs, "kept_graph", "kept[*]"),
        (keeps_nodes, "kept_graph", "kept"),
        (keeps_results, "container", "kept[*]"),
        (keeps_constants, "container", "kept[*]"),
        (keeps_uploads, "container", "kept[*]"),
    ],
)
def test_watching_needs_no_steps(main, cause, holder, before):
    w = weights(20, 5)
    with ndl.memory.trace(watch=True) as tr:
        STEPS[before]()
        main(w)
        for _ in range(40):  # a later, healthy loop must not wipe the finding
            raw_loss(w)
    finding = only_finding(tr)
    assert (finding.kind, finding.cause, finding.holder) == ("growth", cause, holder)


def test_a_watched_graph_outlasts_later_training():
    with ndl.memory.trace(watch=True) as tr:
        keeps_graphs(weights(20, 5))
        train(Net(), steps=5)
    assert only_finding(tr).holder == "kept[*]"


def unrolled_by_hand(steps):
    w = weights(8, 8)
    for _ in range(steps):
        state, total = floats(4, 8), 0
        for _ in range(9):
            state = ndl.tanh(state @ w)
            total = total + state.sum()
        total.backward()
        w.data = w.data - 0.1 * w.grad.data
    return total


def unrolled_module(steps):
    cell = nn.Linear(8, 8)
    for _ in range(steps):
        state = floats(4, 8)
        for _ in range(9):
            state = cell(state)
        state.sum().backward()


def updated_by_hand(steps):
    layers = [weights(8, 8) for _ in range(5)]
    for _ in range(steps):
        x = floats(4, 8)
        for w in layers:
            x = ndl.tanh(x @ w)
        x.sum().backward()
        for w in layers:
            w.data = w.data - 0.1 * w.grad.data
    return layers, x


def prepared_and_copied(steps):
    data = []
    for _ in range(9):
        data.append(batch()[0] / 255)
    model = Net()
    train(model, steps)
    return data, model, copy.deepcopy(model.state_dict())


def only_built(steps):
    model = nn.Sequential()
    for _ in range(8 + steps):
        model = nn.Sequential(model, nn.BatchNorm1d(4))
    return model


def stacked(steps):
    x = floats(4)
    return [ndl.stack([x * i for i in range(9)], 0).sum().item() for _ in range(steps)]


def trimmed(steps):
    x, recent = floats(4), []
    for _ in range(40 * steps):
        recent = [*recent[-5:], x * 2]


@in_both_modes
@pytest.mark.parametrize("steps", [1, 3])
@pytest.mark.parametrize(
    "program",
    [unrolled_by_hand, updated_by_hand, prepared_and_copied, only_built, stacked, trimmed],
)
def test_the_inner_loops_of_a_healthy_program_are_no_growth(program, steps, course):
    ndl.set_course_mode(course)
    with ndl.memory.trace(watch=True) as tr:
        _kept = program(steps)
    assert tr.findings() == [], tr.summary()


@in_both_modes
def test_a_watched_graph_that_backward_then_uses_is_no_growth(course):
    ndl.set_course_mode(course)
    with ndl.memory.trace(watch=True) as tr:
        unrolled_module(steps=1)
    assert tr.findings() == [], tr.summary()


def test_a_look_does_not_name_a_half_built_model():
    class Deep(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = []
            for _ in range(6):
                self.layers.append(nn.Linear(2, 2))

    with ndl.memory.trace(watch=True) as tr:
        model = Deep()
    assert {leak.module for leak in tr.leaks()} == {f"layers.{i}" for i in range(len(model.layers))}


def test_looks_are_few(monkeypatch):
    scans, scan = [], heap.instances
    monkeypatch.setattr(heap, "instances", lambda *kinds: scans.append(0) or scan(*kinds))
    x = floats(4)
    with ndl.memory.trace(watch=True):
        scans.clear()
        for _ in range(64):
            ((x + 1) * 2 - 3).sum()
        assert len(scans) == 5  # at 4, 8, 16, 32 and 64, whatever the number of ops in the loop
        scans.clear()
        for number in range(60):
            exec(compile("for _ in range(4): x + 1", f"<loop {number}>", "exec"), {"x": x})
        assert 0 < len(scans) < 16


def test_set_up_is_named_as_a_possible_cause():
    with ndl.memory.trace() as unmarked:
        data = [floats(64) for _ in range(5)]
    message = only_finding(unmarked).message
    assert "after 5 repetitions" in message
    assert "If this is set-up" in message
    with ndl.memory.trace() as marked:
        data = [floats(64) for _ in range(5)]
        marked.step()
    assert marked.findings() == []
    with ndl.memory.trace() as stepped:
        for _ in range(5):
            data.append(nn.ReLU()(data[0]))
            stepped.step()
    assert "set-up" not in only_finding(stepped).message


@pytest.mark.parametrize("with_modules", [True, False])
@pytest.mark.parametrize("bound", [4, 9, 100])
def test_a_bounded_deque_is_no_growth(bound, with_modules):
    model, w, recent = Net(), weights(20, 5), collections.deque(maxlen=bound)
    with ndl.memory.trace(watch=True) as tr:
        for _ in range(10):
            loss = loss_of(model) if with_modules else raw_loss(w)
            recent.append((loss, [floats(4) for _ in range(3)]))
    assert "recent[*][*]" in {leak.holder for leak in tr.leaks()}
    assert tr.findings() == [], tr.summary()


@pytest.mark.parametrize("bound", [None, 50])
def test_queues_and_caches_grow_only_without_a_bound(bound):
    waiting, recent = queue.Queue(bound or 0), collections.deque(maxlen=bound)
    mask = functools.lru_cache(bound)(floats)
    with ndl.memory.trace() as tr:
        for size in range(1, 7):
            waiting.put(floats(size))
            recent.append(floats(size))
            mask(size)
    assert len(tr.leaks()) == 18
    assert len(tr.findings()) == (0 if bound else 3), tr.summary()


def test_a_bounded_deque_hides_no_growth():
    w = total = weights(4)
    totals, window = collections.deque(maxlen=100), collections.deque(maxlen=100)
    chained, nested = collections.deque([w], maxlen=3), collections.deque([[]], maxlen=100)
    deep, many = {"down": [[]]}, []
    meters = [collections.deque(maxlen=100) for _ in range(4)]
    with ndl.memory.trace() as tr:
        for _ in range(10):
            total = total + w
            totals.append(total)
            window.append(floats(4))
            deep["down"][0].append(window[-1])
            chained.append(chained[-1] + w)
            nested[0].append(floats(4))
            many.append(collections.deque([floats(4)], maxlen=100))
            for meter in meters:
                meter.append(floats(4))
    holders = {finding.holder for finding in tr.findings()}
    assert holders == {"total", "deep['down'][*][*]", "chained[*]", "nested[*][*]", "many[*][*]"}


def test_a_view_in_a_bounded_deque_is_still_waste():
    corners = collections.deque(maxlen=8)
    with ndl.memory.trace() as tr:
        for _ in range(4):
            corners.append(floats(128, 128)[0])
    assert (only_finding(tr).kind, only_finding(tr).cause) == ("waste", "view")
