"""Tests that need two devices. test_second_device.py runs them with PoCL and `--device cpu:1`."""

import functools

import numpy as np
import pytest
from support import assert_close, output_of, randn

import pyneedle as ndl
from pyneedle import nn

both_ways = pytest.mark.parametrize(("source", "target"), [("cpu:0", "cpu:1"), ("cpu:1", "cpu:0")])
each_optimizer = pytest.mark.parametrize(
    "method", [ndl.optim.Adam, functools.partial(ndl.optim.SGD, momentum=0.9)], ids=["Adam", "SGD"]
)


def new_run(device, method=ndl.optim.Adam, seed=0):
    ndl.manual_seed(seed)
    layers = nn.Linear(7, 19, bias=False), nn.BatchNorm1d(19), nn.Tanh(), nn.Linear(19, 3)
    model = nn.Sequential(*layers).to(device)
    return model, method(model.parameters(), lr=0.05)


def train(model, optimizer, steps):
    device = model.parameters()[0].device
    for step in steps:
        x, labels = (
            ndl.Tensor(randn(13, 7, seed=step), device),
            ndl.Tensor(np.arange(13) % 3, device),
        )
        ndl.cross_entropy(model(x), labels).backward()
        optimizer.step()


def assert_same_as_one_run(model, method, device):
    expected, optimizer = new_run("cpu:1", method)
    train(expected, optimizer, range(6))
    for name, tensor in model.state_dict().items():
        assert tensor.device.id == device
        assert_close(tensor, expected.state_dict()[name].numpy())


def test_the_option_sets_the_default_here_and_in_subprocesses():
    assert ndl.ones(1).device.id == "cpu:1"
    assert output_of("import pyneedle; print(pyneedle.default_device().id)") == "cpu:1"


@both_ways
@each_optimizer
def test_a_run_moves_with_its_optimizers_state(source, target, method, no_gc):
    before = ndl.memory.stats(source).requested_bytes
    model, optimizer = new_run(source, method)
    train(model, optimizer, range(3))
    model.to(target)
    assert {p.grad.device.id for p in model.parameters()} == {target}
    train(model, optimizer, range(3, 6))
    assert ndl.memory.stats(source).requested_bytes == before
    assert_same_as_one_run(model, method, target)


@both_ways
@each_optimizer
def test_a_checkpoint_resumes_on_the_other_device(source, target, method, tmp_path):
    model, optimizer = new_run(source, method)
    train(model, optimizer, range(3))
    ndl.save_checkpoint(tmp_path / "run", model=model, optimizer=optimizer)
    model, optimizer = new_run(target, method, seed=1)
    ndl.load_checkpoint(tmp_path / "run", model=model, optimizer=optimizer)
    train(model, optimizer, range(3, 6))
    assert_same_as_one_run(model, method, target)
    assert ndl.load(tmp_path / "run", source)["model"].popitem()[1].device.id == source


def test_a_checkpoint_holds_each_devices_generator(tmp_path):
    def masks():
        return [ndl.dropout(ndl.ones(99, device=name)).tolist() for name in ("cpu:0", "cpu:1")]

    ndl.dropout(ndl.ones(99, device="cpu:0"))
    ndl.save_checkpoint(tmp_path / "run")
    expected = masks()
    assert masks() != expected and expected[0] != expected[1]
    ndl.load_checkpoint(tmp_path / "run")
    assert masks() == expected


@both_ways
def test_one_optimizer_clips_and_steps_on_both_devices(source, target):
    a, b = ndl.Tensor([1.0, 2.0], source, "float32"), ndl.Tensor([2.0, 4.0], target, "float32")
    optimizer = ndl.optim.SGD([a, b], lr=1)
    ((a * a).sum().to(target) + (b * b).sum()).backward()
    assert ndl.optim.clip_grad_norm([a, b], 2.5).item() == pytest.approx(10)
    assert (a.grad.device.id, b.grad.device.id) == (source, target)
    optimizer.step()
    assert_close(a, [0.5, 1.0])
    assert_close(b, [1.0, 2.0])


@both_ways
def test_a_move_that_does_not_fit_changes_nothing(source, target):
    model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3000, 3000)).to(source)
    ndl.memory.empty_cache(target)
    allowed = ndl.memory.stats(target).reserved_bytes + 2**23
    with ndl.memory.limit(allowed, target), pytest.raises(ndl.OutOfMemoryError):
        model.to(target)
    assert {p.device.id for p in model.parameters()} == {source}


@both_ways
def test_an_input_left_behind_names_both_devices(source, target):
    model, _ = new_run(target)
    with pytest.raises(ValueError, match=f"{source} and {target}|{target} and {source}"):
        model(ndl.ones(2, 7, device=source))
