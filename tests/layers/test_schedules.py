"""The fused kernels on other vector widths, on other grids, and from a recording."""

import numpy as np
import pytest
from support import randn, run_command

import pyneedle as ndl
from pyneedle import nn
from pyneedle._core import testing


@pytest.mark.cpu_schedule
def test_attention_and_lstm_with_eight_lanes():
    tests = "test_attention.py::test_common_and_lopsided_shapes", "test_recurrent.py::test_lstm"
    result = run_command(
        *("-m", "pytest", "-q", "-k", "not float64"),
        *(f"tests/layers/{test}" for test in tests),
        env={"PYNEEDLE_MAX_LANES": "8"},
    )
    assert result.returncode == 0, result.stdout


@pytest.fixture
def gradients():
    """A pass through every fused kernel, which leaves the gradients in the list it is given."""
    layers = nn.Transformer(40, 8, 1, num_head=2, sequence_len=70), nn.LSTM(40, 40)
    x = ndl.Tensor(randn(70, 9, 40))

    def run(results):
        nn.LogSoftmax(-1)(layers[1](layers[0](x)[0])[0]).backward(accumulate=False)
        results[:] = [x.grad, *(p.grad for layer in layers for p in layer.parameters())]

    return run


def assert_same_bits(gradients, results):
    expected = []
    gradients(expected)
    for got, wanted in zip(results, expected, strict=True):
        assert np.isfinite(wanted.numpy()).all()
        np.testing.assert_array_equal(got.numpy(), wanted.numpy())


def test_one_work_group_gives_the_same_bits(gradients):
    results = []
    before = testing.set_max_work_groups(1)
    try:
        gradients(results)
    finally:
        testing.set_max_work_groups(before)
    assert_same_bits(gradients, results)


def test_each_recorded_launch_can_be_repeated(gradients):
    results = []
    records = testing.record(lambda: gradients(results))
    fused = {"attention", "layer_norm", "lstm", "softmax"}
    assert {record.kernel for record in records} >= fused | {f"{name}_backward" for name in fused}
    for record in records:
        record.submit()
        if record.kernel.removesuffix("_backward") in fused:
            record.submit()
    assert_same_bits(gradients, results)
