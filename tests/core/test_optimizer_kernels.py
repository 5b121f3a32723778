import copy
import pickle

import numpy as np
import pytest
import torch
from rounding_support import BFLOAT16, array_of, values_of
from support import LAYOUTS, assert_close, randn, tensor_in_layout

import pyneedle as ndl
from pyneedle import _core


def needles_sgd(params):
    ndl.set_course_mode(True)
    optimizer = ndl.optim.SGD(params, 1.0, 0.9)
    ndl.set_course_mode(False)
    return optimizer


SHAPES = [(), (0,), (1,), (2, 1, 3), (17, 5), (70_001,), *[(n,) for n in range(2, 110)]]
OPTIMIZERS = {
    "adam": (lambda p: ndl.optim.Adam(p, 0.01), lambda p: torch.optim.Adam(p, 0.01)),
    "adam_with_options": (
        lambda p: ndl.optim.Adam(p, 0.1, 0.0, 0.9, 1e-3, 0.1),
        lambda p: torch.optim.Adam(p, 0.1, (0.0, 0.9), 1e-3, 0.1),
    ),
    "sgd": (lambda p: ndl.optim.SGD(p, 0.1), lambda p: torch.optim.SGD(p, 0.1)),
    "sgd_with_momentum": (
        lambda p: ndl.optim.SGD(p, 0.1, 0.9, weight_decay=0.01),
        lambda p: torch.optim.SGD(p, 0.1, 0.9, weight_decay=0.01),
    ),
    # needle's (1 - momentum) on the gradient is the same as on the rate.
    "sgd_as_needle": (needles_sgd, lambda p: torch.optim.SGD(p, 0.1, 0.9)),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_steps_match_pytorch_in_any_layout_and_with_skipped_gradients(name, dtype):
    starts = [randn(*shape, dtype=dtype) for shape in SHAPES]
    ours = [tensor_in_layout(start, LAYOUTS[i % 5]) for i, start in enumerate(starts)]
    theirs = [torch.tensor(start, dtype=torch.float64, requires_grad=True) for start in starts]
    views = [parameter.detach() for parameter in ours]
    optimizers = OPTIMIZERS[name][0](ours), OPTIMIZERS[name][1](theirs)
    for step in range(1, 5):
        for i, (parameter, reference) in enumerate(zip(ours, theirs, strict=True)):
            gradient = randn(*parameter.shape, dtype=dtype, seed=step)
            if (i + step) % 7:
                parameter.grad = tensor_in_layout(gradient, LAYOUTS[(i + step) % 5], False)
                reference.grad = torch.tensor(gradient, dtype=torch.float64)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    for view, reference in zip(views, theirs, strict=True):
        assert_close(view, reference)


def test_each_parameter_counts_its_own_steps():
    a, b = ndl.ones(1, requires_grad=True), ndl.ones(1, requires_grad=True)
    optimizer = ndl.optim.Adam([a, b], lr=0.01)
    for parameter in (a, b):
        parameter.grad = ndl.ones(1) / 2
        optimizer.step()
    assert (a.item(), b.item(), optimizer.t) == (pytest.approx(0.98), pytest.approx(0.99), 2)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_step_is_one_launch_that_allocates_nothing_and_spares_the_gradients(name):
    parameters = [ndl.Tensor(randn(n, 3)) for n in range(1, 100)]
    for parameter in parameters:
        parameter.grad = ndl.ones_like(parameter)
    optimizer = OPTIMIZERS[name][0](parameters)
    assert len(_core.testing.record(optimizer.step)) == 1
    ndl.memory.reset_peak()
    before = ndl.memory.stats().live_bytes
    optimizer.step()
    assert ndl.memory.stats().peak_live_bytes == before
    assert_close(parameters[-1].grad, np.ones((99, 3)))


def test_a_wrong_gradient_changes_no_parameter():
    good, bad = ndl.ones(2, requires_grad=True), ndl.ones(3, requires_grad=True)
    good.grad, bad.grad = ndl.ones(2), ndl.ones(4)
    with pytest.raises(ValueError, match=r"\(4,\).*\(3,\)"):
        ndl.optim.Adam([good, bad]).step()
    assert_close(good, np.ones(2), 0)


def to_bfloat16(values):
    return torch.as_tensor(values, dtype=torch.float32).bfloat16()


def check_adam_on_bfloat16(size, windows):
    """Each window of 64 elements must follow PyTorch's Adam, rounded to bfloat16 each step."""
    # The moments are bfloat16 too, which reaches past 2^31 elements in less memory.
    parameter, gradient, m, v = (
        _core.full(ndl.default_device(), (size,), BFLOAT16, 0) for _ in range(4)
    )
    steps, rate = ndl.zeros(dtype="int64")._array, ndl.init.constant(c=0.25)._array

    def write(array, start, values):
        array.slice(0, start, 64, 1).assign(array_of(values, BFLOAT16))

    def read(array, start):
        return torch.tensor(values_of(array.slice(0, start, 64, 1))).float()

    references = {start: to_bfloat16(randn(64, seed=start)).float() for start in windows}
    optimizer = torch.optim.Adam(references.values(), lr=0.25)
    for start, reference in references.items():
        write(parameter, start, reference)
    for step in range(1, 4):
        for start, reference in references.items():
            reference.grad = to_bfloat16(randn(64, seed=start + step)).float()
            write(gradient, start, reference.grad)
        _core.adam_step([(parameter, gradient, m, v, steps)], rate, 0.9, 0.999, 1e-8, 0, False)
        optimizer.step()
        for start, reference in references.items():
            state = optimizer.state[reference]
            for ours, theirs in (
                (parameter, reference),
                (m, state["exp_avg"]),
                (v, state["exp_avg_sq"]),
            ):
                theirs.copy_(theirs.bfloat16())
                # One unit in the last place; a missed step would be off by about 0.25.
                torch.testing.assert_close(read(ours, start), theirs, rtol=2**-7, atol=1e-6)
                theirs.copy_(read(ours, start))  # a tie that rounded the other way must not grow
    for start in windows[1:]:
        assert not read(parameter, start - 64).any()


def test_adam_on_16_bit_storage():
    check_adam_on_bfloat16(100_006, [0, 32768 - 32, 100_006 - 64])


@pytest.mark.full
def test_adam_past_two_to_the_31_elements():
    size = 2**31 + 100_006
    check_adam_on_bfloat16(size, [0, 2**30 - 32, 2**31 - 32, size - 64])


def sgd_on(*pairs):
    """The kernel's step at a rate of 1, as C++ calls it. An optimiser refuses shared memory."""
    slots = [(parameter._array, grad._array, None, None, None) for parameter, grad in pairs]
    rate = ndl.ones()._array
    return lambda: _core.sgd_step(slots, rate, 0, 0, 0)


@pytest.mark.parametrize("view", [lambda a: a.transpose(), lambda a: a[:, :3]])
def test_parameters_that_share_memory_both_update_it(view):
    whole = ndl.Tensor(ndl.zeros(512, 1024))
    part = ndl.Tensor(view(whole))
    step = sgd_on((whole, ndl.ones_like(whole)), (part, view(ndl.ones_like(whole))))
    assert [r.kernel for r in _core.testing.record(step)].count("sgd") == 2
    for _ in range(20):
        step()
    assert_close(part, np.full(part.shape, -40), 0)


def test_a_gradient_may_lie_on_its_parameter():
    values = ndl.Tensor(np.arange(100_000, dtype="float32"))
    parameter = ndl.Tensor(values[1:])
    parameter.grad = values[:-1].detach()
    ndl.optim.SGD([parameter], lr=1).step()
    assert_close(parameter, np.ones(99_999), 0)


def test_no_room_to_copy_a_gradient_leaves_tied_parameters_as_they_were():
    whole = ndl.Tensor(ndl.zeros(4, 8))
    part = ndl.Tensor(whole.transpose())
    step = sgd_on((whole, ndl.ones(4, 8)), (part, ndl.ones(8, 4)))
    step()
    _core.testing.refuse_allocations_after(0)
    try:
        with pytest.raises(ndl.OutOfMemoryError):
            step()
    finally:
        _core.testing.refuse_allocations_after(-1)
    assert_close(whole, np.full((4, 8), -2), 0)


@pytest.mark.parametrize("granted", [0, 1])
def test_no_room_to_copy_a_slice_leaves_the_other_slices_as_they_were(granted):
    whole = ndl.zeros(4, 8)
    halves = [ndl.Tensor(half) for half in whole.chunk(2, 1)]
    for half in halves:
        half.grad = ndl.ones(4, 4)
    optimizer = ndl.optim.SGD(halves, lr=1)
    optimizer.step()
    _core.testing.refuse_allocations_after(granted)
    try:
        with pytest.raises(ndl.OutOfMemoryError):
            optimizer.step()
    finally:
        _core.testing.refuse_allocations_after(-1)
    assert_close(whole, np.full((4, 8), -1), 0)


def test_backward_leaves_gradients_in_the_layout_that_a_step_needs():
    weight = ndl.Tensor(randn(30, 20))
    (ndl.ones(5, 20) @ weight.transpose()).sum().backward()
    assert [r.kernel for r in _core.testing.record(ndl.optim.Adam([weight]).step)] == ["adam"]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_copied_optimizer_goes_on_as_the_original_does(clone):
    def step(optimizer):
        (weight,) = optimizer.params
        (weight**2).sum().backward()
        optimizer.step()
        return weight.numpy()

    optimizer = ndl.optim.Adam([ndl.Tensor(randn(5))], lr=0.1)
    step(optimizer)
    twin, device = clone((optimizer, ndl.device()))
    assert device is ndl.device()
    np.testing.assert_array_equal(step(twin), step(optimizer))
