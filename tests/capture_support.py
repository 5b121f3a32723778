"""Small models and steps for the tests of capture, which run each twice: eagerly and captured."""

import functools
import linecache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import strategies as st
from support import assert_close, randn

import pyneedle as ndl
from pyneedle import nn

both_ways = pytest.mark.parametrize("static", [False, True], ids=["default", "static"])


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


def conv_net():
    unit = nn.Conv(4, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv(4, 4, 3)
    body = nn.Conv(2, 4, 3), nn.Residual(nn.Sequential(*unit)), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*body, nn.Flatten(), nn.Linear(36, 4))


class Language(nn.Module):
    def __init__(self, recurrent):
        super().__init__()
        self.embedding, self.head = nn.Embedding(4, 8), nn.Linear(8, 4)
        if recurrent:
            self.body = nn.LSTM(8, 8)
        else:
            self.body = nn.Transformer(8, 16, 1, num_head=2, dim_head=4, dropout=0.1)

    def forward(self, ids):
        return self.head(self.body(self.embedding(ids))[0].reshape(-1, 8))


MODELS = {
    "conv": (conv_net, lambda i: (tensor(3, 2, 6, 6, seed=i), classes(3, seed=i))),
    "lstm": (lambda: Language(True), lambda i: (classes(5, 2, seed=i), classes(10, seed=i))),
    "transformer": (lambda: Language(False), lambda i: (classes(5, 2, seed=i), classes(10))),
}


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


def assert_trains_as_eager(scenario, static=False, **parts):
    """`scenario(trainer)` must give the same bits, and leave the same state, with rewrites off."""
    outcomes = []
    for options in (None, {"rewrites": False, "static": static}):
        trainer = Trainer(options, **parts)
        outcomes.append(on_host([scenario(trainer), trainer.state()]))
    assert_identical(outcomes[1], outcomes[0])
    return trainer.step


def assert_runs_as_eager(scenario, **options):
    """The same for `scenario(capture)`, which is given a `capture` that does nothing, too."""
    outcomes = []
    for capture in (lambda fn: fn, functools.partial(ndl.capture, **options)):
        ndl.manual_seed(0)
        outcomes.append(on_host(scenario(capture)))
    assert_identical(outcomes[1], outcomes[0])


def assert_names_the_marked_line(error):
    assert f"{Path(error.file).name}:{error.line}: " in str(error)
    assert linecache.getline(error.file, error.line).endswith("# here\n")


def assert_never_computed(value):
    for use in (value.numpy, lambda: value + 1):
        with pytest.raises(ndl.CaptureError, match="has no values"):
            use()


def plan_of(fn, *shapes, **options):
    """Checks two replays against eager calls, arguments included."""
    step = ndl.capture(fn, **options)
    for call in range(2):
        outcomes = []
        for run in (fn, step):
            inputs = [tensor(*shape, seed=10 * call + i) for i, shape in enumerate(shapes)]
            results = run(*inputs)
            outcomes.append([*(results if isinstance(results, tuple) else [results]), *inputs])
        for expected, actual in zip(*outcomes, strict=True):
            assert (actual.dtype, actual.strides) == (expected.dtype, expected.strides)
            assert_close(actual, expected.numpy())
    return step.plan


def _add_into(a, b):
    a += b
    return a


def _assign_row(a, b):
    a[1] = b[2] * 0.5
    return a


_OPS = [
    lambda a, b: a + b,
    lambda a, b: a + b[0],
    lambda a, b: (a * b).tanh(),
    lambda a, b: a.relu(),
    lambda a, b: a.tanh() @ b.tanh(),
    lambda a, b: a @ b.sin(),
    lambda a, b: a.T,
    lambda a, b: a[::-1],
    lambda a, b: a.reshape(2, 8)[:, ::2].reshape(8, 1)[2:6] + b,
    lambda a, b: a - b.mean(0),
    lambda a, b: ndl.ones(4, 4),
    lambda a, b: a.clone(),
    _add_into,
    _assign_row,
]
_RECENT = st.sampled_from([1, 1, 1, 2, 2, 3, 5, 8])


@st.composite
def programs(draw, revisits=False):
    """A function of three 4 x 4 tensors, with views, products and writes in place.

    With `revisits`, it ends by reading each of its values again, as a backward pass would.
    """
    program = draw(
        st.lists(st.tuples(st.sampled_from(_OPS), _RECENT, _RECENT), min_size=4, max_size=16)
    )
    also_returned = draw(_RECENT)

    def fn(*values):
        values = list(values)
        for op, a, b in program:
            values.append(op(values[-a % len(values)], values[-b % len(values)]))
        for value in values[::-1] if revisits else ():
            values.append((values[-1] @ value).tanh())
        return values[-1], values[-also_returned % len(values)]

    return fn


def smallest_budget(fn, *arguments, **options):
    with pytest.raises(ndl.OutOfMemoryError) as raised:
        ndl.capture(fn, 0, **options).prepare(*arguments)
    return raised.value.requested_bytes
