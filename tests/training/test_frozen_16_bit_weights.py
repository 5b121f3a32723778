"""Frozen weights in bfloat16, beside float32 activations and trained weights."""

import numpy as np
import pytest
import torch
from support import assert_close, randn
from torch.nn import functional

import pyneedle as ndl
from pyneedle import nn


def frozen(*shape):
    """The same values as our bfloat16 and as PyTorch's float64."""
    theirs = torch.tensor(0.05 * randn(*shape, seed=1)).bfloat16()
    return ndl.Tensor(
        theirs.float().numpy(), dtype="bfloat16", requires_grad=False
    ), theirs.double()


def rise_during(work):
    before = ndl.memory.stats().live_bytes
    ndl.memory.reset_peak()
    work()
    return ndl.memory.stats().peak_live_bytes - before


def check(ours, theirs, x_shape, weight_shape):
    """Values and the input's gradient. Returns the peak's rise, in float32 copies of the weight."""
    weight, reference = frozen(*weight_shape)
    x = ndl.Tensor(randn(*x_shape))
    their_x = torch.tensor(randn(*x_shape), dtype=torch.float64, requires_grad=True)
    expected = theirs(their_x, reference)
    expected.sin().sum().backward()

    def step():
        result = ours(x, weight)
        result.sin().sum().backward(accumulate=False)
        assert result.dtype == x.grad.dtype == "float32"
        results.append(result.detach())

    results, rises = [], []
    for run in step, ndl.capture(step):
        rises.append(rise_during(run) / (4 * weight.size))
        assert_close(results.pop(), expected)
        assert_close(x.grad, their_x.grad)
    return max(rises)


@pytest.mark.parametrize(
    ("ours", "theirs", "x_shape", "weight_shape"),
    [
        (
            lambda x, w: ndl.linear(x, w, w[0], relu=True),
            lambda x, w: (x @ w + w[0]).relu(),
            (2, 5, 500),
            (500, 9001),
        ),
        (
            lambda x, w: ndl.linear(x, w.T, w[:, 0], relu=True),
            lambda x, w: (x @ w.T + w[:, 0]).relu(),
            (10, 9001),
            (500, 9001),
        ),
        (lambda x, w: w @ x, lambda x, w: w @ x, (500, 3), (9001, 500)),
    ],
)
def test_a_product_does_not_widen_its_weight(ours, theirs, x_shape, weight_shape):
    assert check(ours, theirs, x_shape, weight_shape) < 0.75


@pytest.mark.cpu_schedule
@pytest.mark.parametrize(
    ("taps", "channels", "side", "groups"),
    [(1, 512, 3, 1), (5, 128, 5, 1), (3, 256, 4, 1), (3, 32, 24, 1), (3, 32, 8, 32)],
)
def test_a_conv_does_not_widen_its_weight(taps, channels, side, groups):
    copies = check(
        lambda x, w: ndl.conv2d(x, w, w[0, 0, 0], padding=taps // 2, groups=groups),
        lambda x, w: functional.conv2d(
            x, w.permute(3, 2, 0, 1), w[0, 0, 0], 1, taps // 2, 1, groups
        ),
        (1, channels, side, side),
        (taps, taps, channels // groups, channels),
    )
    # With few channels the images outweigh it. Those cases are for the other kernels' values.
    assert copies < 0.5 or channels == 32


def test_norms_give_float32():
    check(
        lambda x, w: ndl.rms_norm(
            ndl.layer_norm(ndl.group_norm(x, 2, w[0], w[1]), w[2], w[3]), w[4]
        ),
        lambda x, w: functional.rms_norm(
            functional.layer_norm(functional.group_norm(x, 2, w[0], w[1]), (48,), w[2], w[3]),
            (48,),
            w[4],
            np.finfo("float32").eps,
        ),
        (6, 48),
        (5, 48),
    )


ROWS, WIDTH, RANK = 16384, 256, 4


class Adapted(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(ROWS, WIDTH)
        self.head = nn.Linear(WIDTH, ROWS, bias=False)
        self.head.weight = self.table.weight.T
        self.bfloat16().requires_grad_(False)
        self.down = nn.Parameter(randn(WIDTH, RANK))
        self.up = nn.Parameter(ndl.zeros(RANK, WIDTH))

    def forward(self, ids):
        x = self.table(ids).float()
        return self.head(x + x @ self.down @ self.up)


@pytest.mark.parametrize("is_captured", [False, True])
def test_lora_on_a_frozen_tied_table_from_a_file(tmp_path, is_captured):
    ours, table = frozen(ROWS, WIDTH)
    ndl.save({"table.weight": ours.float(), "head.weight": ours.float().T}, tmp_path / "base")
    ids, labels = np.array([3, 9, 3, 1]), np.array([9, 3, 1, 7])

    def train():
        model = nn.skip_init(Adapted)
        model.load_state_dict(ndl.open_weights(tmp_path / "base"), "needle", strict=False)
        optimizer = ndl.optim.AdamW([model.down, model.up], lr=0.01)

        def step():
            ndl.cross_entropy(model(ndl.Tensor(ids)), ndl.Tensor(labels)).backward()
            optimizer.step()

        run = ndl.capture(step) if is_captured else step
        for _ in range(3):
            run()
        trained.extend([model.down, model.up])

    trained = []
    assert rise_during(train) < 0.95 * 4 * ROWS * WIDTH  # of which the table itself is half

    down = torch.tensor(randn(WIDTH, RANK), dtype=torch.float64, requires_grad=True)
    up = torch.zeros(RANK, WIDTH, dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.AdamW([down, up], lr=0.01)
    for _ in range(3):
        x = table[ids]
        optimizer.zero_grad()
        functional.cross_entropy((x + x @ down @ up) @ table.T, torch.tensor(labels)).backward()
        optimizer.step()
    assert_close(trained[0], down, 1e-3)
    assert_close(trained[1], up, 1e-3)
