"""A frozen parameter has no optimiser state until it needs some."""

import copy
import functools

import pytest
import torch
from support import assert_close, exact, randn

import pyneedle as ndl
from pyneedle import optim

SIZE = 4096
KINDS = {
    "Adam": {"lr": 0.1},
    "AdamW": {"lr": 0.1, "weight_decay": 0.2},
    "SGD": {"lr": 0.1, "momentum": 0.9, "dampening": 0.3},
}
MAKERS = [functools.partial(getattr(optim, kind), **options) for kind, options in KINDS.items()]
MAKERS.append(functools.partial(optim.Adam, state_dtype="int8"))


def pair():
    return exact(randn(SIZE)), exact(randn(SIZE, seed=1), requires_grad=False)


def train(optimizer):
    first, second = optimizer.params if hasattr(optimizer, "params") else optimizer.pair
    ((first * second - 1) ** 2).sum().backward()
    optimizer.step()
    optimizer.zero_grad()


@pytest.mark.parametrize("make", MAKERS)
@pytest.mark.default_allocator
def test_it_takes_no_memory(no_gc, make):
    def taken(parameters):
        before = ndl.memory.stats().live_bytes
        optimizer = make(parameters)
        optimizer.load_state_dict(optimizer.state_dict())
        return ndl.memory.stats().live_bytes - before

    trained, frozen = pair()
    assert taken([trained, frozen]) == taken([trained]) > SIZE


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("way", ["eager", "captured", "static"])
def test_thawing_it_later_matches_torch(kind, way):
    ours = pair()
    theirs = [
        torch.tensor(each.numpy()).double().requires_grad_(each.requires_grad) for each in ours
    ]
    optimizer, reference = (
        getattr(package, kind)(each, **KINDS[kind])
        for package, each in ((optim, ours), (torch.optim, theirs))
    )
    reference.pair = theirs
    step = functools.partial(train, optimizer)
    step = step if way == "eager" else ndl.capture(step, static=way == "static")
    for is_thawed in (False, False, True, True, False, True):
        for parameter in (ours[1], theirs[1]):
            parameter.requires_grad_(is_thawed)
        step()
        train(reference)
    for mine, expected in zip(ours, theirs, strict=True):
        assert_close(mine, expected, 1e-4)


@pytest.mark.default_allocator
def test_the_new_state_is_no_part_of_a_steps_memory():
    optimizer = optim.Adam(pair())
    optimizer.params[1].requires_grad_()
    first, second = (ndl.capture(functools.partial(train, optimizer)) for _ in range(2))
    first(), second()
    assert first.plan.step_bytes == second.plan.step_bytes


@pytest.mark.parametrize("make", MAKERS)
@pytest.mark.parametrize("was_thawed", [False, True])
@pytest.mark.parametrize("is_thawed", [False, True])
def test_a_checkpoint_resumes_whatever_is_frozen_at_loading(tmp_path, make, was_thawed, is_thawed):
    saved, loaded = make(pair()), make(pair())
    for optimizer, thawed in ((saved, was_thawed), (loaded, is_thawed)):
        optimizer.params[1].requires_grad_(thawed)
        train(optimizer)
    train(saved)
    ndl.save_checkpoint(tmp_path / "run", optimizer=saved)
    ndl.load_checkpoint(tmp_path / "run", optimizer=loaded)
    for mine, source in zip(loaded.params, saved.params, strict=True):
        with ndl.no_grad():
            mine.copy_(source)
    copied = copy.deepcopy(saved)
    for optimizer in (saved, loaded, copied):
        optimizer.params[1].requires_grad_()
        train(optimizer)
        for mine, expected in zip(optimizer.params, saved.params, strict=True):
            assert_close(mine, expected.numpy(), 0)


@pytest.mark.parametrize("fault", [{"stateless": [2]}, {"stateless": 1}, {"stateless": []}])
def test_a_state_that_misfits_changes_nothing(fault):
    optimizer = optim.Adam(pair())
    before = optimizer.state_dict()
    with pytest.raises(ValueError, match=r"stateless must list|m\.1 is missing"):
        optimizer.load_state_dict({**before, **fault})
    assert optimizer.state_dict().keys() == before.keys() and before["stateless"] == [1]
