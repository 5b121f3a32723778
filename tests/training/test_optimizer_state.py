import pytest
import torch
from support import assert_close, exact, randn

import pyneedle as ndl
from pyneedle import optim


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("options", [{}, {"lr": 0.1, "betas": (0.8, 0.9), "weight_decay": 0.3}])
def test_adamw_matches_torch(dtype, options):
    ours = exact(randn(5, 7, dtype=dtype))
    theirs = torch.tensor(ours.numpy().astype("float64"))
    optimizers = optim.AdamW([ours], **options), torch.optim.AdamW([theirs], **options)
    for step in range(5):
        gradient = randn(5, 7, dtype=dtype, seed=step + 1)
        ours.grad, theirs.grad = exact(gradient), torch.tensor(gradient.astype("float64"))
        for optimizer in optimizers:
            optimizer.step()
    assert_close(ours, theirs)


SCHEDULES = {
    "StepLR": (3, 0.5),
    "MultiStepLR": ([2, 5, 5], 0.5),
    "ExponentialLR": (0.9,),
    "LinearLR": (0.1, 0.8, 6),
    "CosineAnnealingLR": (10, 0.01),
    "LambdaLR": (lambda step: 1 / (1 + step),),
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_schedules_match_torch_and_reach_the_kernel(name):
    ours, theirs = ndl.zeros(dtype="float64"), torch.zeros((), dtype=torch.float64)
    ours.grad, theirs.grad = ndl.ones(dtype="float64"), torch.ones_like(theirs)
    schedules = [
        getattr(package.lr_scheduler, name)(package.SGD([parameter], lr=0.3), *SCHEDULES[name])
        for package, parameter in ((optim, ours), (torch.optim, theirs))
    ]
    for _ in range(10):
        for schedule in schedules:
            schedule.optimizer.step()
            schedule.step()
        assert_close(schedules[0].get_last_lr(), schedules[1].get_last_lr())
    assert_close(ours, theirs)


def test_cosine_warms_up_and_stays_down():
    schedule = optim.CosineAnnealingLR(optim.SGD([ndl.ones(1)], lr=1), 4, warmup_steps=2)
    assert [schedule.rate(step) for step in range(7)] == pytest.approx([0.5, 1, 1, 0.5, 0, 0, 0])
    with pytest.raises(ValueError, match="T_max must be at least 3, but is 2"):
        optim.CosineAnnealingLR(schedule.optimizer, 2, warmup_steps=2)


def step(optimizer, *gradients):
    for parameter, gradient in zip(optimizer.params, gradients, strict=True):
        parameter.grad = None if gradient is None else ndl.Tensor([gradient], dtype="float32")
    optimizer.step()
    return [parameter.item() for parameter in optimizer.params]


def reloaded(optimizer, path):
    ndl.save(optimizer.state_dict(), path)
    fresh = type(optimizer)([parameter.detach().clone() for parameter in optimizer.params], lr=7)
    fresh.load_state_dict(ndl.load(path))
    return fresh


def test_each_parameters_step_count_is_saved(tmp_path):
    optimizer = optim.Adam([ndl.ones(1), ndl.ones(1)], lr=0.01)
    step(optimizer, 0.5, None)
    assert step(reloaded(optimizer, tmp_path / "adam"), 0.5, 0.5) == pytest.approx([0.98, 0.99])


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (optim.SGD, {}),
        (optim.SGD, {"momentum": 0.9, "dampening": 0, "weight_decay": 0.1}),
        (optim.SGD, {"momentum": 0.9, "dampening": 0.5}),
        (optim.AdamW, {"beta1": 0.5, "beta2": 0.6, "eps": 0.1}),
    ],
)
def test_settings_and_moments_are_restored(tmp_path, kind, settings):
    optimizer = kind([ndl.ones(1)], **settings)
    step(optimizer, 0.5)
    fresh = reloaded(optimizer, tmp_path / "state")
    assert step(fresh, -2) == step(optimizer, -2)


def test_a_state_that_does_not_fit_changes_nothing():
    optimizer, other = optim.Adam([ndl.ones(1), ndl.ones(2)]), optim.Adam([ndl.ones(1)], lr=1)
    step(other, 1)
    with pytest.raises(ValueError, match=r"(?s)beta1 must be .* but is 1.*m\.1 is missing"):
        optimizer.load_state_dict({**other.state_dict(), "beta1": 1})
    with pytest.raises(ValueError, match="this is Adam, but the state is of SGD"):
        optimizer.load_state_dict(optim.SGD([ndl.ones(1)]).state_dict())
    assert (optimizer.lr, optimizer.t) == (0.001, 0)
