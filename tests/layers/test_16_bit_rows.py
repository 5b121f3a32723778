"""The norms, softmax and cross-entropy on 16-bit floats, alone and beside float32."""

import numpy as np
import pytest
import torch
from rounding_support import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    NARROW,
    array_of,
    assert_rounded_once,
    drawn,
    values_of,
)
from torch.nn import functional

import pyneedle as ndl
from pyneedle import _core

# The dtypes of the input, the parameters and the output.
MIXES = [
    (BFLOAT16, FLOAT32, BFLOAT16),
    (FLOAT32, FLOAT32, BFLOAT16),
    (BFLOAT16, BFLOAT16, FLOAT32),
    (FLOAT16, FLOAT16, FLOAT16),
]


def channels_last(array):
    return array.permute((0, 2, 1)).contiguous().permute((0, 2, 1))


def assert_gradients(gradients, leaves, dtypes):
    for gradient, leaf, dtype in zip(gradients, leaves, dtypes, strict=True):
        assert_rounded_once(gradient, leaf.grad, dtype)


@pytest.mark.parametrize("centres", [True, False])
@pytest.mark.parametrize("shape", [(2100, 24), (3, 4099), (0, 8)])
@pytest.mark.parametrize(("inputs", "parameters", "outputs"), MIXES, ids=str)
def test_layer_and_rms_norm(inputs, parameters, outputs, shape, centres):
    x, x_leaf = drawn(inputs, *shape, mean=3)
    (weight, weight_leaf), (bias, bias_leaf) = (drawn(parameters, shape[1], seed=i) for i in (1, 2))
    grad, exact_grad = drawn(outputs, *shape, seed=3)
    addend, exact_addend = drawn(inputs, *shape, seed=4)
    if centres:
        output, statistics = _core.layer_norm(x, weight, bias, 1e-5, outputs)
        gradients = _core.layer_norm_backward(grad, x, weight, statistics, addend)
        expected = functional.layer_norm(x_leaf, shape[1:], weight_leaf, bias_leaf)
    else:
        output, statistics = _core.rms_norm(x, weight, 1e-5, outputs)
        gradients = _core.rms_norm_backward(grad, x, weight, statistics, addend)
        expected = functional.rms_norm(x_leaf, shape[1:], weight_leaf, 1e-5)
    assert_rounded_once(output, expected, outputs)
    assert statistics.dtype == FLOAT32
    torch.autograd.backward([expected, x_leaf], [exact_grad, exact_addend])
    count = len(gradients)
    leaves, dtypes = (x_leaf, weight_leaf, bias_leaf), (inputs, parameters, parameters)
    assert_gradients(gradients, leaves[:count], dtypes[:count])


@pytest.mark.parametrize("arrange", [channels_last, _core.Array.contiguous])
@pytest.mark.parametrize("shape", [(3, 21, 37), (2, 40, 1100)])
@pytest.mark.parametrize(
    ("dtype", "parameters"), [(BFLOAT16, FLOAT32), (FLOAT16, FLOAT16)], ids=str
)
def test_batch_norm(dtype, parameters, shape, arrange):
    x, x_leaf = drawn(dtype, *shape, mean=3)
    grad, exact_grad = drawn(dtype, *shape, seed=3)
    (weight, weight_leaf), (bias, bias_leaf) = (drawn(parameters, shape[1], seed=i) for i in (1, 2))
    running = [array_of(np.ones(shape[1]), parameters) for _ in range(2)]
    exact_running = [torch.ones(shape[1], dtype=torch.float64) for _ in range(2)]
    options = _core.BatchNormOptions(True, 0.1, 1e-5, True)
    output, statistics = _core.batch_norm(arrange(x), weight, bias, *running, options)
    expected = functional.batch_norm(x_leaf, *exact_running, weight_leaf, bias_leaf, True).relu()
    assert_rounded_once(output, expected, dtype)
    for ours, theirs in zip(running, exact_running, strict=True):
        assert_rounded_once(ours, theirs, parameters)
    expected.backward(exact_grad)
    gradients = _core.batch_norm_backward(grad, arrange(x), weight, bias, statistics, options)
    assert_gradients(gradients, (x_leaf, weight_leaf, bias_leaf), (dtype, parameters, parameters))


@pytest.mark.parametrize("arrange", [channels_last, _core.Array.contiguous])
@pytest.mark.parametrize("shape", [(3, 21, 13), (2, 24, 2100)])
@pytest.mark.parametrize(("inputs", "parameters", "outputs"), MIXES, ids=str)
def test_group_norm(inputs, parameters, outputs, shape, arrange):
    x, x_leaf = drawn(inputs, *shape, mean=3)
    grad, exact_grad = drawn(outputs, *shape, seed=3)
    (weight, weight_leaf), (bias, bias_leaf) = (drawn(parameters, shape[1], seed=i) for i in (1, 2))
    output, statistics = _core.group_norm(arrange(x), weight, bias, 3, 1e-5, outputs)
    expected = functional.group_norm(x_leaf, 3, weight_leaf, bias_leaf)
    assert_rounded_once(output, expected, outputs)
    expected.backward(exact_grad)
    gradients = _core.group_norm_backward(grad, arrange(x), weight, statistics, 3)
    assert_gradients(gradients, (x_leaf, weight_leaf, bias_leaf), (inputs, parameters, parameters))


@pytest.mark.parametrize("logarithm", [False, True])
@pytest.mark.parametrize(("shape", "axis"), [((5, 36), 1), ((2, 5001), 1), ((300, 19), 0)])
@pytest.mark.parametrize(
    ("inputs", "outputs"), [(BFLOAT16, BFLOAT16), (FLOAT16, FLOAT16), (BFLOAT16, FLOAT32)], ids=str
)
def test_softmax(inputs, outputs, shape, axis, logarithm):
    x, leaf = drawn(inputs, *shape)
    grad, exact_grad = drawn(outputs, *shape, seed=1)
    output = _core.softmax(x, axis, logarithm, outputs)
    assert_rounded_once(output, (leaf.log_softmax if logarithm else leaf.softmax)(axis), outputs)
    # Backward reads the output as it was rounded.
    y = torch.tensor(values_of(output))
    if logarithm:
        expected = exact_grad - y.exp() * exact_grad.sum(axis, keepdim=True)
    else:
        expected = y * (exact_grad - (exact_grad * y).sum(axis, keepdim=True))
    gradient = _core.softmax_backward(grad, output, axis, logarithm, inputs)
    assert_rounded_once(gradient, expected, inputs)


@pytest.mark.parametrize("smoothing", [0, 0.1])
@pytest.mark.parametrize("shape", [(700, 12), (3, 1031), (3, 5, 37)])
@pytest.mark.parametrize(
    ("dtype", "loss_dtype"), [(BFLOAT16, FLOAT32), (FLOAT16, FLOAT16)], ids=str
)
@pytest.mark.parametrize("has_labels", [True, False])
def test_cross_entropy(dtype, loss_dtype, shape, smoothing, has_labels):
    logits, leaf = drawn(dtype, *shape, scale=8)
    weight, exact_weight = drawn(dtype, shape[1], scale=0.1, mean=1)
    # The likeliest class, whose gradient is what little is left of 1 less its probability.
    exact_target = leaf.argmax(1) if has_labels else leaf.detach().float().softmax(1)
    target = ndl.Tensor(exact_target.numpy(), dtype="int64" if has_labels else "float32")._array
    options = None, weight, smoothing, _core.LossReduction.mean
    loss, statistics = _core.cross_entropy(logits, target, *options, loss_dtype)
    expected = functional.cross_entropy(
        leaf,
        exact_target if has_labels else exact_target.double(),
        exact_weight.detach(),
        label_smoothing=smoothing,
    )
    assert_rounded_once(loss, expected, loss_dtype)
    expected.backward()
    one = array_of(1, loss_dtype)
    gradient = _core.cross_entropy_backward(one, logits, target, statistics, *options)
    assert_rounded_once(gradient, leaf.grad, dtype, slack=1e-4)


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_a_float32_loss_makes_no_copy_of_16_bit_logits(dtype):
    logits, labels = array_of(np.zeros((64, 100)), dtype), ndl.zeros(64, dtype="int64")._array
    options = None, None, 0, _core.LossReduction.mean
    records = _core.testing.record(lambda: _core.cross_entropy(logits, labels, *options, FLOAT32))
    assert [record.kernel for record in records] == ["cross_entropy"]


def test_wrong_dtypes_are_refused():
    x = array_of(np.zeros((2, 3)), BFLOAT16)
    with pytest.raises(TypeError, match="cannot give int64"):
        _core.softmax(x, 1, False, np.dtype("int64"))
    with pytest.raises(TypeError, match=r"labels cannot be bfloat16.*pass integers"):
        _core.cross_entropy(x, array_of([0, 1], BFLOAT16), None, None, 0, _core.LossReduction.sum)
