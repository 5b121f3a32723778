"""Norms, losses and pooling under `create_graph`, against PyTorch's double backward."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import assert_close, exact, randn

import pyneedle as ndl

IMAGES, CHANNELS, PIXELS = (3, 4, 5, 7), (4,), (5, 7)


def constant(lib, values):
    return exact(values, requires_grad=False) if lib is ndl else torch.tensor(values)


def batch_norm(training, activation=None):
    def call(lib, x, weight, bias):
        running = [constant(lib, np.linspace(0.5, 2, 4)) for _ in range(2)]
        if lib is ndl:
            fused = {activation: True} if activation else {}
            return ndl.batch_norm(x, 5 * weight, bias, *running, training, **fused)
        y = F.batch_norm(x, *running, 5 * weight, bias, training)
        return getattr(F, activation)(y) if activation else y

    return call


def layer_norm(lib, x, weight, bias):
    return lib.layer_norm(x, *([] if lib is ndl else [PIXELS]), weight, bias) * x


def cross_entropy(reduction, has_labels=True, weighted=True):
    def call(lib, x, chances=None):
        labels = np.random.default_rng(0).integers(4, size=(3, *PIXELS))
        target = constant(lib, labels) if has_labels else chances
        weight = constant(lib, np.linspace(0.5, 2, 4)) if weighted else None
        options = {"reduction": reduction, "label_smoothing": 0.2 * weighted}
        return lib.cross_entropy(x, target, weight, ignore_index=1 if has_labels else -1, **options)

    return call


def norm(p):
    return lambda lib, x: (ndl if lib is ndl else torch).norm(x, p, 1)


CASES = {
    "batch_norm": (batch_norm(True), IMAGES, CHANNELS, CHANNELS),
    "batch_norm_relu": (batch_norm(True, "relu"), IMAGES, CHANNELS, CHANNELS),
    "batch_norm_eval": (batch_norm(False, "relu6"), IMAGES, CHANNELS, CHANNELS),
    "layer_norm": (layer_norm, IMAGES, PIXELS, PIXELS),
    "rms_norm": (lambda lib, x, weight: lib.rms_norm(x, PIXELS, weight, 0.1), IMAGES, PIXELS),
    "group_norm": (lambda lib, x, *rest: lib.group_norm(x, 2, *rest), IMAGES, CHANNELS, CHANNELS),
    "cross_entropy": (cross_entropy("mean", weighted=False), IMAGES),
    **{f"weighted_{way}": (cross_entropy(way), IMAGES) for way in ("mean", "sum", "none")},
    "probabilities": (cross_entropy("mean", has_labels=False), IMAGES, IMAGES),
    "mse_loss": (lambda lib, x, y: lib.mse_loss(x, y), PIXELS, PIXELS),
    "l1_loss": (lambda lib, x, y: lib.l1_loss(x, y), PIXELS, PIXELS),
    "bce_logits": (lambda lib, x, y: lib.binary_cross_entropy_with_logits(x, y), PIXELS, PIXELS),
    "max_pool": (lambda lib, x: lib.max_pool2d(x, (3, 2), (2, 1), 1), IMAGES),
    "avg_pool": (lambda lib, x: lib.avg_pool2d(x, (3, 2), (2, 1), 1), IMAGES),
    "adaptive_pool": (lambda lib, x: lib.adaptive_avg_pool2d(x, (3, 2)), IMAGES),
    **{f"norm_{p}": (norm(p), IMAGES) for p in (1, 2, 3)},
}


@pytest.mark.parametrize("name", CASES)
def test_a_gradient_penalty(name):
    call, *shapes = CASES[name]
    arrays = [randn(*shape, dtype="float64", seed=seed) for seed, shape in enumerate(shapes)]
    ours = [exact(array) for array in arrays]
    theirs = [torch.tensor(array, requires_grad=True) for array in arrays]

    (call(ndl, *ours) ** 3).sum().backward(create_graph=True)
    first = torch.autograd.grad((call(F, *theirs) ** 3).sum(), theirs, create_graph=True)
    for tensor, expected in zip(ours, first, strict=True):
        assert_close(tensor.grad, expected)
    sum((tensor.grad**2).sum() for tensor in ours).backward(accumulate=False)
    sum((gradient**2).sum() for gradient in first).backward()
    for tensor, reference in zip(ours, theirs, strict=True):
        assert_close(tensor.grad, reference.grad)
