"""Short programs of everyday idioms run from one source under PyTorch and under pyneedle.

Each must give the same result, or pyneedle must raise. Inputs are drawn anew for each seed, and
further programs are put together at random from single lines.
"""

import copy
import textwrap

import numpy as np
import pytest
import torch
from support import assert_close

import pyneedle as ndl

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def same_weights(ours, theirs):
    ours.load_state_dict(theirs.state_dict(), layout="torch")
    return ours


def names_for(library, seed):
    """x and y are (4, 4) floats, w needs a gradient, m is a mask of int64, and ids has labels."""
    rng, is_ours = np.random.default_rng(seed), library is ndl
    torch.manual_seed(seed)

    def tensor(values, requires_grad=False):
        return (ndl.Tensor if is_ours else torch.tensor)(values, requires_grad=requires_grad)

    def layer(name, *arguments, **options):
        theirs = getattr(torch.nn, name)(*arguments, **options)
        return (
            same_weights(getattr(ndl.nn, name)(*arguments, **options), theirs)
            if is_ours
            else theirs
        )

    def loader(*arrays, **options):
        if is_ours:
            return ndl.data.DataLoader(ndl.data.NDArrayDataset(*arrays), **options)
        dataset = torch.utils.data.TensorDataset(*map(torch.tensor, arrays))
        return torch.utils.data.DataLoader(dataset, **options)

    x, y, w = rng.standard_normal((3, 4, 4)).astype("float32")
    mask = rng.integers(2, size=(4, 4)) | np.eye(4, dtype=int)
    return {
        "lib": library,
        "nn": library.nn,
        "optim": library.optim,
        "np": np,
        "copy": copy,
        "tensor": tensor,
        "layer": layer,
        "loader": loader,
        "x": tensor(x),
        "y": tensor(y),
        "w": tensor(w, True),
        "m": tensor(mask),
        "ids": tensor(rng.integers(4, size=4)),
        "pixels": tensor(rng.integers(256, size=(4, 4)).astype("uint8")),
    }


def assert_same(ours, theirs):
    if torch.is_tensor(theirs):
        assert isinstance(ours, ndl.Tensor) and ours.dtype == theirs.detach().numpy().dtype
        assert_close(ours, theirs, 2e-4 if theirs.is_floating_point() else 0)
    elif isinstance(theirs, list | tuple):
        assert isinstance(ours, list | tuple)
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    else:
        assert ours == (pytest.approx(theirs, rel=2e-4) if isinstance(theirs, float) else theirs)


def result_of(source, library, seed):
    exec(source, names := names_for(library, seed))
    return names["out"]


def agrees(source, seed):
    """False if pyneedle raised. PyTorch must not."""
    theirs = result_of(source, torch, seed)
    try:
        ours = result_of(source, ndl, seed)
        ndl.default_device().synchronize()
    except (TypeError, ValueError, IndexError, AttributeError, RuntimeError):
        return False
    assert_same(ours, theirs)
    return True


def programs(text):
    return textwrap.dedent(text).strip().split("\n\n")


MUST_WORK = programs("""
    out = x.masked_fill(m == 0, -1e9).softmax(-1), (x + (1.0 - m) * -1e9).softmax(dim=-1)

    out = (x * (m != 0)).sum(1) / m.sum(1), x[m == 1], pixels / 255, (pixels > 127) * 2

    _, predicted = x.max(1)
    out = (predicted == ids).sum().item() / len(ids), x.min(dim=0, keepdim=True)

    best, improved = float("inf"), []
    for loss in x.flatten():
        improved.append(bool(loss < best))
        best = min(best, loss)
    out = best, improved, sorted(x[0]), max(y[0]), 1 if (x != x).any() else 0

    steps = 0
    while x.abs().max() > 0.1:
        x, steps = x / 2, steps + 1
    out = steps

    for row in x:
        (w * row).tanh().mean().backward()
    out = w.grad

    loss = (w * x).sum() / (w * w).sum()
    loss += w.abs().mean() + 1
    loss *= 0.5
    loss.backward()
    out = loss, w.grad

    (g := (w**3).sum()).backward(create_graph=True)
    (w.grad**2).mean().backward()
    out = w.grad

    h = w * 2
    h[0], h[:, 1] = 0, y[0]
    h[h > 1] = 1
    h.sum().backward()
    out = h, w.grad

    for _ in range(3):
        ((x @ w - y) ** 2).mean().backward()
        with lib.no_grad():
            w -= 0.1 * w.grad
        w.grad.zero_()
    out = w

    out = x.var(1), x.std(dim=0, unbiased=False), x.var(), x.logsumexp(1), x.argmax()

    out = x[range(4), ids], x[:, None][0, :, [0, 1]], x.gather(1, ids[:, None]), x[ids[0]]

    out = lib.cat(x.chunk(2) + y.chunk(2), dim=1), lib.stack(x.unbind(1)), x.flip([0]).T

    out = ids @ m, ids**2, ids / 2, -ids * 0.5, ids.sum() * pixels, m.sum(0) == 4

    model = nn.Sequential(layer("Linear", 4, 4), layer("BatchNorm1d", 4), nn.Tanh())
    optimizer = optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=0.01)
    schedules = [
        optim.lr_scheduler.LinearLR(optimizer, 0.1, 1, 3),
        optim.lr_scheduler.CosineAnnealingLR(optimizer, 3),
    ]
    for _ in range(5):
        optimizer.zero_grad()
        for half in (slice(0, 3), slice(1, 4)):
            nn.CrossEntropyLoss()(model(x[half]), ids[half]).backward()
        optimizer.step()
        for schedule in schedules:
            schedule.step()
    out = model.eval()(y), schedules[0].get_last_lr()

    table, head = layer("Embedding", 4, 4), layer("Linear", 4, 4)
    model = nn.Sequential(table, head)
    optimizer = optim.Adam(model.parameters())
    before = copy.deepcopy(model)
    nn.MSELoss()(model(ids), y).backward()
    optimizer.step()
    out = model(ids), before(ids)

    batches = loader(np.arange(5), batch_size=2)
    out = [(a, next(iter(batches))[0], len(list(batches))) for (a,) in batches]
    out += [a + b for (a,), (b,) in zip(batches, batches)]

    states, (h, c) = layer("LSTM", 4, 3)(x[:, None])
    out = states, h, layer("LayerNorm", 4)(x), nn.BCELoss()(x.sigmoid(), y.sigmoid())
""")
REFUSED = programs("""
    out = x.var(1, False)

    out = x.std(False)

    out = x.sum(dim=())

    out = lib.split(x, 1)

    out = nn.Softmax()(x[None, :, None])

    out = layer("RNN", 4, 3, 1, "relu")(x[:, None])[0]

    out = x[(ids > 1).to(pixels.dtype)]

    out = x.size(0), x.view(-1)

    out = nn.Flatten(0)(x)

    w.sum().backward()
    optim.SGD([w], 0.1, 0.9, 0.5).step()
    out = w

    (w**3).sum().backward(None, True, True)
    out = w.grad.requires_grad

    (model := layer("Linear", 4, 4, bias=False)).load_state_dict({"weight": y})
    out = model(x)
""")
# Each keeps h a (4, 4) tensor of ordinary size, so that any may follow any other.
LINES = [
    "h = h.masked_fill(m == 0, -2)",
    "h = h * (m != 0) + y",
    "h = lib.where(h > x, h, 0.5 * y)",
    "h = h / m.sum() + pixels / 255",
    "h = (h + (1.0 - m) * -1e9).softmax(1) + y",
    "h = h - h.max(dim=1, keepdim=True)[0] * 0.5",
    "h = h + h.min(0).values * y",
    "h = h * 2 if h.mean() > 0.01 else h - x",
    "h = h + max(h[0, 0], h[1, 1])",
    "h = h.flip([1]); h += y",
    "h = h * 1; h[ids[0]] = w[1]",
    "h = h * 1; h[:] = w * y",
    "h = h / (h * h + 1); h += x",
    "h = (h @ w).tanh() + x",
    "h = h.T.reshape(2, 8).reshape(4, -1)",
    "h = lib.cat(h.chunk(2)[::-1])",
    "h = h[ids] * y + h[0, ids]",
    "h = h * (ids == ids[0])[:, None] + w",
    "h = h / (h.var(1, keepdim=True) + 1).sqrt()",
    "h = h.clamp(-1, 1) + np.float32(0.5) * w",
    "(w * x).sum().backward()",
    "w.grad = None",
]


@pytest.mark.parametrize("source", MUST_WORK, ids=range(len(MUST_WORK)))
def test_an_idiom_gives_torchs_result(source):
    for seed in range(3):
        assert_same(result_of(source, ndl, seed), result_of(source, torch, seed))


@pytest.mark.parametrize("source", REFUSED, ids=range(len(REFUSED)))
def test_an_idiom_that_would_give_another_result_raises(source):
    assert not agrees(source, 0)


def test_random_programs_give_torchs_result():
    rng = np.random.default_rng(0)
    for seed in range(200):
        lines = ["h = w * x", *rng.choice(LINES, 5), "(h * y).sum().backward()", "out = h, w.grad"]
        assert agrees("\n".join(lines), seed), lines


@pytest.mark.parametrize("source", [MUST_WORK[0], MUST_WORK[5], REFUSED[0]], ids=range(3))
def test_the_comparison_catches_needles_habits(source, course_mode):
    with pytest.raises(AssertionError):
        agrees(source, 0)
