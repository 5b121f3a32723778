import numpy as np
import pytest
import torch
from support import LAYOUTS, assert_close, assert_matches_torch, exact, randn

import pyneedle as ndl
from pyneedle import nn

ACTIVATIONS = [("GELU", ()), ("GELU", ("tanh",)), ("SiLU", ()), ("Sigmoid", ()), ("Tanh", ())]
LOSSES = ["MSELoss", "L1Loss", "BCELoss", "BCEWithLogitsLoss"]


def pair(name, *arguments, **options):
    return [getattr(module, name)(*arguments, **options) for module in (nn, torch.nn)]


def probabilities(*shape, seed=0, dtype="float32"):
    return 1 / (1 + np.exp(randn(*shape, seed=seed, dtype=dtype)))


@pytest.mark.parametrize(("name", "arguments"), ACTIVATIONS)
@pytest.mark.parametrize("course", [False, True])
def test_activations(name, arguments, course):
    ndl.set_course_mode(course)
    layers = pair(name, *arguments)
    for layout in LAYOUTS:
        assert_matches_torch(*layers, 3 * randn(5, 37), layout=layout)
    assert_matches_torch(*layers, 3 * randn(70, dtype="float64"))
    assert_matches_torch(*layers, randn(0, 3))
    assert_matches_torch(*layers, np.float32([np.nan, np.inf, -np.inf, 0, 200, -200]))


@pytest.mark.parametrize(
    ("name", "arguments"), [*ACTIVATIONS, ("MSELoss", ()), ("BCEWithLogitsLoss", ())]
)
def test_second_derivatives(name, arguments):
    values = randn(9, dtype="float64")
    x, reference = exact(values), torch.tensor(values, requires_grad=True)
    ours, theirs = (
        layer(t, t * t) if name in LOSSES else layer(t).sum()
        for layer, t in zip(pair(name, *arguments), (x, reference), strict=True)
    )
    ours.backward(create_graph=True)
    x.grad.sum().backward(accumulate=False)
    torch.autograd.grad(theirs, reference, create_graph=True)[0].sum().backward()
    assert_close(x.grad, reference.grad)


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("course", [False, True])
def test_losses(name, reduction, course):
    ndl.set_course_mode(course)
    layers = pair(name, reduction=reduction)
    prediction, target = probabilities(7, 19), probabilities(7, 19, seed=1)
    for layout in LAYOUTS:
        assert_matches_torch(*layers, prediction, target, layout=layout)
    assert_matches_torch(*layers, prediction.astype("float64"), target, tolerance=2e-7)
    assert_matches_torch(*layers, prediction[:0], target[:0])


@pytest.mark.parametrize(
    ("name", "predictions"),
    [
        ("BCELoss", [0, 1]),
        ("BCEWithLogitsLoss", [-200, 0, 200]),
        ("BCEWithLogitsLoss", [np.nan, np.inf, -np.inf]),
        ("MSELoss", [np.nan, np.inf, 1]),
        ("L1Loss", [np.inf, -np.inf, 1]),
    ],
)
@pytest.mark.parametrize("target", [0, 1])
def test_extreme_predictions(name, predictions, target):
    ours, theirs = pair(name, reduction="none")
    targets = np.full(len(predictions), target)
    assert_matches_torch(ours, lambda x, y: theirs(x, y.double()), np.float32(predictions), targets)


@pytest.mark.parametrize("ignored", [-100, 0, 3])
@pytest.mark.parametrize("shape", [(9, 5), (2, 5, 7), (3, 5, 2, 4)])
def test_cross_entropy_passes_over_the_ignored_label(shape, ignored):
    labels = np.random.randint(5, size=(shape[0], *shape[2:]))
    labels.flat[::3] = ignored
    layers = pair("CrossEntropyLoss", ignore_index=ignored)
    assert_matches_torch(*layers, randn(*shape), labels, layout="stepped")


def test_cross_entropy_at_its_edges():
    layers = pair("CrossEntropyLoss")
    assert_matches_torch(*layers, np.float32([[-np.inf, 0, 0]]), np.array([1]))
    assert_matches_torch(*layers, randn(2, 3), np.array([-100, -100]))


def test_bad_arguments():
    x = ndl.Tensor(randn(4, 1))
    with pytest.raises(ValueError, match=r"one shape, but got \(4, 1\) and \(4,\)"):
        nn.MSELoss()(x, x[:, 0])
    with pytest.raises(TypeError, match="not int64"):
        nn.L1Loss()(x.astype("int64"), x)
    with pytest.raises(ValueError, match="'average'"):
        nn.BCELoss(reduction="average")
    with pytest.raises(ValueError, match="'erf'"):
        nn.GELU("erf")
    with pytest.raises(ValueError, match=r"need labels of shape \(2, 5\), but got \(2, 3\)"):
        nn.CrossEntropyLoss()(ndl.Tensor(randn(2, 3, 5)), ndl.init.zeros(2, 3))
