"""The planner runs kernels a slice of rows at a time, and the results stay those of the whole."""

import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from capture_support import on_host, smallest_budget
from support import assert_close

import pyneedle as ndl
from pyneedle import nn

WORDS, WIDTH = 1500, 8


def at_smallest(fn, *arguments):
    step = ndl.capture(fn, smallest_budget(fn, *arguments))
    return step(*arguments), step.plan


def flat(lib, logits, labels, **options):
    return lib.cross_entropy(logits.reshape(-1, WORDS), labels.reshape(-1), **options)


def masked_mean(lib, logits, labels, weights):
    kept = (labels.reshape(-1) >= 0) * 1.0
    return (flat(lib, logits, labels, reduction="none") * kept).sum() / kept.sum()


def picked_log_softmax(lib, logits, labels, weights):
    gather = torch.gather if lib is F else ndl.gather
    return -gather(lib.log_softmax(logits, -1), 2, abs(labels)[..., None]).mean()


LOSSES = {
    "plain": lambda lib, x, y, w: flat(lib, x, y),
    "shifted": lambda lib, x, y, w: flat(lib, x[:, :-1], y[:, 1:]),
    "past_a_prompt": lambda lib, x, y, w: flat(lib, x[:, 3:-1], y[:, 4:]),
    "classes_second": lambda lib, x, y, w: lib.cross_entropy(x.transpose(1, 2), y),
    "weighted": lambda lib, x, y, w: flat(lib, x, y, weight=w, label_smoothing=0.1),
    "summed": lambda lib, x, y, w: flat(lib, x, y, reduction="sum") / 50,
    "capped": lambda lib, x, y, w: flat(lib, (x / 3).tanh() * 3, y),
    "with_z_loss": lambda lib, x, y, w: flat(lib, x, y) + (x * x).mean(),
    "masked_mean": masked_mean,
    "log_softmax": picked_log_softmax,
}


def head_data(batch, length):
    rng = np.random.default_rng(0)
    labels = rng.integers(WORDS, size=(batch, length))
    labels[rng.random(labels.shape) < 0.2] = -100
    labels[0, : length // 3] = -100  # whole slices with no label
    shapes = (batch, length, WIDTH), (WIDTH, WORDS), (WORDS,)
    floats = [rng.standard_normal(shape, "f") for shape in shapes]
    return floats, labels, rng.random(WORDS, "f") + 0.5


@pytest.mark.parametrize(("batch", "length"), [(1, 127), (3, 43)])
@pytest.mark.parametrize("name", LOSSES)
def test_logits_never_exist_whole(name, batch, length):
    floats, labels, weights = head_data(batch, length)
    theirs = [torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in floats]
    extras = torch.tensor(labels), torch.tensor(weights, dtype=torch.float64)
    expected = LOSSES[name](F, theirs[0] @ theirs[1] + theirs[2], *extras)
    expected = [expected, *torch.autograd.grad(expected, theirs)]

    def step(x, weight, bias, labels, weights):
        loss = LOSSES[name](ndl, x @ weight + bias, labels, weights)
        return loss, *ndl.autograd.grad(loss, [x, weight, bias])

    ours = [ndl.Tensor(each, requires_grad=True) for each in floats]
    actual, plan = at_smallest(step, *ours, ndl.asarray(labels), ndl.asarray(weights))
    assert plan.splits and plan.arena_bytes < batch * length * WORDS * 4 / 4
    for got, wanted in zip(actual, expected, strict=True):
        assert_close(got.numpy(), wanted.detach().numpy())


def test_forward_and_backward_share_a_slice_so_no_logit_is_computed_twice():
    head, x = nn.Linear(64, 4096), ndl.randn(512, 64)
    labels = ndl.randint(0, 4096, (512,))
    step = ndl.capture(lambda: ndl.cross_entropy(head(x), labels).backward(), "3MiB")
    assert step.prepare().splits and step.plan.recomputed == ()


def gradients_of(weights, loss_of):
    def step():
        loss = loss_of()
        return loss, *ndl.autograd.grad(loss, weights)

    return step


def assert_same_at_each_budget(step, tolerance=None, shares=(0, 0.3)):
    """Between the smallest budget and none. Returns the plans."""
    ndl.manual_seed(1)
    expected = on_host(step())
    smallest, free = smallest_budget(step), ndl.capture(step).prepare().step_bytes
    plans = []
    for share in shares:
        captured = ndl.capture(step, smallest + share * (free - smallest))
        ndl.manual_seed(1)
        for got, wanted in zip(on_host(captured()), expected, strict=True):
            scale = max(np.abs(wanted).max(), 1e-3)
            np.testing.assert_allclose(got, wanted, 0, (tolerance or 2e-5) * scale)
        plans.append(captured.plan)
    return plans


class Block(nn.Module):
    """Shared keys, a mask, both kinds of dropout, and a norm that is written by hand."""

    def __init__(self):
        super().__init__()
        self.norm, self.gain = nn.LayerNorm(32), nn.Parameter(ndl.ones(32))
        self.project, self.up, self.down = nn.Linear(32, 64), nn.Linear(32, 128), nn.Linear(128, 32)
        self.drop = nn.Dropout(0.2)

    def forward(self, x, mask):
        heads = self.project(self.norm(x)).reshape(*x.shape[:2], 8, 8).transpose(1, 2)
        p = 0.2 if x.device.schedule == "cpu" else 0  # which a GPU cannot slice
        seen = ndl.attention(heads[:, :4], heads[:, 4:6], heads[:, 6:], True, p, mask=mask)
        x = x + self.drop(seen.transpose(1, 2).reshape(x.shape))
        scaled = x / ((x * x).mean(-1, keepdims=True) + 1e-5).sqrt() * self.gain
        return x + self.drop(self.down(ndl.gelu(self.up(scaled))))


def language_model(precision):
    ndl.manual_seed(0)
    model = nn.ModuleList([nn.Embedding(300, 32), Block(), Block()])
    ids, mask = ndl.randint(0, 300, (5, 40)), ndl.randn(5, 1, 1, 40)

    def loss_of():
        with ndl.autocast("bfloat16", enabled=precision == "bfloat16"):
            x = model[2](model[1](model[0](ids), mask), mask)
            logits = ndl.linear(x, model[0].weight.T / 8).astype("float32")
        return ndl.cross_entropy(logits[:, :-1].reshape(-1, 300), ids[:, 1:].reshape(-1))

    return gradients_of(model.parameters(), loss_of)


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", None), ("bfloat16", 2e-2)])
def test_a_transformer_draws_the_same_masks_in_slices(precision, tolerance):
    plans = assert_same_at_each_budget(language_model(precision), tolerance, (0, 0.1, 0.2))
    assert max(plan.kernels.count("attention_backward") for plan in plans) > 2


def test_16_bit_weights_get_gradients_that_are_summed_in_float32_and_rounded_once():
    ndl.manual_seed(0)
    head, x = nn.Linear(WIDTH, WORDS).to("bfloat16"), ndl.randn(512, WIDTH).astype("bfloat16")
    labels = ndl.randint(0, WORDS, (512,))
    step = gradients_of(head.parameters(), lambda: ndl.cross_entropy(head(x).astype("f"), labels))
    actual, plan = at_smallest(step)
    assert plan.arena_bytes < 512 * WORDS / 2
    for got, wanted in zip(actual, step(), strict=True):
        got, wanted = got.astype("f").numpy(), wanted.astype("f").numpy()
        np.testing.assert_allclose(got, wanted, 2**-7, 1e-6)
        assert np.mean(got == wanted) > 0.98 or got.size == 1


@pytest.mark.parametrize(
    ("columns", "step", "dtype"), [(16, 1, "f"), (16, 1, "bfloat16"), (8, 2, "f")]
)
def test_a_slice_of_a_very_deep_product_may_go_another_way_than_the_whole(columns, step, dtype):
    ndl.manual_seed(0)
    x, bias = ndl.randn(32, 140_000), ndl.randn(columns // step)
    weight = (ndl.randn(140_000, columns) / 400).astype(dtype)[:, ::step]

    def forward():
        return ndl.linear(x.tanh(), weight, bias).relu() if step == 1 else x.tanh() @ weight

    with ndl.no_grad():
        actual, plan = at_smallest(forward)
        assert plan.splits
        assert_close(actual, forward().numpy())


def test_convs_and_pooling_take_a_few_images_at_a_time():
    ndl.manual_seed(0)
    depthwise = nn.Conv2d(32, 32, 3, padding=1, groups=32)
    convs = nn.Conv(3, 32, 3), nn.Conv(32, 32, 3), depthwise, nn.Conv(32, 32, 1)
    pooling = nn.AvgPool2d(2), nn.Conv(32, 8, 3, 2), nn.MaxPool2d(2)
    model = nn.Sequential(*(nn.Sequential(conv, nn.Tanh()) for conv in convs), *pooling)
    x = ndl.randn(7, 3, 24, 24)
    step = gradients_of(model.parameters(), lambda: (model(x) ** 2).mean())
    kernels = assert_same_at_each_budget(step, 1e-4)[0].kernels
    assert kernels.count("conv_weight_gradient") > 10 and kernels.count("pool") > 2


def test_a_batch_norm_is_applied_again_to_a_few_images_and_updates_its_statistics_once():
    def outcome(budget):
        ndl.manual_seed(0)
        x, norm = ndl.randn(8, 4, 16, 16), nn.BatchNorm2d(16)
        convs = [nn.Conv(*sizes, bias=False) for sizes in ((4, 16, 3), (16, 64, 1), (64, 2, 1))]
        model = nn.Sequential(convs[0], norm, nn.ReLU(), convs[1], nn.Tanh(), convs[2])
        step = gradients_of(model.parameters(), lambda: (model(x) ** 2).mean())
        results, plan = at_smallest(step) if budget else (step(), None)
        return on_host([*results, norm.running_mean, norm.running_var]), plan

    actual, plan = outcome(True)
    assert plan.kernels.count("batch_norm") > 1 + plan.recomputed.count("batch_norm")
    for got, wanted in zip(actual, outcome(False)[0], strict=True):
        assert_close(got, wanted, 1e-4)


@pytest.mark.parametrize("loss", ["plain", "log_softmax"])
def test_a_bad_label_in_a_slice_is_named_as_in_the_whole_and_changes_no_weight(loss):
    (x, weight, _), labels, _ = head_data(1, 127)
    labels[0, 100] = WORDS
    x, weight, labels = ndl.asarray(x), nn.Parameter(ndl.asarray(weight)), ndl.asarray(labels)
    optimizer, before = ndl.optim.SGD([weight], lr=1), weight.numpy()

    def step():
        LOSSES[loss](ndl, x @ weight, labels, None).backward()
        optimizer.step()
        optimizer.zero_grad()

    with pytest.raises(IndexError) as whole:
        step()
    captured = ndl.capture(step, smallest_budget(step))
    with pytest.raises(IndexError) as sliced:
        captured()
    assert captured.plan.splits and str(sliced.value) == str(whole.value)
    np.testing.assert_array_equal(weight.numpy(), before)


def test_a_maximum_is_compared_with_the_very_values_that_it_came_from():
    ndl.manual_seed(0)
    model = nn.Sequential(nn.Linear(300, 40), nn.Tanh(), nn.Linear(40, 700))
    x = ndl.randn(90, 300)
    assert_same_at_each_budget(gradients_of(model.parameters(), lambda: model(x).amax(0).sum()))


def written_in_part(h, w):
    out = h * 1
    out[:, 1:] += h[:, :-1]
    return out


# Each maps (B, T, T) to the same. Most mix rows in a way that a wrong split would not see.
OPS = [
    lambda h, w: (h @ w).tanh(),
    lambda h, w: ndl.linear(h, w.T, w[0]).relu(),
    lambda h, w: (h @ h).sin(),
    lambda h, w: (w @ h).sin(),
    lambda h, w: h.transpose(1, 2),
    lambda h, w: h.transpose(0, 1).reshape(h.shape),
    lambda h, w: h + h.transpose(1, 2),
    lambda h, w: h * ndl.flip(h, 1),
    lambda h, w: h + ndl.flip(h, 0),
    lambda h, w: h - h.mean(0),
    lambda h, w: h - h.mean(1, keepdims=True),
    lambda h, w: h - h.mean(2, keepdims=True),
    lambda h, w: h - h.mean((0, 1)),
    lambda h, w: h / (1 + (h * h).mean()),
    lambda h, w: h - h.amax(2, keepdims=True),
    lambda h, w: h + h[:1],
    lambda h, w: h + h[:, -1:],
    lambda h, w: h + ndl.softmax(h, 0),
    lambda h, w: h + ndl.softmax(h, 1),
    lambda h, w: h + ndl.softmax(h, 2),
    lambda h, w: h + ndl.attention(h, h, h, True),
    lambda h, w: nn.Dropout(0.1)(h),
    lambda h, w: ndl.layer_norm(h, w[0], w[1]),
    lambda h, w: ndl.cat([h[:, :1], h[:, 1:] - h[:, :-1]], 1),
    lambda h, w: h * (1 + (h[:, 1:] @ w).tanh().mean()),
    written_in_part,
]


def test_random_programs_that_mix_their_rows_keep_their_gradients():
    split = 0
    for seed in range(40):
        choice = random.Random(seed)
        ops = [
            choice.choice(OPS[: choice.choice([2, 99, 99])]) for _ in range(choice.randint(2, 7))
        ]
        batch, length = choice.choice([(1, 16), (1, 23), (3, 16), (4, 13)])
        ndl.manual_seed(seed)
        x = ndl.randn(batch, length, length, dtype="float64")
        weights = [nn.Parameter(ndl.randn(length, length, dtype="float64") / 4) for _ in "ab"]

        def loss_of(ops=ops, x=x, weights=weights):
            h = x @ weights[0] @ weights[1]
            for i, op in enumerate(ops):
                h = op(h, weights[i % 2])
            return (h.sin() * x).sum()

        plans = assert_same_at_each_budget(gradients_of(weights, loss_of), 1e-10)
        split += any(plan.splits for plan in plans)
    assert split >= 12
