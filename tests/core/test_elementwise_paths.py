"""The layouts and programs at which the elementwise kernel's schedules change path."""

import operator

import numpy as np
import pytest
from hypothesis import given, strategies as st
from support import LAYOUTS, assert_close, exact, randn, tensor_in_layout

import pyneedle as ndl
from pyneedle import _core
from pyneedle._core import Opcode, Step
from pyneedle.autograd.value import wrap

DTYPES = ["float32", "float64", "int64"]


def whole_numbers(shape, dtype, seed=0):
    return (randn(*shape, seed=seed) * 9).astype("int64").astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("start", [0, 1, 4])
def test_flat_arrays_of_any_length_and_alignment(start, dtype):
    for size in (1, 2, 3, 4, 5, 7, 512, 513, 1024, 1028, 4099):
        a, b = (whole_numbers([start + size], dtype, seed) for seed in (0, 1))
        result = exact(a)[start:] - exact(b[start:])
        assert_close(result, a[start:] - b[start:], 0)
        assert_close(3 - result, 3 - (a[start:] - b[start:]), 0)


@given(
    st.lists(st.sampled_from([1, 2, 3, 4, 8, 13]), min_size=1, max_size=4),
    st.sampled_from([*DTYPES, "int32", "uint8"]),
    st.data(),
)
def test_operands_in_any_order_of_axes_and_broadcast(shape, dtype, data):
    def operand(seed):
        extents = [data.draw(st.sampled_from([n, n, n, 1])) for n in shape]
        order = data.draw(st.permutations(range(len(shape))))
        values = whole_numbers(extents, dtype, seed)
        stored = tensor_in_layout(
            values.transpose(order), data.draw(st.sampled_from(LAYOUTS)), False
        )
        return values, stored.permute(np.argsort(order).tolist())

    (a, ours_a), (b, ours_b) = operand(0), operand(1)
    assert_close(ours_a * ours_b, a * b, 0)
    np.testing.assert_array_equal((ours_a < ours_b).numpy(), a < b)


@pytest.mark.parametrize("shape", [(64, 132), (67, 132), (132, 67), (2,) * 8])
def test_a_transposing_copy(shape):
    values = randn(*shape)
    assert_close(ndl.Tensor(values).permute(range(len(shape))[::-1]), values.T, 0)


@given(st.integers(1, 5), st.integers(0, 6), st.sampled_from(DTYPES), st.data())
def test_any_program_keeps_each_value_until_its_last_use(arrays, constants, dtype, data):
    inputs = [whole_numbers([600], dtype, seed) for seed in range(arrays)]
    values = [*inputs, *range(constants)]
    arguments = [*(exact(array)._array for array in inputs), *range(constants)]
    steps = []
    for _ in range(data.draw(st.integers(1, 20 - len(values)))):
        name, count = data.draw(
            st.sampled_from([("negative", 1), ("subtract", 2), ("maximum", 2), ("where", 3)])
        )
        operands = [data.draw(st.integers(0, len(values) - 1)) for _ in range(count)]
        steps.append(Step(getattr(Opcode, name), *operands))
        values.append(getattr(np, name)(*(values[i] for i in operands)))
    result = wrap(_core.evaluate(steps, arguments))
    assert_close(result, np.broadcast_to(values[-1], 600), 0)


@pytest.mark.parametrize("shape", [(5, 3, 17, 19), (2, 7, 4, 4), (1, 2, 1, 9000)])
@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_images_with_few_channels_become_channels_last(shape, dtype):
    values = (np.arange(np.prod(shape)) % 251).astype(dtype).reshape(shape)
    last = ndl.Tensor(values, requires_grad=False).permute(0, 2, 3, 1)
    expected = values.transpose(0, 2, 3, 1)
    np.testing.assert_array_equal(last.numpy(), expected)
    assert last.sum().item() == expected.sum(dtype="int64")


@pytest.mark.parametrize("dtype", [*DTYPES, "int32", "uint8"])
@pytest.mark.parametrize(
    "shape", [(3, 1100), (1100, 3), (70, 45), (9, 8), (5, 37, 41), (40, 2, 2, 9), (3, 70, 64)]
)
def test_tiles_at_the_edges_of_any_pair_of_layouts(shape, dtype):
    values = whole_numbers(shape, dtype)
    for source in LAYOUTS:
        x = tensor_in_layout(values, source, False)
        for target in LAYOUTS:
            out = tensor_in_layout(np.zeros_like(values), target, False)
            out[...] = x
            out -= x[..., :1]
            out += x[0]
            assert_close(out, values - values[..., :1] + values[0], 0)
            assert_close(out.copy_(x.astype("float32")), values, 0)


@pytest.mark.parametrize("size", [1, 16, 70_001])
def test_logic_of_masks(size):
    a, b = (randn(3, size, seed=seed) > 0 for seed in (0, 1))
    for op in (operator.and_, operator.or_, operator.xor, operator.eq, lambda x, _: ~x):
        for part in (np.s_[:], np.s_[0], np.s_[:, :1], np.s_[:, ::-1]):
            assert_close(op(exact(a), exact(b)[part]), op(a, b[part]), 0)


@pytest.mark.parametrize("op", [operator.add, operator.mul])
@pytest.mark.parametrize(
    ("rows", "numbers"), [((1, 1027), (2100, 1)), ((70, 100, 301), (100, 1)), ((2**21 + 5,), ())]
)
def test_long_rows_with_one_number_each(op, rows, numbers):
    a, b = randn(*rows), randn(*numbers, seed=1)
    assert_close(op(exact(a), exact(b)), op(a, b), 0)
    assert_close(op(exact(b), tensor_in_layout(a, "offset")), op(b, a), 0)
