"""The attention and LSTM kernels on bfloat16 and float16."""

import functools

import numpy as np
import pytest
import torch
from attention_support import fused, inputs, random_mask, reference
from support import LAYOUTS, assert_close, randn, run_command, tensor_in_layout
from torch.nn import functional

import pyneedle as ndl
from pyneedle import _core
from pyneedle._core import testing
from pyneedle.autograd.value import wrap

# The distance from 1 to the next value.
EPSILON = {"bfloat16": 2**-7, "float16": 2**-10}

either_dtype = pytest.mark.parametrize("dtype", EPSILON)


def in_float64(x):
    if torch.is_tensor(x):
        return x.detach().double().numpy()
    return (x if isinstance(x, ndl.Tensor) else wrap(x)).numpy().astype("float64")


def rounded(values, dtype):
    return values if values.dtype == bool else values.astype(dtype)


def our_results(function, arrays, seed, layout="contiguous"):
    """The value, and the gradient of each float array."""
    leaves = [tensor_in_layout(array, layout, array.dtype != bool) for array in arrays]
    output = function(*leaves)
    output.backward(tensor_in_layout(seed, layout, requires_grad=False))
    results = [output, *(leaf.grad for leaf in leaves if leaf.requires_grad)]
    assert [each.dtype for each in results] == [a.dtype for a in (seed, *arrays) if a.dtype != bool]
    return list(map(in_float64, results))


def torch_results(function, arrays, seed, dtype="float64"):
    def convert(array):
        if array.dtype == bool:
            return torch.tensor(array)
        return torch.tensor(array.astype("float64")).to(getattr(torch, dtype)).requires_grad_()

    leaves = list(map(convert, arrays))
    output = function(*leaves)
    output.backward(convert(seed))
    return [in_float64(each) for each in (output, *(x.grad for x in leaves if x.requires_grad))]


def assert_at_most_twice_the_error(ours, theirs, exact):
    for mine, other, wanted in zip(ours, theirs, exact, strict=True):
        assert np.linalg.norm(mine - wanted) <= 2 * np.linalg.norm(other - wanted)


def seed_for(q, v):
    return randn(*q.shape[:-1], v.shape[-1], seed=9).astype(q.dtype)


def check(dtype, q, k, v, *mask, layout="contiguous", causal=False):
    arrays = [*(rounded(array, dtype) for array in (q, k, v)), *mask]
    seed = seed_for(arrays[0], v)
    ours = our_results(functools.partial(fused, causal=causal), arrays, seed, layout)
    exact = torch_results(functools.partial(reference, causal=causal), arrays, seed)
    for mine, wanted in zip(ours, exact, strict=True):
        assert_close(mine, wanted, 1.5 * EPSILON[dtype])


@either_dtype
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("size", [32, 96])
def test_attention_is_as_exact_as_pytorchs(size, causal, dtype):
    arrays = [rounded(array, dtype) for array in inputs(128, 128, (size, size), (1, 1))]
    problem = arrays, seed_for(arrays[0], arrays[2])
    theirs = functools.partial(functional.scaled_dot_product_attention, is_causal=causal)
    assert_at_most_twice_the_error(
        our_results(functools.partial(fused, causal=causal), *problem),
        torch_results(theirs, *problem, dtype),
        torch_results(theirs, *problem),
    )


@either_dtype
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    "shape",
    [
        (70, 107, (13, 9), (2, 2)),
        (107, 65, (40, 72), (4, 2)),
        (3, 131, (21, 70), (4, 1)),
        (17, 5, (133, 1), (1, 1)),
        (35, 1700, (8, 8), (1, 1)),
    ],
    ids=str,
)
def test_attention_of_any_shape(shape, causal, dtype):
    check(dtype, *inputs(*shape), causal=causal)


@pytest.mark.parametrize("layout", LAYOUTS[1:])
def test_attention_in_any_layout(layout):
    check("bfloat16", *inputs(37, 53, (16, 10)), layout=layout)


@either_dtype
@pytest.mark.parametrize("kind", ["bool", "float32", "narrow"])
@pytest.mark.parametrize("shape", [(2, 3, 70, 107), (2, 1, 1, 107)], ids=str)
def test_attention_with_a_mask(shape, kind, dtype):
    mask = random_mask(shape, "bool" if kind == "bool" else "float32")
    check(dtype, *inputs(), rounded(mask, dtype) if kind == "narrow" else mask, causal=True)


@either_dtype
def test_attention_with_a_fixed_bias_and_hidden_blocks(dtype):
    q, k, v = (rounded(array, dtype) for array in inputs(70, 400))
    bias = randn(70, 400).astype(dtype)
    bias[:, :200] = bias[5] = -np.inf
    problem = (q, k, v), seed_for(q, v)
    exact = torch_results(lambda *x: reference(*x, torch.tensor(bias.astype("float64"))), *problem)
    k[..., :192, :] = v[..., :192, :] = np.nan
    ours = our_results(lambda *x: fused(*x, tensor_in_layout(bias, "contiguous", False)), *problem)
    for mine, wanted in zip(ours, exact, strict=True):
        assert_close(mine, wanted, 1.5 * EPSILON[dtype])


@either_dtype
def test_attention_drops_the_same_weights_as_in_float32(dtype):
    arrays = [rounded(array, dtype) for array in inputs(75, 70)]
    seed = seed_for(arrays[0], arrays[2])
    results = []
    for stored in (dtype, "float32"):
        ndl.manual_seed(0)
        problem = [array.astype(stored) for array in arrays], seed.astype(stored)
        results.append(our_results(functools.partial(fused, dropout=0.3), *problem))
    for mine, wanted in zip(*results, strict=True):
        assert_close(mine, wanted, 1.5 * EPSILON[dtype])


@either_dtype
@pytest.mark.parametrize("heads", [1, 4])
def test_attention_sums_in_float32(heads, dtype):
    """A 16-bit sum would lose each of the small terms beside the first."""
    terms = np.full((4096, 8), EPSILON[dtype] / 512)
    terms[0] = 1
    total = terms.sum(0).astype(dtype).astype("float64")
    assert (total > 1 + EPSILON[dtype]).all()
    grad = terms.reshape(heads, -1, 8).astype(dtype)
    one_key = [np.zeros(shape, dtype) for shape in (grad.shape, (1, 1, 8), (1, 1, 8))]
    np.testing.assert_array_equal(our_results(fused, one_key, grad)[3][0, 0], total)

    many_keys = np.zeros((2 * heads, 8), dtype), np.zeros(terms.shape, dtype), terms.astype(dtype)
    output = fused(*(tensor_in_layout(array, "contiguous") for array in many_keys))
    np.testing.assert_array_equal(in_float64(output)[0] * 4096, total)


@pytest.mark.parametrize("lengths", [(0, 3), (3, 0)])
def test_empty_attention(lengths):
    q, k, v = (rounded(array, "bfloat16") for array in inputs(*lengths))
    assert not any(each.any() for each in our_results(fused, (q, k, v), seed_for(q, v)))


def lstm_inputs(steps, batch, size):
    """`projected`, the weight, the first states, and a gradient for the states."""
    weight = randn(size, 4 * size) / max(size, 1) ** 0.5
    states = randn(batch, size), randn(batch, size, seed=1)
    return randn(steps, batch, 4 * size), weight, *states, randn(steps + 2, batch, size)


def as_array(values, layout="contiguous"):
    return tensor_in_layout(values, layout, requires_grad=False)._array


def our_lstm(arrays, precision=None, layout="contiguous"):
    """The states, and the gradients of `projected` and of the first states."""
    *operands, grad = (as_array(array, layout) for array in arrays)
    states, gates = _core.lstm(*operands, precision)
    return [states, *_core.lstm_backward(grad, operands[1], gates, precision)]


def torch_lstm(arrays, dtype="float64"):
    def run(projected, weight, h, c):
        identity, states = torch.eye(weight.shape[1], dtype=weight.dtype), [h]
        for step in projected:
            h, c = torch.lstm_cell(step, (h, c), identity, weight.T)
            states.append(h)
        return torch.stack([*states, c])

    states, for_projected, _, *rest = torch_results(run, arrays[:-1], arrays[-1], dtype)
    return [states, for_projected, *rest]


@either_dtype
@pytest.mark.parametrize(
    ("shape", "layout"),
    [((6, 5, 37), "stepped"), ((3, 50, 16), "transposed"), ((2, 3, 270), "contiguous")],
    ids=str,
)
def test_the_lstm_is_as_exact_as_pytorchs(shape, layout, dtype):
    arrays = [rounded(array, dtype) for array in lstm_inputs(*shape)]
    results = our_lstm(arrays, layout=layout)
    assert {result.dtype.name for result in results} == {dtype}
    ours = map(in_float64, results)
    assert_at_most_twice_the_error(ours, torch_lstm(arrays, dtype), torch_lstm(arrays))


@either_dtype
def test_the_lstm_rounds_a_float32_weight_as_it_packs_it(dtype):
    projected, weight, *rest = lstm_inputs(3, 4, 21)
    precision = _core.Precision(np.dtype(dtype), np.dtype("float32"))
    ours, expected = (
        our_lstm([rounded(projected, dtype), each, *rest], precision)
        for each in (weight, rounded(weight, dtype))
    )
    assert [result.dtype.name for result in ours] == ["float32", dtype, "float32", "float32"]
    exact = torch_lstm([projected, weight, *rest])
    for mine, same, wanted in zip(ours, expected, exact, strict=True):
        np.testing.assert_array_equal(in_float64(mine), in_float64(same))
        assert_close(in_float64(mine), wanted, 2 * EPSILON[dtype])


def test_an_lstm_of_mixed_dtypes_runs_in_float32():
    projected, weight, h, c, grad = lstm_inputs(3, 4, 21)
    arrays = rounded(projected, "bfloat16"), weight, rounded(h, "float16"), c, grad
    for mine, wanted in zip(our_lstm(arrays), torch_lstm(arrays), strict=True):
        assert mine.dtype == np.float32
        assert_close(wrap(mine), wanted)


@either_dtype
def test_the_lstm_carries_its_cell_in_float32(dtype):
    """The gates are open, and each step adds too little to change a 16-bit cell."""
    steps, small = 64, EPSILON[dtype] / 8
    projected = np.tile([30, 30, small, 0], (steps, 1, 1))
    arrays = projected, np.zeros((1, 4)), np.zeros((1, 1)), np.ones((1, 1))
    states, _ = _core.lstm(*(as_array(rounded(array, dtype)) for array in arrays))
    assert in_float64(states)[-1].item() == 1 + steps * small


@pytest.mark.parametrize("shape", [(0, 2, 3), (2, 0, 3), (2, 3, 0)], ids=str)
def test_an_empty_lstm(shape):
    _, _, h, c, grad = arrays = [rounded(array, "bfloat16") for array in lstm_inputs(*shape)]
    states, for_projected, *for_states = map(in_float64, our_lstm(arrays))
    assert for_projected.shape == arrays[0].shape
    np.testing.assert_array_equal(states[[0, -1]], np.float64([h, c]))
    np.testing.assert_array_equal(for_states, np.float64(grad[[0, -1]]))


def test_an_lstms_precision_must_name_floats():
    with pytest.raises(TypeError, match="must name floats, not int32"):
        our_lstm(lstm_inputs(1, 1, 1), _core.Precision(np.dtype("int32")))


@either_dtype
def test_no_operand_is_converted(dtype):
    q, k, v = (as_array(rounded(array, dtype)) for array in inputs(20, 30, heads=(1, 1)))
    projected, weight, h, c, grad = lstm_inputs(2, 3, 4)
    operands = list(map(as_array, (rounded(projected, dtype), weight, h, c)))
    grad = as_array(rounded(grad, dtype))
    options, precision = _core.AttentionOptions(1, False, 0), _core.Precision(np.dtype(dtype))

    def work():
        output, statistics = _core.attention(q, k, v, None, options)
        _core.attention_backward(output, q, k, v, None, output, statistics, options)
        _, gates = _core.lstm(*operands, precision)
        _core.lstm_backward(grad, operands[1], gates, precision)

    kernels = [record.kernel for record in testing.record(work)]
    assert kernels == ["attention", "attention_backward", "lstm", "lstm_backward"]


@pytest.mark.cpu_schedule
def test_on_the_pair_tile():
    result = run_command(
        *("-m", "pytest", "-q", __file__, "-k", "not pair_tile and not -float16"),
        env={"PYNEEDLE_BF16": "twin"},
    )
    assert result.returncode == 0, result.stdout
