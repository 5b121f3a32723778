import numpy as np
import pytest
import torch
from support import LAYOUTS, assert_close, exact, randn, tensor_in_layout

import pyneedle as ndl
from pyneedle import _core, optim


def with_gradients(*gradients, layout="contiguous"):
    params = [exact(np.zeros_like(gradient)) for gradient in gradients]
    for parameter, gradient in zip(params, gradients, strict=True):
        parameter.grad = tensor_in_layout(gradient, layout, requires_grad=False)
    return params


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("max_norm", [0.25, 1e3, float("inf")])
def test_clipping_matches_torch(layout, max_norm):
    gradients = randn(5, 3), randn(), randn(0, 2), randn(4, dtype="float64")
    params = with_gradients(*gradients, layout=layout)
    references = [torch.zeros(g.shape, dtype=torch.float64) for g in gradients]
    for reference, gradient in zip(references, gradients, strict=True):
        reference.grad = torch.tensor(gradient.astype("float64"))
    norm = optim.clip_grad_norm([*params, params[0], ndl.Tensor([1.0])], max_norm)
    assert_close(norm, torch.nn.utils.clip_grad_norm_(references, max_norm), 1e-6)
    for parameter, reference in zip(params, references, strict=True):
        assert parameter.grad.dtype == parameter.dtype
        assert_close(parameter.grad, reference.grad, 1e-6)


def test_clipping_defaults_to_a_quarter_and_never_reads_on_the_host():
    (parameter,) = with_gradients(np.float32([3, 4]))
    # A recording refuses uploads and downloads.
    for launch in _core.testing.record(optim.SGD([parameter]).clip_grad_norm):
        launch.submit()
    assert_close(parameter.grad, [0.15, 0.2])


def test_clipping_scales_a_shared_gradient_once(course_mode):
    a, b = ndl.Tensor(np.float32([1, 2])), ndl.Tensor(np.float32([3, 4]))
    (a + b).sum().backward()
    assert optim.clip_grad_norm([a, b], 1).item() == 2
    assert_close(a.grad, [0.5, 0.5])
    assert_close(b.grad, [0.5, 0.5])


def test_clipping_edge_cases():
    assert optim.clip_grad_norm([ndl.Tensor([1.0])], 1).item() == 0
    zero, nan = with_gradients(np.float32([0, 0]), np.float32([np.nan, 1]))
    optim.clip_grad_norm(zero, 1)
    assert_close(zero.grad, [0, 0])
    assert np.isnan(optim.clip_grad_norm(nan, 1).item())
    assert np.isnan(nan.grad.numpy()).all()
    with pytest.raises(ValueError, match="max_norm must be at least 0, but is -1"):
        optim.clip_grad_norm(zero, -1)


OPTIMIZERS = {
    "adam": lambda params: optim.Adam(params, lr=0.1, weight_decay=0.1),
    "sgd": lambda params: optim.SGD(params, lr=0.1, momentum=0.9),
}


def take_steps(optimizer, count):
    (parameter,) = optimizer.params
    for _ in range(count):
        (parameter * parameter).sum().backward()
        optimizer.step()
    return parameter.numpy()


@pytest.mark.parametrize("course", [False, True])
@pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)
def test_state_follows_a_rebound_parameter(make, course):
    ndl.set_course_mode(course)
    expected = take_steps(make([ndl.Tensor(randn(4))]), 4)
    parameter = ndl.Tensor(randn(4).reshape(1, 4))
    optimizer = make([parameter])
    take_steps(optimizer, 2)
    parameter.data = parameter.data.reshape((4,))
    np.testing.assert_array_equal(take_steps(optimizer, 2), expected)

    parameter.data = ndl.Tensor(randn(3, 2))
    fresh = take_steps(make([ndl.Tensor(randn(3, 2))]), 2)
    np.testing.assert_array_equal(take_steps(optimizer, 2), fresh)


@pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)
def test_course_steps_keep_snapshots_and_gradients_and_leak_nothing(make, course_mode, no_gc):
    parameter = ndl.Tensor(randn(4))
    optimizer, snapshot = make([parameter]), parameter.detach()
    take_steps(optimizer, 1)
    assert_close(snapshot, randn(4), 0)
    assert_close(parameter.grad, 2 * randn(4), 0)
    before = ndl.memory.stats().live_bytes
    take_steps(optimizer, 5)
    assert ndl.memory.stats().live_bytes == before
