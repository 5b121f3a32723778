"""Layers, optimisers and schedules give PyTorch's result, or an error."""

import copy
import itertools
import pickle

import numpy as np
import pytest
import torch
from support import assert_close, randn

import pyneedle as ndl
from pyneedle import nn, optim


def test_momentum_is_not_dampened():
    w = ndl.zeros(1, requires_grad=True)
    optimizer = optim.SGD([w], lr=1, momentum=0.9)
    for _ in range(2):
        w.backward()
        optimizer.step()
    assert w.item() == pytest.approx(-2.9)


@pytest.mark.parametrize("captured", [False, True])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {}),
        ("SGD", {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.1}),
        ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.5, "weight_decay": 0.1}),
        ("SGD", {"lr": 0.1, "dampening": 0.5}),
        ("Adam", {}),
    ],
)
def test_optimisers_have_torchs_defaults_and_first_step(name, options, captured):
    ours, theirs = ndl.zeros(3, requires_grad=True), torch.zeros(3, requires_grad=True)

    def stepper(w, optimizer):
        def step():
            ((w - 1) ** 2).sum().backward()
            optimizer.step()
            optimizer.zero_grad()

        return step

    step = stepper(ours, getattr(optim, name)([ours], **options))
    steps = ndl.capture(step) if captured else step
    their_steps = stepper(theirs, getattr(torch.optim, name)([theirs], **options))
    for _ in range(3):
        steps(), their_steps()
        assert_close(ours, theirs)


def test_the_running_variance_is_unbiased():
    ours, theirs = nn.BatchNorm1d(1, momentum=1), torch.nn.BatchNorm1d(1, momentum=1)
    x = np.float32([[0], [2]])
    ours(ndl.Tensor(x)), theirs(torch.tensor(x))
    assert_close(ours.eval()(ndl.Tensor(x)), theirs.eval()(torch.tensor(x)))
    assert_close(ours(ndl.Tensor(x)), [[-0.707105], [0.707105]])


@pytest.mark.parametrize(
    ("kind", "shape"), [(nn.BatchNorm1d, (1, 3)), (nn.BatchNorm2d, (1, 3, 1, 1))]
)
def test_batch_norm_does_not_train_on_one_value_a_channel(kind, shape):
    layer = kind(3)
    with pytest.raises(ValueError, match="one value a channel"):
        layer(ndl.ones(*shape))
    assert_close(layer.eval()(ndl.ones(*shape)), np.ones(shape))


SCHEDULES = {
    "StepLR": (3, 0.5),
    "MultiStepLR": ([0, 2, 5, 5], 0.5),
    "ExponentialLR": (0.9,),
    "LinearLR": (0.1, 1, 3),
    "CosineAnnealingLR": (4, 0.01),
    "LambdaLR": (lambda step: 1 / (1 + step),),
}


def rates(package, names, by_hand=None, reload_at=None):
    def start():
        parameter = ndl.zeros(1) if package is optim else torch.zeros(1)
        optimizer = package.SGD([parameter], lr=1.0)
        made = [getattr(package.lr_scheduler, n)(optimizer, *SCHEDULES[n]) for n in names]
        return optimizer, made

    (optimizer, schedules), found = start(), []
    for step in range(11):
        group = vars(optimizer) if package is optim else optimizer.param_groups[0]
        if step == by_hand and package is optim:
            optimizer.lr = 0.3
        elif step == by_hand:
            group["lr"] = 0.3
        if step == reload_at:
            states = [part.state_dict() for part in (optimizer, *schedules)]
            optimizer, schedules = start()
            for part, state in zip((optimizer, *schedules), states, strict=True):
                part.load_state_dict(state)
        optimizer.step()
        for schedule in schedules:
            schedule.step()
        found += schedules[-1].get_last_lr()
    return found


def test_a_warm_up_beside_a_decay():
    assert rates(optim, ["LinearLR", "ExponentialLR"])[:3] == pytest.approx([0.36, 0.567, 0.729])


@pytest.mark.parametrize(
    "names", [*itertools.product(SCHEDULES), *itertools.product(SCHEDULES, repeat=2)], ids="+".join
)
def test_schedules_match_torch_beside_each_other_and_a_rate_set_by_hand(names):
    for by_hand in (None, 2, 4):
        expected = pytest.approx(rates(torch.optim, names, by_hand), rel=1e-9, abs=1e-15)
        assert rates(optim, names, by_hand) == expected
        assert rates(optim, names, by_hand, reload_at=4) == expected


def test_a_finished_cosine_goes_on_along_a_longer_one():
    first, second = (optim.SGD([ndl.zeros(1)], lr=1.0) for _ in range(2))
    short, longer = optim.CosineAnnealingLR(first, 2), optim.CosineAnnealingLR(second, 6)
    short.step(), short.step()
    longer.load_state_dict(short.state_dict())
    second.load_state_dict(first.state_dict())
    longer.step()
    assert second.lr == pytest.approx(0.5)


@pytest.mark.parametrize("kind", [optim.SGD, optim.Adam, optim.AdamW, optim.Optimizer])
def test_an_optimiser_refuses_what_would_never_train_or_not_resume(kind):
    w = ndl.Tensor([1.0])
    with pytest.raises(ValueError, match="parameter 1 is the result of MulScalar"):
        kind([w, w * 0.5])
    with pytest.raises(ValueError, match="no parameters"):
        kind([])
    with pytest.raises(TypeError, match="not a set"):
        kind({w})


def test_only_a_parameter_or_a_tie_replaces_a_parameter():
    layer = nn.Linear(1, 1)
    with ndl.no_grad():
        cut_off = layer.bias.T
    for value in (ndl.ones(1, 1), np.ones((1, 1)), layer.weight * 2, cut_off):
        with pytest.raises(TypeError, match=r"Linear\.weight is a Parameter.*nn\.Parameter"):
            layer.weight = value
    layer.weight, layer.bias = nn.Parameter(ndl.ones(1, 1)), None
    assert [name for name, _ in layer.named_parameters()] == ["weight"]
    ndl.capture(layer)(ndl.ones(1, 1))
    with pytest.raises(TypeError, match="is a Parameter"):
        layer.weight = ndl.ones(1, 1)


def with_new_memory(model):
    model.table.weight.data = ndl.Tensor(randn(4, 2))
    return model


class Tied(nn.Module):
    def __init__(self, view=lambda weight: weight.T):
        super().__init__()
        self.head, self.table = nn.Linear(2, 4, bias=False), nn.Embedding(4, 2)
        self.head.weight = view(self.table.weight)


@pytest.mark.parametrize(
    "change",
    [
        copy.deepcopy,
        lambda model: pickle.loads(pickle.dumps(model)),
        lambda model: model.to("float64"),
        lambda model: copy.deepcopy(model.to("float64")).to("float32"),
        with_new_memory,
        lambda model: with_new_memory(copy.deepcopy(model)),
    ],
)
@pytest.mark.parametrize("view", [lambda w: w.T, lambda w: w[None].chunk(1)[0].squeeze(0).T])
def test_a_tie_through_a_view_holds(change, view):
    model = change(Tied(view))
    (table,) = model.parameters()
    optimizer, before = optim.Adam([table], lr=0.1), table.numpy()
    for step in (1, 2):
        model.head(ndl.ones(1, 2)).sum().backward()
        assert_close(table.grad, np.ones((4, 2)))
        optimizer.step()
        assert_close(model.head.weight, before.T - 0.1 * step, 1e-6)


def test_moving_half_of_a_tie_is_refused():
    model = Tied()
    with pytest.raises(ValueError, match="would lose the tie"):
        model.head.to("float64")
    assert model.head.weight.dtype == "float32"


def test_two_parameters_on_one_memory_are_told_how_to_tie():
    with pytest.raises(ValueError, match=r"share memory.*head\.weight = table\.weight\.T"):
        optim.Adam(Tied(lambda weight: nn.Parameter(weight.T)).parameters(), lr=0.1)
    whole = ndl.zeros(3, 2)
    left, right = nn.Parameter(whole[:, 0]), nn.Parameter(whole[:, 1])
    optimizer = optim.SGD([left, right])
    right.data = ndl.zeros(3)
    left.data = right.data
    with pytest.raises(ValueError, match="parameters 0 and 1 share memory"):
        optimizer.step()


@pytest.mark.parametrize("captured", [False, True])
@pytest.mark.parametrize("by_hand", [False, True])
@pytest.mark.parametrize(("ids", "labels"), [([0, 1], [0, 3]), ([0, 9], [0, 1])])
def test_a_bad_label_or_id_changes_no_weight(captured, by_hand, ids, labels):
    model = nn.Sequential(nn.Embedding(4, 2), nn.Linear(2, 3))
    optimizer = optim.Adam(model.parameters())

    def step(ids, labels):
        nn.CrossEntropyLoss()(model(ids), labels).backward()
        with ndl.no_grad():
            for parameter in model.parameters() if by_hand else ():
                parameter -= parameter.grad
        if not by_hand:
            optimizer.step()
        optimizer.zero_grad()

    step = ndl.capture(step) if captured else step
    before = [parameter.numpy() for parameter in model.parameters()]
    with pytest.raises(IndexError, match="out of range"):
        step(ndl.asarray(ids), ndl.asarray(labels))
    for parameter, values in zip(model.parameters(), before, strict=True):
        assert_close(parameter, values, 0)
    step(ndl.asarray([0, 1]), ndl.asarray([0, 1]))
    assert optimizer.t == (not by_hand) and (model[1].bias.numpy() != before[2]).all()


def test_cross_entropy_ignores_torchs_padding_label():
    logits, labels = randn(3, 4), np.array([1, -100, 2])
    expected = torch.nn.functional.cross_entropy(torch.tensor(logits), torch.tensor(labels))
    assert_close(ndl.cross_entropy(ndl.Tensor(logits), ndl.Tensor(labels)), expected)
