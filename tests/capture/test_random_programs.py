"""Seeded random steps with random side effects in Python: captured equals plain."""

import random

import numpy as np
import pytest
from capture_support import on_host, tensor

import pyneedle as ndl
from pyneedle import nn


class World:
    """All that a step may read or change."""

    def __init__(self, seed, dtype):
        ndl.manual_seed(seed)
        self.linear, self.norm, self.dropout = nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(0.3)
        self.model = nn.Sequential(self.linear, self.norm, nn.ReLU(), self.dropout).to(dtype)
        self.optimizer = ndl.optim.SGD(self.model.parameters(), lr=0.05, momentum=0.5)
        self.rng, self.calls, self.scale = np.random.default_rng(seed), 0, 1.0
        self.data, self.state = tensor(20, 4).astype(dtype), tensor(4, 4, seed=1).astype(dtype)
        self.total = ndl.zeros(4, 4, dtype=dtype)
        self.history, self.seen = [], []

    @property
    def warm_up(self):
        return min(1.0, self.calls / 4)

    def observable(self):
        parameters = [(each, each.grad) for each in self.model.parameters()]
        kept = self.state, self.total, self.history, self.seen, self.norm.running_var
        return on_host([parameters, kept, self.optimizer.lr, self.norm.training, self.rng.random()])


def rebinds_state(w, h):
    w.state = (w.state + h.detach()).tanh()


def writes_in_place(w, h):
    w.total[w.calls % 4] += h.detach()[0]


def sets_the_rate(w, h):
    w.optimizer.lr = 0.1 / w.calls


def changes_a_setting(w, h):
    w.scale, w.dropout.p = -w.scale * 0.9, w.rng.uniform(0.1, 0.5)


def decays_a_parameter(w, h):
    w.linear.bias.data = w.linear.bias.data * 0.9


EFFECTS = [
    rebinds_state,
    writes_in_place,
    sets_the_rate,
    changes_a_setting,
    decays_a_parameter,
    lambda w, h: w.history.append(h.detach() * 2),
    lambda w, h: w.history.append(h),
    lambda w, h: w.model.train(w.calls % 3 > 0),
    lambda w, h: ndl.host_step(lambda x: w.seen.append(x.numpy()), reads=[h + 1]),
]
OPS = [
    lambda w, h: w.model(h),
    lambda w, h: w.linear(h).relu(),
    lambda w, h: ndl.checkpoint(lambda a: (w.dropout(w.linear(a)) * w.scale).sin(), h),
    lambda w, h: h * w.scale + w.warm_up,
    lambda w, h: h * w.rng.random(),
    lambda w, h: h + ndl.asarray(w.rng.random((4, 4), "f")),
    lambda w, h: h + ndl.init.randn(4),
    lambda w, h: h[w.rng.permutation(4)],
    lambda w, h: h + w.data[w.calls : w.calls + 4],
    lambda w, h: h.T if w.calls % 2 else h.tanh(),
    lambda w, h: (h @ w.state).tanh(),
    lambda w, h: h + w.total,
    lambda w, h: (h * 2)[w.calls % 4] + h + w.total[w.calls % 3],
    lambda w, h: h + w.history[-1].detach() if w.history else h,
]


def program(seed):
    choice = random.Random(seed)
    lines = [
        (choice.choice(OPS), choice.choice(EFFECTS), choice.choice([1, 2, 3, 100]))
        for _ in range(choice.randint(2, 7))
    ]
    updates_every, clears = choice.randint(1, 3), choice.random() < 0.5

    def step(w, x):
        w.calls += 1
        h = w.linear(x)
        for op, effect, period in lines:
            h = op(w, h)
            if w.calls % period == 0:
                effect(w, h)
        loss = (h * h).mean()
        loss.backward()
        if w.calls % updates_every == 0:
            w.optimizer.step()
            if clears:
                w.optimizer.zero_grad()
        return loss

    return step


def outcome(seed, dtype, **options):
    world, step = World(seed, dtype), program(seed)
    step = ndl.capture(step, **options) if options else step
    losses = [step(world, tensor(4, 4, seed=call).astype(dtype)) for call in range(7)]
    return [on_host(losses), world.observable()]


def flat(value):
    return [x for item in value for x in flat(item)] if isinstance(value, list) else [value]


@pytest.mark.parametrize("first_seed", range(0, 120, 30))
def test_captured_equals_plain(first_seed):
    for seed in range(first_seed, first_seed + 30):
        exact = outcome(seed, "float32", rewrites=False, arena=seed % 2)
        np.testing.assert_equal(exact, outcome(seed, "float32"), f"seed {seed}")
        # Rewrites round differently, and training can magnify that a hundred thousand times.
        fused, plain = outcome(seed, "float64", rewrites=True), outcome(seed, "float64")
        for actual, expected in zip(flat(fused), flat(plain), strict=True):
            assert (actual is None) == (expected is None), f"seed {seed}"
            if expected is not None:
                np.testing.assert_allclose(actual, expected, 1e-7, 1e-9, err_msg=f"seed {seed}")
