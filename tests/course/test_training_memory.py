"""Course mode keeps whole graphs, and must still free them without Python's collector."""

from collections import defaultdict

import pytest
import torch
from support import assert_close, randn

import needle as ndl
from needle import nn

pytestmark = pytest.mark.usefixtures("course_mode")


class ArrayAdam(ndl.optim.Optimizer):
    """As students write it: state in dicts keyed by parameter, and arithmetic on cached_data."""

    def __init__(self, params, lr):
        super().__init__(params)
        self.lr, self.t, self.m, self.v = lr, 0, defaultdict(float), defaultdict(float)

    def direction(self, param, grad):
        self.m[param] = 0.9 * self.m[param] + 0.1 * grad
        self.v[param] = 0.999 * self.v[param] + 0.001 * grad**2
        m, v = self.m[param] / (1 - 0.9**self.t), self.v[param] / (1 - 0.999**self.t)
        return m / (v**0.5 + 1e-8)

    def step(self):
        self.t += 1
        for param in self.params:
            param.cached_data -= self.lr * self.direction(param, param.grad.cached_data)


class DataAdam(ArrayAdam):
    def step(self):
        self.t += 1
        for param in self.params:
            param.data = param.data - self.lr * self.direction(param, param.grad.data)


def mlp():
    block = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm1d(8), nn.Dropout(0.2))
    layers = nn.Linear(6, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Residual(block), nn.Linear(8, 3)
    return nn.Sequential(*layers), (4, 6)


def cnn():
    layers = nn.Conv(2, 3, 3, stride=4), nn.BatchNorm2d(3), nn.ReLU(), nn.Flatten()
    return nn.Sequential(*layers), (4, 2, 4, 4)


class LastOutput(nn.Module):
    def __init__(self, sequence):
        super().__init__()
        self.sequence = sequence

    def forward(self, x):
        return ndl.split(self.sequence(x)[0], 0)[1]


def lstm():
    return LastOutput(nn.LSTM(3, 3)), (2, 4, 3)


def transformer():
    return LastOutput(nn.Transformer(3, 5, 1, num_head=2, dim_head=2, sequence_len=2)), (2, 4, 3)


@pytest.mark.parametrize("resets", [True, False], ids=["reset_grad", "no_reset"])
@pytest.mark.parametrize("optimizer", [ndl.optim.Adam, ndl.optim.SGD, ArrayAdam, DataAdam])
@pytest.mark.parametrize("build", [mlp, cnn, lstm, transformer])
def test_live_bytes_stay_flat_and_then_return(build, optimizer, resets, no_gc):
    def usage():
        return ndl.memory.stats().live_bytes, ndl.autograd.TENSOR_COUNTER

    def train():
        model, shape = build()
        opt = optimizer(model.parameters(), lr=0.01)
        for step in range(12):
            if resets:
                opt.reset_grad()
            logits = model(ndl.Tensor(randn(*shape, seed=step)))
            nn.SoftmaxLoss()(logits, ndl.Tensor([0, 1, 2, 1])).backward()
            opt.step()
            yield usage()

    before = usage()
    history = list(train())
    assert set(history[2:]) == {history[2]} and history[2] > before
    assert usage() == before


@pytest.mark.parametrize("optimizer", [ndl.optim.Adam, ArrayAdam, DataAdam])
def test_adam_matches_torch_and_leaves_snapshots_alone(optimizer):
    start = randn(5)
    ours, theirs = nn.Parameter(start), torch.tensor(start.astype(float), requires_grad=True)
    snapshot = ours.detach()
    for weight, opt in [(ours, optimizer([ours], 0.1)), (theirs, torch.optim.Adam([theirs], 0.1))]:
        for _ in range(5):
            opt.zero_grad()
            (weight**4).sum().backward()
            opt.step()
    assert_close(ours, theirs)
    assert_close(snapshot, start, 0)
