"""Strided arrays: views, broadcasting, dtypes and 64-bit sizes."""

import numpy as np
import pytest
from hypothesis import given, strategies as st
from hypothesis.extra import numpy as hnp
from support import LAYOUTS, assert_close, randn, tensor_in_layout

import pyneedle as ndl

DTYPES = ("bool", "uint8", "int32", "int64", "float32", "float64")
shapes = hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=6)


@pytest.mark.parametrize(
    "index", [np.s_[-3:], np.s_[-1], np.s_[:-2, -1], np.s_[-9:9], np.s_[::-2], np.s_[-1:-4:-1, ...]]
)
def test_negative_indices_agree_with_numpy(index):
    values = randn(5, 4)
    np.testing.assert_array_equal(ndl.Tensor(values)[index].numpy(), values[index])


@given(st.data(), shapes, st.sampled_from(LAYOUTS))
def test_basic_indexing_and_its_gradient_agree_with_numpy(data, shape, layout):
    index = data.draw(hnp.basic_indices(shape, allow_newaxis=True, max_dims=6))
    values, expected = randn(*shape), np.zeros(shape)
    tensor = tensor_in_layout(values, layout)
    part = tensor[index]
    assert part._array.buffer_id == tensor._array.buffer_id
    assert_close(part, values[index], 0)
    part.backward()
    expected[index] = 1
    assert_close(tensor.grad, expected, 0)


@given(
    hnp.mutually_broadcastable_shapes(num_shapes=2, max_dims=4, min_side=0, max_side=19),
    st.tuples(st.sampled_from(DTYPES), st.sampled_from(DTYPES)),
    st.sampled_from(LAYOUTS),
)
def test_broadcasting_and_promotion_agree_with_numpy(course_mode, broadcast, dtypes, layout):
    a, b = (
        np.asarray(np.abs(randn(*shape, seed=seed) * 3).round(), dtype)
        for seed, (shape, dtype) in enumerate(zip(broadcast.input_shapes, dtypes, strict=True))
    )
    result = tensor_in_layout(a, layout, False) * tensor_in_layout(b, "contiguous", False)
    assert result.dtype == np.result_type(*dtypes)
    assert_close(result, np.multiply(a, b, dtype=result.dtype), 0)


@given(st.permutations([1, 2, 3, 4]), st.sampled_from([(24,), (2, 12), (4, -1, 2), (1, 3, 8, 1)]))
def test_reshape_is_a_view_exactly_when_numpys_is(extents, shape):
    order = np.argsort(extents)
    values = randn(*extents)
    tensor = ndl.Tensor(values)
    result, expected = tensor.permute(order).reshape(shape), values.transpose(order).reshape(shape)
    assert_close(result, expected, 0)
    assert (result._array.buffer_id == tensor._array.buffer_id) == np.shares_memory(
        values, expected
    )


@given(st.data(), st.sampled_from(["sum", "mean", "max", "min"]), st.sampled_from(LAYOUTS))
def test_reductions_agree_with_numpy(data, name, layout):
    shape = data.draw(
        st.permutations(data.draw(st.sampled_from([(3, 17, 300), (70, 1, 5), (2, 2)])))
    )
    axes = data.draw(hnp.valid_tuple_axes(len(shape)))
    values = randn(*shape)
    result = getattr(tensor_in_layout(values, layout), name)(axis=axes)
    assert_close(result, getattr(values.astype("float64"), name)(axes))


@pytest.mark.parametrize("n", [1, 31, 33, 255, 257, 1025, 65537, 20_000_001])
def test_sums_are_trees(n):
    ones = ndl.ones(1).broadcast_to((n,))
    assert ones.astype("int32").sum().item() == n
    assert (ones * 0.1).sum().item() == pytest.approx(n * 0.1, rel=1e-6)
    columns = ndl.init.constant(1, 4, c=0.1).broadcast_to((n // 8 + 1, 4))
    assert_close(columns.sum(0), np.full(4, (n // 8 + 1) * 0.1), 1e-6)


def test_argmax_takes_the_first_largest_or_a_nan():
    values = randn(7, 600)
    values[1, [300, 500]] = 50
    values[2, 400] = np.nan
    for axis in (None, 0, -1):
        assert_close(ndl.Tensor(values).argmax(axis), values.argmax(axis))


@pytest.mark.parametrize("count", [1, 63, 64, 65, 2**16 - 1, 2**16, 2**16 + 1, 5 * 2**16 + 77])
def test_host_copies_move_exactly_their_bytes_at_any_alignment(count):
    source = np.random.default_rng(count).integers(1, 256, count + 3, "uint8")[3:]
    x, target = ndl.zeros(count + 2, dtype="uint8"), np.zeros(count + 6, "uint8")
    x[1:-1]._array.upload(source)
    x[1:-1]._array.download(target[5:-1])
    assert np.array_equal(x.numpy(), np.pad(source, 1))
    assert np.array_equal(target, np.pad(source, (5, 1)))


def test_offsets_are_64_bit():
    # Only the touched pages of this buffer become real memory.
    tensor = ndl.empty(4, 2**30, dtype="uint8")
    column = tensor[:, -1]
    assert column[3]._array.offset == 2**32 - 1
    column._array.assign(ndl.Tensor([1, 2, 3, 4], dtype="uint8")._array)
    assert [tensor[row, -1:].item() for row in range(4)] == [1, 2, 3, 4]
    assert column.sum().item() == 10
    del tensor, column
    ndl.memory.empty_cache()


def test_a_reduction_passes_two_to_the_31_elements():
    assert ndl.ones(dtype="int64").broadcast_to((46341, 46341)).sum().item() == 46341**2


@pytest.mark.parametrize(
    ("shape", "strides", "offset"),
    [((7,), (1,), 0), ((2,), (-1,), 0), ((2,), (2**62,), 2**62), ((3, 3), (2**62, 1), 0)],
)
def test_a_view_cannot_reach_outside_its_buffer(shape, strides, offset):
    with pytest.raises(ValueError, match="outside its buffer of 6"):
        ndl.ones(6)._array.as_strided(shape, strides, offset)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda x: x + ndl.ones(4), ValueError, r"\(2, 3\) and \(4,\)"),
        (lambda x: x @ x, ValueError, r"\(2, 3\) and \(2, 3\)"),
        (lambda x: x.reshape((4,)), ValueError, r"\(2, 3\).*\(4,\)"),
        (lambda x: x.broadcast_to((3,)), ValueError, r"\(2, 3\) to \(3,\)"),
        (lambda x: x.reshape((1,) * 8 + (6,)), ValueError, "at most 8 axes"),
        (lambda x: x.sum(2), IndexError, "axis 2"),
        (lambda x: x.sum((1, -1)), ValueError, "twice"),
        (lambda x: x[:0].max(), ValueError, "empty"),
        (lambda x: x[-3], IndexError, "index -3 .* size 2"),
        (lambda x: x[0, 0, 0], IndexError, "too many"),
        (lambda x: x.item(), ValueError, r"\(2, 3\)"),
        (lambda x: ndl.softmax(x.astype("int32")), TypeError, "int32"),
        (lambda x: x.astype("complex64"), TypeError, "complex64"),
        (lambda x: ndl.relu([1.0]), TypeError, "list"),
        (lambda x: ndl.Tensor(["a"]), TypeError, "<U1"),
        (lambda x: ndl.Tensor([1.0], usm="pinned"), ValueError, "pinned"),
    ],
)
def test_mistakes_name_their_values_and_leave_the_device_usable(call, error, text):
    x = ndl.ones(2, 3)
    with pytest.raises(error, match=text):
        call(x)
    assert x.sum().item() == 6
