"""Small models and steps for the tests of capture, which run each twice: eagerly and captured."""

import numpy as np
from support import randn

import pyneedle as ndl
from pyneedle import nn


def tensor(*shape, seed=0, requires_grad=False):
    return ndl.Tensor(randn(*shape, seed=seed), requires_grad=requires_grad)


def classes(*shape, seed=0, bound=4):
    values = np.random.default_rng(seed).integers(bound, size=shape)
    return ndl.Tensor(values, requires_grad=False)


def batch(seed=0, rows=12):
    return tensor(rows, 6, seed=seed), classes(rows, seed=seed)


def mlp(dropout=0.2):
    inner = nn.Linear(16, 8, bias=False), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(dropout)
    block = nn.Residual(nn.Sequential(*inner, nn.Linear(8, 16)))
    return nn.Sequential(nn.Linear(6, 16), nn.ReLU(), block, nn.ReLU(), nn.Linear(16, 4))


class Trainer:
    """A seeded model and its optimiser. `step` is `train`, captured unless `options` is None."""

    def __init__(self, options, make_model=mlp, make_optimizer=ndl.optim.Adam):
        ndl.manual_seed(0)
        self.model = model = make_model()
        self.optimizer = optimizer = make_optimizer(model.parameters(), lr=0.01)

        def train(x, y):
            loss = nn.SoftmaxLoss()(model(x), y)
            loss.backward()
            optimizer.step()
            optimizer.reset_grad()
            return loss

        self.step = train if options is None else ndl.capture(train, **options)

    def state(self):
        parts = [*self.model.state_dict().values(), *self.optimizer.state_dict().values()]
        return [part.numpy() for part in parts if isinstance(part, ndl.Tensor)]


def on_host(value):
    if isinstance(value, list | tuple):
        return [on_host(item) for item in value]
    return value.numpy() if isinstance(value, ndl.Tensor) else value


def assert_identical(actual, expected):
    np.testing.assert_equal(on_host(actual), on_host(expected))


def assert_trains_as_eager(scenario, **parts):
    """`scenario(trainer)` must give the same bits, and leave the same state, with rewrites off."""
    outcomes = []
    for options in (None, {"rewrites": False}):
        trainer = Trainer(options, **parts)
        outcomes.append(on_host([scenario(trainer), trainer.state()]))
    assert_identical(outcomes[1], outcomes[0])
    return trainer.step


def assert_runs_as_eager(scenario):
    """The same for `scenario(capture)`, which is given a `capture` that does nothing, too."""
    outcomes = []
    for capture in (lambda fn: fn, ndl.capture):
        ndl.manual_seed(0)
        outcomes.append(on_host(scenario(capture)))
    assert_identical(outcomes[1], outcomes[0])
