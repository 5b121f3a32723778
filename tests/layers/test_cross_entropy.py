"""Class weights, smoothing, reductions and probabilities."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import LAYOUTS, assert_close, assert_matches_torch, exact, randn

import pyneedle as ndl
from pyneedle import nn

SHAPES = [(5,), (37, 5), (3000, 16), (2, 4101), (3, 6, 2), (3, 5, 7, 9), (9, 40, 300)]


def compare(logits, target, weight, layout="contiguous", **options):
    ours = None if weight is None else exact(weight)
    theirs = None if weight is None else torch.tensor(weight).double()
    assert_matches_torch(
        lambda *tensors: ndl.cross_entropy(*tensors, ours, **options),
        lambda *tensors: F.cross_entropy(*tensors, theirs, **options),
        logits,
        target,
        layout=layout,
    )


def case(shape, dtype="float32"):
    """Logits, labels and class weights."""
    axis = min(1, len(shape) - 1)
    labels = np.random.default_rng(0).integers(shape[axis], size=shape[:axis] + shape[axis + 1 :])
    weight = np.abs(randn(shape[axis], dtype=dtype, seed=1))
    return 3 * randn(*shape, dtype=dtype), np.asarray(labels), weight


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("shape", SHAPES)
def test_every_option(shape, reduction, dtype):
    logits, labels, weight = case(shape, dtype)
    for weights, smoothing in itertools.product((None, weight), (0, 0.2)):
        options = {"reduction": reduction, "label_smoothing": smoothing}
        compare(logits, labels, weights, ignore_index=1, **options)
        compare(logits, np.abs(randn(*shape, dtype=dtype, seed=2)), weights, **options)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_views(layout):
    compare(*case((3, 5, 4, 6)), layout, reduction="none", label_smoothing=1.0)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("shape", [(0, 5), (2, 5, 0), (2, 5, 9)])
def test_no_label_counts(shape, reduction):
    logits, labels, weight = case(shape)
    compare(logits, np.full_like(labels, -100), weight, reduction=reduction)


def test_a_bad_label_of_a_pixel_is_named():
    logits, labels, _ = case((3, 5, 40))
    labels[1, 7] = 5
    with pytest.raises(IndexError, match="label 5 at position 47 "):
        ndl.cross_entropy(exact(logits), exact(labels), reduction="none").numpy()


def test_the_layer_keeps_its_weight_as_state():
    logits, labels, weight = case((9, 5))
    options = {"ignore_index": 2, "reduction": "sum", "label_smoothing": 0.1}
    layer = nn.CrossEntropyLoss(exact(weight), **options)
    assert list(layer.state_dict()) == ["weight"] and not layer.parameters()
    theirs = torch.nn.CrossEntropyLoss(torch.tensor(weight).double(), **options)
    assert_matches_torch(layer, theirs, logits, labels)


def test_an_integer_in_the_weights_place_is_the_ignored_label():
    logits, labels, _ = case((9, 5))
    expected = F.cross_entropy(torch.tensor(logits), torch.tensor(labels), ignore_index=1)
    assert_close(ndl.cross_entropy(exact(logits), exact(labels), 1), expected)


@pytest.mark.parametrize("shape", [(200, 500), (4, 50, 500)])
def test_the_only_buffer_of_the_logits_size_is_their_gradient(shape):
    logits, labels, weight = map(exact, case(shape))
    if len(shape) > 2 and logits.device.schedule == "gpu":
        logits = exact(logits.numpy().swapaxes(1, 2).copy()).permute((0, 2, 1))
    before = ndl.memory.stats().live_bytes
    ndl.memory.reset_peak()
    ndl.cross_entropy(logits, labels, weight, label_smoothing=0.1).backward()
    assert ndl.memory.stats().peak_live_bytes - before < 1.2 * 4 * logits.size


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, y: ndl.cross_entropy(x, y, x[0, :2].detach()), r"weight has shape \(2,\)"),
        (lambda x, y: ndl.cross_entropy(x, y, nn.Parameter(x[0])), "get no gradient"),
        (lambda x, y: ndl.cross_entropy(x, y, label_smoothing=1.5), "between 0 and 1"),
        (lambda x, y: ndl.cross_entropy(x, y, reduction="max"), "reduction must be"),
        (lambda x, y: ndl.cross_entropy(x, x, ignore_index=0), "are probabilities"),
        (lambda x, y: ndl.cross_entropy(x, x.astype("int64")), "must be floats"),
        (lambda x, y: ndl.cross_entropy(x, y[:1]), r"\(2, 3\) and \(1,\)"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(ndl.ones(2, 3), ndl.Tensor([0, 1]))
