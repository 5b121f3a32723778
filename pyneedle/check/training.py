"""The optimisers' kernels, and short training runs."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from pyneedle import memory, nn, ops, optim
from pyneedle.check import reference
from pyneedle.check.probe import Probe
from pyneedle.check.reference import Values
from pyneedle.runtime import generators

# Each optimiser, which also gets a rate and a weight decay, and its formula.
_OPTIMIZERS: dict[str, tuple[Callable[..., optim.Optimizer], Callable[..., Values]]] = {
    "SGD": (optim.SGD, partial(reference.sgd, momentum=0)),
    "SGD with momentum": (partial(optim.SGD, momentum=0.9), partial(reference.sgd, momentum=0.9)),
    "Adam": (optim.Adam, partial(reference.adam, decoupled=False)),
    "AdamW": (optim.AdamW, partial(reference.adam, decoupled=True)),
}


def optimizers(probe: Probe) -> None:
    starts = [probe.randn(*shape) for shape in ((1,), (7, 19), (20_011,))]
    # Away from zero, where Adam's first step turns on a rounding error.
    grads = [[probe.randn(*p.shape, mean=mean) for mean in (8, 0, -2, 0)] for p in starts]
    for name, (make, formula) in _OPTIMIZERS.items():
        with probe.case(name):
            parameters = [probe.tensor(start, requires_grad=True) for start in starts]
            optimizer = make(parameters, lr=0.25, weight_decay=0.125)
            for step in zip(*grads, strict=True):
                for parameter, grad in zip(parameters, step, strict=True):
                    parameter.grad = probe.tensor(grad)
                optimizer.step()
            for parameter, start, history in zip(parameters, starts, grads, strict=True):
                expected = formula(start, history, lr=0.25, decay=0.125)
                probe.compare(f"the parameter of shape {start.shape}", parameter, expected)


def _follow_numpy(probe: Probe) -> None:
    x, labels = probe.randn(67, 19), probe.integers(5, 67)
    weights = [probe.randn(*shape, scale=0.2) for shape in ((19, 37), (37,), (37, 5), (5,))]
    parameters = [probe.tensor(weight, requires_grad=True) for weight in weights]
    optimizer = optim.SGD(parameters, lr=0.25)
    for step in range(10):
        features = ops.tanh(ops.linear(probe.tensor(x), parameters[0], parameters[1]))
        logits = ops.linear(features, parameters[2], parameters[3])
        loss = ops.cross_entropy(logits, probe.tensor(labels))
        loss.backward()
        optimizer.step()

        hidden, through_first = reference.linear(x, *weights[:2])
        scores, through_second = reference.linear(np.tanh(hidden), *weights[2:])
        expected, through_loss = reference.cross_entropy(scores, labels)
        for_features, *for_second = through_second(*through_loss(np.ones(())))
        _, *for_first = through_first(for_features / np.cosh(hidden) ** 2)
        pairs = zip(weights, for_first + for_second, strict=True)
        weights = [probe.rounded(weight - 0.25 * gradient) for weight, gradient in pairs]
        probe.compare(f"the loss of step {step}", loss, expected)
    for parameter, weight in zip(parameters, weights, strict=True):
        probe.compare(f"the parameter of shape {weight.shape}", parameter, weight)


def _train_conv_net(probe: Probe, images: Values, labels: Values) -> tuple[list[float], list[int]]:
    """Each step's loss, and the live bytes after it."""
    generators.manual_seed(0)
    device, dtype = probe.device, probe.dtype
    model = nn.Sequential(
        nn.Conv2d(1, 7, 3, padding=1, device=device, dtype=dtype),
        nn.BatchNorm2d(7, device=device, dtype=dtype),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Dropout(0.1),
        nn.Linear(7 * 5 * 5, 5, device=device, dtype=dtype),
    )
    optimizer = optim.Adam(model.parameters(), lr=0.01)
    losses, live = [], []
    for _ in range(30):
        loss = ops.cross_entropy(model(probe.tensor(images)), probe.tensor(labels))
        loss.backward()
        optimizer.step()
        losses.append(float(loss.item()))
        live.append(memory.stats(device).requested_bytes)
    return losses, live


def training(probe: Probe) -> None:
    with probe.case("an MLP beside NumPy"):
        _follow_numpy(probe)
    with probe.case("a conv net"):
        labels = probe.integers(5, 67)
        images = probe.randn(5, 1, 11, 11)[labels] + probe.randn(67, 1, 11, 11)
        losses, live = _train_conv_net(probe, images, labels)
        probe.require(
            losses[-1] < losses[0] / 10, f"the loss went from {losses[0]} to {losses[-1]}"
        )
        probe.require(live[-1] <= live[1], f"live bytes grew from {live[1]} to {live[-1]}")
        again, _ = _train_conv_net(probe, images, labels)
        probe.require(again == losses, "the same seed gave other losses")
