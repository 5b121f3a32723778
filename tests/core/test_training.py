"""Whole training runs: against PyTorch, and through the command line."""

import json

import numpy as np
import pytest
import torch
from support import ROOT, assert_close, randn, run_command

import pyneedle as ndl
from pyneedle import nn
from pyneedle.data import FASHION_MNIST_SAMPLE


def mlp(layers):
    return layers.Sequential(
        layers.Flatten(),
        layers.Linear(144, 64),
        layers.ReLU(),
        layers.Linear(64, 33, bias=False),
        layers.BatchNorm1d(33),
        layers.ReLU(),
        layers.Linear(33, 10),
    )


def conv_net(layers):
    return layers.Sequential(
        layers.Conv2d(1, 8, 3, padding=1, bias=False),
        layers.BatchNorm2d(8),
        layers.ReLU(),
        layers.MaxPool2d(2),
        layers.Conv2d(8, 20, 3, stride=2, padding=2),
        layers.ReLU(),
        layers.AvgPool2d(2),
        layers.Flatten(),
        layers.Linear(80, 10),
    )


def in_torch_layout(parameter):
    values = parameter.numpy()
    if values.ndim == 4:
        return values.transpose(3, 2, 0, 1)
    return values[0] if values.shape[0] == 1 else values.T


@pytest.mark.parametrize("build", [mlp, conv_net])
@pytest.mark.parametrize("method", ["Adam", "SGD"])
def test_ten_steps_match_pytorch(build, method):
    ours, theirs = build(nn), build(torch.nn).double()
    pairs = list(zip(ours.parameters(), theirs.parameters(), strict=True))
    for parameter, reference in pairs:
        reference.data.copy_(torch.tensor(in_torch_layout(parameter)))
    optimizers = [
        getattr(package.optim, method)(model.parameters(), lr=0.01)
        for package, model in ((ndl, ours), (torch, theirs))
    ]
    for step in range(10):
        x, y = randn(32, 1, 12, 12, seed=step), np.random.randint(10, size=32)
        loss = nn.SoftmaxLoss()(ours(ndl.Tensor(x)), ndl.Tensor(y))
        expected = torch.nn.functional.cross_entropy(
            theirs(torch.tensor(x).double()), torch.tensor(y)
        )
        assert_close(loss, expected)
        for each, optimizer in zip((loss, expected), optimizers, strict=True):
            each.backward()
            optimizer.step()
            optimizer.zero_grad()
    for parameter, reference in pairs:
        assert_close(in_torch_layout(parameter), reference)


def test_layers_start_from_needles_draws():
    linear, conv = nn.Linear(5, 3), nn.Conv(2, 4, 3)
    np.random.seed(0)
    bounds = (6 / 5) ** 0.5, (6 / 3) ** 0.5, (6 / 18) ** 0.5, 18**-0.5
    shapes = (5, 3), (1, 3), (3, 3, 2, 4), (4,)
    parameters = linear.parameters() + conv.parameters()
    for parameter, bound, shape in zip(parameters, bounds, shapes, strict=True):
        assert_close(parameter, (np.random.rand(*shape) * 2 - 1) * bound)


def json_of(*arguments):
    result = run_command("-m", "pyneedle", *arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])


@pytest.mark.slow_on_gpu_schedule
def test_the_demo_learns_and_leaks_nothing():
    result = json_of("train")
    assert result["test_accuracy"] > 0.8 and result["leaked_bytes"] == 0
    assert result["device"] == ndl.device().id and result["peak_live_bytes"] > 2**20


def test_a_run_repeats_exactly():
    arguments = "train", "--model", "mlp", "--epochs", "2", "--data", FASHION_MNIST_SAMPLE
    first, second = json_of(*arguments), json_of(*arguments)
    assert first["test_accuracy"] == second["test_accuracy"] > 0.75


@pytest.mark.workstation
def test_devices_lists_limits():
    listed = {device["id"]: device for device in json_of("devices")["devices"]}
    assert listed["cpu:0"]["max_block_bytes"] == ndl.device("cpu").max_block_bytes


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        (["--data", ROOT / "tools"], "train-images"),
        (["--device", "gpu:99"], "The devices are"),
        (["--epochs", "0"], "'0'"),
        (["--memory-budget", "lots"], "'lots' is no size"),
    ],
)
def test_bad_arguments_get_a_message_and_no_traceback(arguments, text):
    result = run_command("-m", "pyneedle", "train", *arguments)
    assert result.returncode != 0 and text in result.stderr and "Traceback" not in result.stderr


def test_the_sample_is_small_and_licensed():
    assert sum(path.stat().st_size for path in FASHION_MNIST_SAMPLE.iterdir()) < 2_000_000
    assert "Zalando" in (FASHION_MNIST_SAMPLE / "LICENSE").read_text()


def test_the_first_example_learns():
    result = run_command(ROOT / "examples" / "train_conv_net.py")
    assert result.returncode == 0, result.stderr
    assert float(result.stdout.split("accuracy")[-1].split("%")[0]) > 75


def test_the_readmes_code_runs():
    blocks = (ROOT / "README.md").read_text().split("```python")[1:]
    one_line, source = (block.split("```")[0] for block in blocks)
    assert one_line.strip() in (ROOT / "docs" / "torch.md").read_text()  # where it is run
    result = run_command("-c", source)
    assert result.returncode == 0 and "activation" in result.stdout, result.stderr
