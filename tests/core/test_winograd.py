"""Winograd's 3x3 conv. Only the CPU schedule has it."""

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings, strategies as st
from support import assert_close, output_of, randn

import pyneedle as ndl
from pyneedle import _core, nn
from pyneedle.autograd.value import wrap

TYPICAL = 8, 16, 16, 128, 128


class Problem:
    """One conv, whose three directions are called as the ops call them."""

    def __init__(self, images, height, width, channels, filters, padding=(1, 1)):
        self.padding = padding
        self.x = randn(images, height, width, channels)
        self.weight = randn(3, 3, channels, filters, seed=1)
        sides = (height + 2 * padding[0] - 2, width + 2 * padding[1] - 2)
        self.grad = randn(images, *sides, filters, seed=2)

    def launches(self, bias=None, relu=False, addends=(None, None)):
        options = _core.ConvOptions((1, 1), self.padding, (1, 1), 1)
        x, weight, grad, bias, x_so_far, weight_so_far = (
            None if values is None else ndl.Tensor(values)._array
            for values in (self.x, self.weight, self.grad, bias, *addends)
        )
        return (
            lambda: _core.conv(x, weight, options, bias, relu),
            lambda: _core.conv_input_gradient(grad, weight, x.shape, options, x_so_far),
            lambda: _core.conv_weight_gradient(x, grad, weight.shape, options, weight_so_far),
        )

    def results(self, **epilogue):
        return [wrap(launch()).numpy() for launch in self.launches(**epilogue)]

    def expected(self):
        x, weight = (torch.tensor(a).double().requires_grad_() for a in (self.x, self.weight))
        y = torch.conv2d(x.permute(0, 3, 1, 2), weight.permute(3, 2, 0, 1), padding=self.padding)
        y = y.permute(0, 2, 3, 1)
        y.backward(torch.tensor(self.grad).double())
        return [y.detach().numpy(), x.grad.numpy(), weight.grad.numpy()]

    def scratch(self):
        return [_core.testing.record(launch)[0].scratch[1] for launch in self.launches()]


def direct(function):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYNEEDLE_WINOGRAD", "0")
        return function()


def takes_winograd(problem):
    """Seen in the scratch that the output and the input's gradient ask for."""
    return (np.array(problem.scratch()) != direct(problem.scratch))[:2].all()


def on_cpu_schedule():
    return ndl.default_device().schedule == "cpu"


widths = st.sampled_from([16, 32, 48, 64, 80, 112, 144])
sides = st.integers(6, 13)


@settings(max_examples=30 if on_cpu_schedule() else 2)
@given(st.integers(5, 9), sides, sides, widths, widths, st.tuples(*[st.integers(0, 3)] * 2))
def test_sizes_and_paddings_match_pytorch(images, height, width, channels, filters, padding):
    problem = Problem(images, height, width, channels, filters, padding)
    assume(takes_winograd(problem) or not on_cpu_schedule())
    for actual, expected in zip(problem.results(), problem.expected(), strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize(
    "sizes",
    [(5, 45, 47, 48, 80), (2, 45, 47, 112, 160), (67, 4, 4, 528, 400)],
    ids=["blocks of tiles", "chunks of tiles", "chunks of columns and blocks of depth"],
)
def test_large_problems_take_passes_within_the_cap_and_keep_the_epilogue(sizes):
    problem = Problem(*sizes)
    y, x_grad, weight_grad = problem.expected()
    bias = 20 * randn(sizes[-1], seed=3)
    addends = [20 * randn(*grad.shape, seed=4) for grad in (x_grad, weight_grad)]
    actual = problem.results(bias=bias, relu=True, addends=addends)
    expected = np.maximum(y + bias, 0), x_grad + addends[0], weight_grad + addends[1]
    for ours, theirs in zip(actual, expected, strict=True):
        assert_close(ours, theirs)
    if on_cpu_schedule():
        cap = min(max(ndl.default_device().compute_units, 6), 32) << 20
        assert 0 < min(problem.scratch()[:2]) <= max(problem.scratch()) <= cap


def test_only_the_cpu_schedule_takes_it_and_only_where_it_pays():
    assert takes_winograd(Problem(*TYPICAL)) == on_cpu_schedule()
    for sizes in (
        (16, 16, 16, 3, 64),
        (16, 16, 16, 64, 72),
        (256, 2, 2, 64, 64),
        (1, 16, 16, 16, 16),
    ):
        problem = Problem(*sizes)
        assert problem.scratch() == direct(problem.scratch)


def test_runs_repeat_bit_for_bit_however_the_tasks_are_shared_out():
    problem = Problem(*TYPICAL)
    first = problem.results()
    cap = _core.testing.set_max_work_groups(1)
    try:
        np.testing.assert_equal(problem.results(), first)
    finally:
        _core.testing.set_max_work_groups(cap)
    for ours, theirs in zip(first, direct(problem.results), strict=True):
        assert np.array_equal(ours, theirs) != on_cpu_schedule()


def test_without_room_for_scratch_the_direct_kernel_runs(no_gc):
    problem = Problem(*TYPICAL)
    for launch, expected in zip(problem.launches(), problem.expected(), strict=True):
        ndl.memory.empty_cache()
        with ndl.memory.limit(ndl.memory.stats().reserved_bytes + (2 << 20)):
            actual = wrap(launch()).numpy()
        assert_close(actual, expected)
        if on_cpu_schedule():
            assert not np.array_equal(actual, wrap(launch()).numpy())


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_is_not_finite_stays_within_the_tiles_that_read_it(value):
    problem = Problem(*TYPICAL)
    problem.x[1, 4, 9, 5] = value
    y, _, weight_grad = problem.results()
    reached, allowed = np.zeros((2, *y.shape), bool)
    reached[1, 3:6, 8:11] = allowed[1, 0:8, 8:12] = True
    assert not np.isfinite(y[reached]).any() and np.isfinite(y[~allowed]).all()
    assert np.unique(np.nonzero(~np.isfinite(weight_grad))[2]).tolist() == [5]
    np.testing.assert_equal(~np.isfinite(direct(problem.results)[0]), reached)


def test_capture_folds_a_residual_and_a_relu_into_it():
    layer = nn.Conv(64, 64, 3, bias=False)
    x = ndl.Tensor(randn(16, 16, 16, 64), requires_grad=False).permute(0, 3, 1, 2)

    def block(x):
        with ndl.no_grad():
            return ndl.relu(layer(x) + x)

    step = ndl.capture(block)
    assert_close(step(x), direct(lambda: block(x)).numpy())
    assert step.plan.kernels == ("conv",)


def test_a_bad_switch_is_explained(monkeypatch):
    monkeypatch.setenv("PYNEEDLE_WINOGRAD", "off")
    with pytest.raises(ValueError, match='PYNEEDLE_WINOGRAD must be 0 or 1, not "off"'):
        Problem(1, 4, 4, 1, 1).results()


@pytest.mark.workstation
@pytest.mark.cpu_schedule
def test_the_avx2_tile_with_little_local_memory_stays_in_bounds():
    source = """
        import numpy as np
        import os
        import pyneedle as ndl

        def run(switch):
            os.environ["PYNEEDLE_WINOGRAD"] = switch
            random = np.random.default_rng(0)
            shapes = (7, 30, 31, 80), (3, 3, 80, 48), (7, 30, 31, 48)
            x, weight, grad = (ndl.Tensor(random.standard_normal(s, "float32")) for s in shapes)
            y = ndl.conv(x, weight)
            y.backward(grad)
            return y.numpy(), x.grad.numpy(), weight.grad.numpy()

        print(*(abs(a - b).max() / abs(b).max() for a, b in zip(run("1"), run("0"))))
    """
    variables = {
        "PYNEEDLE_MAX_LANES": "8",
        "CL_CONFIG_CPU_FORCE_LOCAL_MEM_SIZE": "32KB",
        "PYNEEDLE_DEBUG": "1",
        "PYNEEDLE_SCHEDULE": "cpu",
        "PYNEEDLE_DEVICE": "cpu",
    }
    errors = [float(error) for error in output_of(source, env=variables).split()]
    assert len(errors) == 3 and all(0 < error < 2e-5 for error in errors)
