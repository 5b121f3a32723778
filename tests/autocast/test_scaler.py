"""GradScaler, step by step beside PyTorch's."""

import numpy as np
import pytest
import torch
from capture_support import both_ways
from support import assert_close, randn

import pyneedle as ndl
from pyneedle import nn, optim

SETTINGS = {"init_scale": 1024.0, "growth_interval": 2}
FACTORS = [1, np.inf, 1, 1, 1, np.nan, 1]


def history(library, parameter, clip):
    optimizer = library.optim.SGD([parameter], lr=0.1)
    scaler, seen = library.GradScaler("cpu", **SETTINGS), []
    for factor in FACTORS:
        optimizer.zero_grad()
        scaler.scale(parameter.square().sum() * factor).backward()
        if clip:
            scaler.unscale_(optimizer)
            clip([parameter], 1.0)
        scaler.step(optimizer)
        scaler.update()
        seen.append((scaler.get_scale(), scaler.state_dict()))
    return seen


@pytest.mark.parametrize("clips", [False, True])
def test_it_skips_and_rescales_as_pytorchs(clips):
    ours, theirs = ndl.Tensor(randn(5)), torch.tensor(randn(5), requires_grad=True)
    expected = history(torch, theirs, clips and torch.nn.utils.clip_grad_norm_)
    assert history(ndl, ours, clips and optim.clip_grad_norm) == expected
    assert_close(ours, theirs)


@both_ways
@pytest.mark.parametrize("enabled", [False, True])
def test_it_saves_small_gradients_in_a_captured_step(enabled, static):
    model, x = nn.Linear(4, 1), ndl.ones(1, 4)
    optimizer = optim.SGD(model.parameters(), lr=1e6)
    scaler = ndl.GradScaler(init_scale=2.0**44, backoff_factor=2**-10, enabled=enabled)

    def gradients(x):
        with ndl.autocast("float16"):
            loss = model(x).float().sum() * 2**-26
        scaler.scale(loss).backward()

    step, start = ndl.capture(gradients, static=static), model.bias.item()
    for _ in range(3):  # the first overflows, and nothing clears its gradients
        step(x)
        scaler.step(optimizer)
        scaler.update()
    assert scaler.get_scale() == (2**34 if enabled else 1)
    assert start - model.bias.item() == pytest.approx(enabled * 2e6 * 2**-26, rel=1e-4)


def test_a_checkpoint_holds_it(tmp_path):
    saved, restored = ndl.GradScaler(**SETTINGS), ndl.GradScaler()
    restored.scale(ndl.ones(1))
    ndl.save_checkpoint(tmp_path / "run", scaler=saved)
    ndl.load_checkpoint(tmp_path / "run", scaler=restored)
    assert restored.state_dict() == saved.state_dict()
    assert [each.item() for each in restored.scale([ndl.ones(1), ndl.zeros(1)])] == [1024, 0]


def test_misuse_is_named():
    parameter = ndl.Tensor([1.0])
    optimizer, scaler = optim.SGD([parameter]), ndl.GradScaler()
    with pytest.raises(RuntimeError, match="needs a step"):
        scaler.update()
    with pytest.raises(ndl.CaptureError, match="capture up to backward"):
        ndl.capture(lambda: scaler.step(optimizer))()
    scaler.step(optimizer)
    for again in (scaler.step, scaler.unscale_):
        with pytest.raises(RuntimeError, match="since update"):
            again(optimizer)
    parameter.grad = ndl.ones(1, dtype="float16")
    with pytest.raises(ValueError, match="float16 cannot be unscaled"):
        ndl.GradScaler().step(optimizer)
    with pytest.raises(ValueError, match="growth_factor above 1"):
        ndl.GradScaler(growth_factor=1)


@pytest.mark.parametrize("factor", [1.0, np.ones(4, "float32")], ids=["broadcast", "shared"])
def test_gradients_that_share_memory_are_each_unscaled_once(factor):
    a, b = nn.Parameter(ndl.ones(4)), nn.Parameter(ndl.ones(4))
    scaler = ndl.GradScaler()
    scaler.scale(((a + b) * factor).sum()).backward(create_graph=True)
    scaler.unscale_(optim.SGD([a, b], lr=1.0))
    assert a.grad.tolist() == b.grad.tolist() == [1.0] * 4
