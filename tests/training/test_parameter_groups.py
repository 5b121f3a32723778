import copy
import pickle

import numpy as np
import pytest
import torch
from capture_support import (
    Trainer,
    assert_identical,
    assert_runs_as_eager,
    assert_trains_as_eager,
    batch,
    both_ways,
    tensor,
)
from stored_support import STORED
from support import assert_close, exact, randn

import pyneedle as ndl
from pyneedle import optim

SETTINGS = {
    "SGD": ({"momentum": 0.9, "dampening": 0.2}, {"lr": 0.3, "weight_decay": 0.1}),
    "Adam": ({"betas": (0.5, 0.6), "weight_decay": 0.2}, {"lr": 0.3, "eps": 0.1}),
    "AdamW": ({"weight_decay": 0}, {"lr": 0.3, "betas": (0.7, 0.8)}),
}
SCHEDULES = {
    "StepLR": (2, 0.5),
    "MultiStepLR": ([1, 4], 0.5),
    "ExponentialLR": (0.9,),
    "LinearLR": (0.1, 0.8, 4),
    "CosineAnnealingLR": (4, 0.01),
    "LambdaLR": ([lambda step: 1 / (1 + step), lambda step: 0.5**step],),
}


def leaves(package, count=4):
    make = exact if package is optim else torch.tensor
    return [make(randn(3, 2, dtype="float64", seed=i)) for i in range(count)]


def descend(optimizer, params, seed):
    make = exact if isinstance(params[0], ndl.Tensor) else torch.tensor
    for i, parameter in enumerate(params):
        parameter.grad = make(randn(3, 2, dtype="float64", seed=10 * seed + i + 10))
    optimizer.step()


def two_groups(package, name, params):
    first, second = SETTINGS[name]
    groups = [{"params": iter(params[:2]), **first}, {"params": params[2], **second}]
    return getattr(package, name)(groups, lr=0.1)


@pytest.mark.parametrize("name", SETTINGS)
def test_groups_are_read_written_and_added_as_in_torch(name):
    def run(package):
        optimizer = two_groups(package, name, params := leaves(package))
        for step in range(6):
            descend(optimizer, params, step)
            for group in optimizer.param_groups:
                group["lr"] *= 0.9
            if step == 1:
                optimizer.add_param_group({"params": params[3:], "weight_decay": 0.4})
            if step == 3:
                optimizer.param_groups[0].update(SETTINGS[name][1])
        keys = [*SETTINGS[name][0], *SETTINGS[name][1]]
        return params, [[group[key] for key in keys] for group in optimizer.param_groups]

    (ours, our_settings), (theirs, their_settings) = run(optim), run(torch.optim)
    assert our_settings == their_settings
    for pair in zip(ours, theirs, strict=True):
        assert_close(*pair)


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_schedule_moves_each_group_as_torchs_does(name):
    def run(package):
        optimizer, rates = two_groups(package, "SGD", params := leaves(package)), []
        schedule = getattr(package.lr_scheduler, name)(optimizer, *SCHEDULES[name])
        for step in range(7):
            descend(optimizer, params, step)
            if step == 2:
                optimizer.param_groups[1]["lr"] = 0.05
            schedule.step()
            rates.append(schedule.get_last_lr())
        return [rates, schedule.base_lrs, *params]

    for pair in zip(run(optim), run(torch.optim), strict=True):
        assert_close(*pair)


def test_a_group_that_is_added_joins_the_schedule():
    optimizer = optim.SGD([ndl.ones(1)], lr=1)
    schedule = optim.ExponentialLR(optimizer, 0.5)
    schedule.step()
    optimizer.add_param_group({"params": ndl.ones(1), "lr": 3})
    schedule.step()
    assert schedule.get_last_lr() == [0.25, 1.5]


def test_an_attribute_stands_for_every_group():
    optimizer = two_groups(optim, "AdamW", leaves(optim))
    assert (optimizer.eps, len(optimizer.params)) == (1e-8, 3)
    with pytest.raises(ValueError, match=r"differ in lr, which is \[0.1, 0.3\]"):
        optimizer.lr *= 0.5
    optimizer.lr, optimizer.beta1 = 0.5, 0.25
    assert [(g["lr"], g["betas"][0]) for g in optimizer.param_groups] == [(0.5, 0.25)] * 2


def decay_matrices_only(params, lr):
    """The first bias is left out."""
    matrices = [p for p in params if max(p.shape) < p.size]
    others = [p for p in params if max(p.shape) == p.size]
    return optim.AdamW([{"params": matrices}, {"params": others[1:], "weight_decay": 0}], lr=lr)


@both_ways
def test_a_captured_step_follows_its_groups(static):
    def scenario(trainer):
        optimizer, losses = trainer.optimizer, []
        optimizer.param_groups[1]["lr"] = 0.1
        schedule = optim.CosineAnnealingLR(optimizer, 9)
        for i in range(7):
            losses.append(trainer.step(*batch(i)))
            trainer.model.zero_grad()
            schedule.step()
            if i == 2:
                optimizer.param_groups[1]["weight_decay"] = 0.5
            if i == 4:
                optimizer.add_param_group({"params": trainer.model[0].bias, "lr": 0.2})
        return losses

    step = assert_trains_as_eager(scenario, static, make_optimizer=decay_matrices_only)
    assert step.recordings == 2


def test_a_call_that_fails_puts_the_groups_back():
    trainer, untouched = (Trainer(None, make_optimizer=decay_matrices_only) for _ in range(2))
    optimizer = trainer.optimizer
    schedule = optim.ExponentialLR(optimizer, 0.5)

    def fail():
        optimizer.add_param_group({"params": trainer.model[0].bias})
        optimizer.param_groups[1].update(lr=0.5, eps=0.5)
        schedule.step()
        trainer.step(*batch())
        raise KeyError

    with pytest.raises(KeyError):
        ndl.capture(fail)()
    with pytest.raises(ndl.CaptureError, match="cannot add a parameter group"):
        ndl.capture(fail, static=True)()
    assert schedule.state_dict()["lr"] == schedule.base_lrs == [0.01, 0.01]
    for each in (trainer, untouched):
        ndl.manual_seed(1)
        each.step(*batch())
    assert_identical(trainer.state(), untouched.state())


class Plain(optim.Optimizer):
    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr})

    def step(self):
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.data -= group["lr"] * parameter.grad


@both_ways
def test_a_hand_written_optimiser_has_groups_too(static):
    def scenario(capture):
        a, b = ndl.Tensor([1.0]), ndl.Tensor([1.0])
        optimizer = Plain([{"params": a}, {"params": b, "lr": 2}], lr=1)
        schedule = optim.ExponentialLR(optimizer, 0.5)
        step = capture(lambda: (a + b).backward() or optimizer.step())
        for _ in range(3):
            step()
            schedule.step()
        assert (a.item(), b.item()) == (-0.75, -2.5)

    assert_runs_as_eager(scenario, static=static)


@pytest.mark.parametrize("name", SETTINGS)
def test_a_run_with_groups_resumes_bit_for_bit(name, tmp_path):
    def start():
        optimizer = two_groups(optim, name, leaves(optim))
        parts = {f"p{i}": parameter for i, parameter in enumerate(optimizer.params)}
        return {**parts, "optimizer": optimizer, "schedule": optim.CosineAnnealingLR(optimizer, 9)}

    def go_on(run, steps):
        for step in steps:
            descend(run["optimizer"], run["optimizer"].params, step)
            run["schedule"].step()
        return run["optimizer"].params

    run, resumed = start(), start()
    run["optimizer"].param_groups[1].update(lr=0.7, weight_decay=0.3)
    go_on(run, range(3))
    ndl.save_checkpoint(tmp_path / "run", **run)
    ndl.load_checkpoint(tmp_path / "run", **resumed)
    others = resumed, pickle.loads(pickle.dumps(run)), copy.deepcopy(run)
    expected = go_on(run, range(3, 6))
    for other in others:
        assert_identical(go_on(other, range(3, 6)), expected)


@pytest.mark.parametrize("kind", ["pickle", "checkpoint"])
def test_a_run_from_before_there_were_groups_goes_on(kind):
    """Version 0.2 stored it after two steps, and gave these values after two more."""
    run = pickle.loads((STORED / "schedules-0.2.pickle").read_bytes())
    if kind == "checkpoint":
        optimizer = optim.SGD([weight := ndl.Tensor([0.0, 0.0])], lr=7)
        run = {"weight": weight, "optimizer": optimizer}
        run["warm_up"] = optim.LinearLR(optimizer, 0.25, 1, 4)
        run["decay"] = optim.ExponentialLR(optimizer, 0.5)
        ndl.load_checkpoint(STORED / "checkpoint-1-schedules.safetensors", **run)
    for _ in range(2):
        (run["weight"] * run["weight"]).sum().backward()
        for name in ("optimizer", "warm_up", "decay"):
            run[name].step()
    assert_close(run["weight"], [0.21758461, 0.43516922])
    assert run["decay"].get_last_lr() == [run["optimizer"].lr] == [0.03125]


def grouped(*sizes, names=None):
    groups = [{"params": [ndl.ones(1) for _ in range(size)]} for size in sizes]
    for group, name in zip(groups, names or (), strict=False):
        group["name"] = name
    return optim.Adam(groups)


@pytest.mark.parametrize(
    ("saved", "loading", "message"),
    [
        ((3,), (1, 2), r"groups of 1 \+ 2 parameters, but the state has one group"),
        ((1, 2), (3,), r"groups of 3 parameters, but the state has groups of 1 \+ 2"),
        ((1, 2), (2, 1), r"groups of 2 \+ 1 parameters, but the state has groups of 1 \+ 2"),
    ],
)
def test_a_state_of_other_groups_is_refused(saved, loading, message):
    with pytest.raises(ValueError, match=message):
        grouped(*loading).load_state_dict(grouped(*saved).state_dict())


def test_a_state_with_other_names_settings_or_rates_is_refused():
    optimizer = grouped(1, 1, names="ab")
    with pytest.raises(ValueError, match=r"state has groups of 1 \(b\) \+ 1 \(a\)"):
        optimizer.load_state_dict(grouped(1, 1, names="ba").state_dict())
    state = optimizer.state_dict()
    state["param_groups"][0]["lr"], state["param_groups"][1]["beta2"] = 5, np.nan
    with pytest.raises(ValueError, match="group 1: beta2 must be"):
        optimizer.load_state_dict(state)
    assert optimizer.lr == 0.001
    with pytest.raises(ValueError, match="has 2 groups, but the schedule's state 1"):
        optim.StepLR(optimizer, 1).load_state_dict(optim.StepLR(grouped(2), 1).state_dict())


@pytest.mark.parametrize(
    ("group", "error", "message"),
    [
        (lambda old: {"params": [old]}, ValueError, "parameter 0 of group 1 is in group 0 too"),
        (lambda old: {"params": [ndl.Tensor(old)]}, ValueError, "share memory"),
        (lambda _: {"params": [], "weight_decy": 0}, ValueError, "no setting 'weight_decy'"),
        (lambda _: {"params": [], "betas": (0.9, 1)}, ValueError, "beta2 must be"),
        (lambda _: {"params": [], "betas": 0.9}, ValueError, "must be a pair"),
        (lambda _: {"params": {ndl.ones(1)}}, TypeError, "not a set"),
        (lambda _: {"params": [ndl.Tensor([1])]}, TypeError, "Tensor of floats"),
        (lambda _: {"lr": 1}, ValueError, 'needs "params"'),
        (lambda _: ndl.ones(1), TypeError, "group is a dict"),
    ],
)
def test_a_bad_group_is_refused_and_changes_nothing(group, error, message):
    weight = tensor(2, requires_grad=True)
    with pytest.raises(error, match=message):
        optim.Adam([{"params": weight}, group(weight)])
    optimizer = optim.Adam([weight])
    with pytest.raises(error, match=message):
        optimizer.add_param_group(group(weight))
    assert list(optimizer.state_dict()) == list(optim.Adam([weight]).state_dict())


def test_a_setting_that_nothing_would_read_is_refused():
    optimizer = grouped(1, 1)
    with pytest.raises(ValueError, match="no setting 'momentum'"):
        optimizer.param_groups[0]["momentum"] = 0.9
    with pytest.raises(ValueError, match="no setting 'lr'"):
        optim.Optimizer([{"params": ndl.ones(1), "lr": 1}])
    with pytest.raises(ValueError, match="2 groups need as many lr_lambdas, not 1"):
        optim.LambdaLR(optimizer, [abs])
    optimizer.param_groups.append({"params": [ndl.ones(1)]})
    with pytest.raises(TypeError, match="pass it to add_param_group"):
        optimizer.step()
