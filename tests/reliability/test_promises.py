"""What was offered keeps working, and what was stored keeps opening."""

import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest
from stored_support import STORED, pickled_steps, small_run

import pyneedle as ndl


def breaks(pinned, now):
    """Each name that is gone, or that a call which used to work would no longer fit."""

    def by_position(listed):
        return [each for each in listed if not each.startswith(("keyword ", "*"))]

    def still_fits(before, after):
        added = set(after) - set(before)
        return (
            set(before) <= set(after)
            and by_position(after)[: len(by_position(before))] == by_position(before)
            and all("=" in each or each.startswith("*") for each in added)
        )

    return [name for name in pinned if name not in now or not still_fits(pinned[name], now[name])]


@pytest.mark.parametrize("after", [[], ["b=1", "a"], ["a", "b=2"], ["a", "b=1", "c"], ["x", "b=1"]])
def test_a_changed_signature_is_noticed(after):
    pinned = {"f": ["a", "b=1"]}
    assert breaks(pinned, {"f": after}) == breaks(pinned, {}) == ["f"]
    assert not breaks(pinned, {"f": ["a", "b=1", "c=2", "keyword d=3"]})


@pytest.fixture(scope="module")
def lister():
    return runpy.run_path(Path(__file__).with_name("public_names.py"))


@pytest.fixture
def pinned(lister):
    rows = (line.split("\t") for line in lister["PINNED"].read_text().splitlines())
    return {name: listed for name, *listed in rows}


def test_the_docs_show_every_pinned_name(lister, pinned):
    assert not [name for name in pinned if not lister["is_shown"](name)]
    assert not any(map(lister["is_shown"], ["pyneedle.nn.Module.fuses_relu", "needle.host_step"]))


def test_public_names_signatures_and_flags_stay(lister, pinned):
    now = lister["current"]()
    assert not breaks(pinned, now)
    assert pinned == now, "run tests/reliability/public_names.py to pin what is new"


def train(run, steps):
    losses = []
    for _, (x,) in zip(range(steps), run["loader"], strict=False):
        loss = (run["model"](x) ** 2).mean()
        loss.backward()
        run["optimizer"].step()
        run["schedule"].step()
        losses.append(loss.item())
    return losses


def test_a_checkpoint_of_format_1_goes_on_as_its_run_did():
    run = small_run()
    extras = ndl.load_checkpoint(STORED / "checkpoint-1.safetensors", **run)
    assert extras == {"epoch": 7, "note": "stored by 0.1.0"}
    np.testing.assert_allclose(train(run, 3), [0.018857, 0.027617, 0.019292], rtol=1e-3)


def test_a_pickle_of_version_0_1_goes_on_as_its_run_did():
    run = pickle.loads((STORED / "run-0.1.pickle").read_bytes())
    adam, model = run["optimizers"][0], run["layers"][0]
    assert run["device"] is run["loader"].device is model[0].weight.device is ndl.device("cpu")
    assert list(map(id, adam.params)) == list(map(id, model.parameters()))
    assert (adam.t, [adam.lr]) == (3, run["schedule"].get_last_lr())
    assert adam.lr == pytest.approx(0.00793893)
    states = [layer.state_dict().values() for layer in run["layers"]]
    squares = [sum((tensor.numpy() ** 2).sum() for tensor in state) for state in states]
    np.testing.assert_allclose(squares, [21.26322, 8.06793, 13.0647], rtol=1e-5)
    losses = [*pickled_steps(run), *pickled_steps(run)]
    expected = [1.299256, 1.326157, 1.216875, 1.288276, 1.285279, 1.205411]
    np.testing.assert_allclose(losses, expected, rtol=1e-4)


@pytest.mark.parametrize("is_used", [False, True])
def test_backward_adds_to_a_pickled_gradient_only_if_no_step_has_used_it(is_used):
    x = ndl.Tensor([1.0])
    x.sum().backward()
    if is_used:
        ndl.optim.SGD([x], lr=0.1).step()
    copied = pickle.loads(pickle.dumps(x))
    copied.sum().backward()
    assert copied.grad.item() == (1 if is_used else 2)


def test_a_trace_of_format_1_opens_whole(tmp_path):
    trace = ndl.memory.load_trace(STORED / "trace-1.json")
    assert (trace.peak_live_bytes, trace.events) == (5376, 31)
    assert (len(trace.allocations()), len(trace.leaks())) == (27, 19)
    assert trace.peak_by("role") == {"activation": 3072, "input": 1792, "parameter": 512}
    (finding,), (exchange,) = trace.findings(), trace.exchanges()
    assert (finding.cause, finding.line, finding.holder) == ("kept_graph", 5, "losses[*]")
    assert (exchange.direction, exchange.file, exchange.held_bytes) == ("exported", "train.py", 256)
    trace.report(tmp_path / "report.html")
    assert "losses" in (tmp_path / "report.html").read_text()


def test_a_star_import_replaces_no_module_of_the_users():
    names = {}
    exec("import random; from pyneedle import *", names)
    assert names["random"].__name__ == "random" and "tensor" not in names
    assert (names["nn"], names["Tensor"]) == (ndl.nn, ndl.Tensor)
