"""The optimisers' kernels, and short training runs."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from pyneedle import memory, nn, ops, optim
from pyneedle.check import reference
from pyneedle.check.probe import Probe, relative_error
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
    with probe.case("Adam with 8-bit state"):
        for start, history in zip(starts, grads, strict=True):
            _int8_adam(probe, start, history)


def _int8_adam(probe: Probe, start: Values, grads: list[Values]) -> None:
    """Each step must be exact for the moments that it finds, and leave them within one code."""
    parameter = probe.tensor(start, requires_grad=True)
    optimizer = optim.Adam([parameter], lr=0.25, state_dtype="int8")
    floats = optim.Adam([parameter], lr=0.25)

    def moments() -> list[Values]:
        floats.load_state_dict(optimizer.state_dict())
        return [each[parameter].numpy().astype("float64") for each in (floats.m, floats.v)]

    def require_near(m: Values, v: Values) -> None:
        coded_m, coded_v = moments()
        ratio, coded_ratio = m / np.sqrt(v), coded_m / np.sqrt(coded_v)
        probe.require(relative_error(coded_ratio, ratio) < 1 / 126, "a first moment is wrong")
        probe.require(np.abs(np.sqrt(coded_v / v) - 1).max() < 1 / 8, "a second moment is wrong")

    for step, grad in enumerate(grads, 1):
        before, (m, v) = parameter.numpy().astype("float64"), moments()
        parameter.grad = probe.tensor(grad)
        optimizer.step()
        m, v = 0.9 * m + 0.1 * grad, 0.999 * v + 0.001 * grad**2
        change = 0.25 * m / (1 - 0.9**step) / (np.sqrt(v / (1 - 0.999**step)) + 1e-8)
        probe.compare(f"the parameter of shape {start.shape}", parameter, before - change)
        require_near(m, v)
    optimizer.load_state_dict({**floats.state_dict(), "m.0": -m, "v.0": 2 * v})
    require_near(-m, 2 * v)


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
