"""NDArray against NumPy."""

import copy
import operator
import pickle

import numpy as np
import pytest
from support import LAYOUTS, assert_close, randn, tensor_in_layout

from pyneedle import ndarray as nd

BINARY = ("add", "sub", "mul", "truediv", "pow", "eq", "ne", "lt", "le", "gt", "ge")


def in_layout(values, layout):
    return nd.NDArray.wrap(tensor_in_layout(values, layout)._array)


def element_strides(array):
    return tuple(stride // array.itemsize for stride in array.strides)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", BINARY)
def test_operators_give_compact_floats(name, layout):
    op = getattr(operator, name)
    a, b = np.abs(randn(3, 4)) + 0.5, np.abs(randn(3, 4, seed=1)) + 0.5
    b[0] = a[0]
    number, array = float(a[1, 1]), in_layout(a, layout)
    for ours, theirs in [
        (op(array, nd.array(b)), op(a, b)),
        (op(array, number), op(a, number)),
        (op(number, array), op(number, a)),
        (op(np.float64(number), array), op(number, a)),
        (op(b[0], array), op(b[0], a)),
    ]:
        assert isinstance(ours, nd.NDArray) and ours.is_compact() and ours.dtype == "float32"
        assert_close(ours, theirs.astype("float64"))


def test_a_number_is_rounded_to_the_dtype_before_a_comparison():
    assert (nd.array([0.1, 0.2]) == 0.1).numpy().tolist() == [1, 0]


def test_powers_of_a_negative_base():
    assert float(nd.array([-2]) ** 5.0) == -32
    assert np.isnan(float(nd.array([-2]) ** 0.5))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *[(name, ()) for name in ("log", "exp", "tanh", "sqrt", "negative", "transpose")],
        *[(name, (1.0,)) for name in ("maximum", "minimum", "add", "multiply", "power")],
        *[(name, (axis,)) for name in ("sum", "max", "min") for axis in (None, 1, -1, (0, 2))],
        *[(name, ()) for name in ("absolute", "sign", "sin", "cos", "zeros_like", "ones_like")],
        ("mean", (1,)),
        ("expand_dims", ((0, -1),)),
        ("flip", ((0, 2),)),
        ("flip", (-1,)),
        ("swapaxes", (0, 2)),
        ("transpose", ((1, 2, 0),)),
        ("reshape", ((4, -1),)),
        ("broadcast_to", ((5, 2, 3, 4),)),
        ("matmul", (randn(4, 2),)),
    ],
)
def test_functions(name, arguments, layout):
    a = np.abs(randn(2, 3, 4)) + 0.1
    result = getattr(nd, name)(in_layout(a, layout), *arguments)
    assert_close(result, getattr(np, name)(a.astype("float64"), *arguments))


def test_a_comparison_serves_as_a_mask():
    a = randn(3, 1, 4)
    array = nd.array(a)
    assert_close(nd.squeeze(nd.where(array > 0, 2, -array)), np.where(a > 0, 2, -a)[:, 0])
    array[array < 0] = 5
    assert_close(array, np.where(a < 0, 5, a), 0)


def test_keepdims_and_pad():
    a = randn(2, 3)
    assert_close(nd.array(a).max(axis=1, keepdims=True), a.max(axis=1, keepdims=True))
    assert_close(in_layout(a, "reversed").pad(((1, 0), (2, 3))), np.pad(a, ((1, 0), (2, 3))))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda x: x.permute((2, 0, 1)), lambda x: x.transpose(2, 0, 1)),
        (lambda x: x.reshape((20, 6)), lambda x: x.reshape(20, 6)),
        (lambda x: x[1:, ::2, :-1], lambda x: x[1:, ::2, :-1]),
        (lambda x: x[1, -1, 2:], lambda x: x[1:2, -1:, 2:]),
        (lambda x: x[..., np.int64(-2)], lambda x: x[..., -2:-1]),
        (lambda x: x[:, 0].broadcast_to((4, 7, 6)), lambda x: np.broadcast_to(x[:, :1], (4, 7, 6))),
        (lambda x: x[1].as_strided((3, 2), (6, 1)), lambda x: x[1, :3, :2]),
    ],
)
def test_views_share_memory(ours, theirs):
    a = randn(4, 5, 6)
    array = nd.array(a)
    view = ours(array)
    assert view.strides == element_strides(theirs(a))
    assert view._handle.ptr() == array._handle.ptr() != 0
    assert view.compact().is_compact()
    assert_close(view.compact(), theirs(a), 0)


def test_compact_means_the_whole_buffer():
    array = nd.array(randn(4, 3))
    assert array.compact() is array
    assert not array[:2].is_compact() and not array.T.is_compact()


def test_assignment_writes_in_place():
    a, b = randn(4, 6), randn(2, 3, seed=1)
    array = nd.array(a)
    alias = array.reshape((24,))
    array[1, :] = nd.array(b)
    array[::2, 1:3] = 7
    array[2:, 3:] = b[0]
    array[1:, 0] = array[:-1, 0]
    a[1], a[::2, 1:3], a[2:, 3:] = b.ravel(), 7, b[0]
    a[1:, 0] = a[:-1, 0].copy()
    assert_close(alias, a.ravel(), 0)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(), (3, 4)])
def test_flat_writes_through(shape, layout):
    a = randn(*shape, dtype="float64")
    array = in_layout(a, layout)
    array.flat[a.size // 2] += 1e-9
    a.flat[a.size // 2] += 1e-9
    assert_close(array, a, 0)


def test_augmented_assignment_rebinds_and_keeps_the_precision():
    before = array = nd.array([1, 2])
    array -= np.array([0.5, 0.25])
    assert (array.dtype, array.numpy().tolist()) == ("float32", [0.5, 1.75])
    assert before.numpy().tolist() == [1, 2]


def test_construction_copies_as_float32():
    source = nd.array(np.arange(3), dtype="int64")
    for duplicate, dtype in [
        (nd.NDArray(source), "float32"),
        (copy.deepcopy(source), "int64"),
        (pickle.loads(pickle.dumps(source)), "int64"),
    ]:
        assert (duplicate.dtype, duplicate.numpy().tolist()) == (dtype, [0, 1, 2])
        duplicate.fill(9)
    assert source.numpy().tolist() == [0, 1, 2]


def test_a_subclass_can_fill_in_slices():
    class Slices(nd.NDArray):
        def __getitem__(self, index):
            return [self.process_slice(part, axis) for axis, part in enumerate(index)]

    assert Slices(np.ones((4, 5)))[:, -3:-1:2] == [slice(0, 4, 1), slice(2, 4, 2)]


def test_numpy_can_read_it():
    a = randn(4, 2)
    assert_close(np.array_split(nd.array(a), 2)[1], a[2:], 0)
    assert_close(np.sum(nd.array(a), axis=0), a.sum(axis=0))


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda x: x[2, 0], IndexError, "index 2 is out of range"),
        (lambda x: x[0, -4], IndexError, "index -4 is out of range"),
        (lambda x: x[0, 0, 0], IndexError, "too many"),
        (lambda x: x[np.arange(2)], TypeError, "integers and slices"),
        (lambda x: x.reshape((4, 2)), ValueError, "cannot reshape"),
        (lambda x: x.as_strided((2, 3), (4, 1)), ValueError, "outside its buffer"),
        (lambda x: x.make((6,), handle=x._handle, offset=1), ValueError, "outside its buffer"),
        (lambda x: x.make((2,), strides=(5,)), ValueError, "outside its buffer"),
        (lambda x: x.pad(((1, 1),)), ValueError, "each axis"),
        (lambda x: x.pad(((1, 1), (0, -1))), ValueError, "each axis"),
        (lambda x: x.flip((2,)), ValueError, "axis 2"),
        (lambda x: x + x.T, ValueError, "broadcast"),
        (lambda x: x + "1", TypeError, "unsupported operand"),
        (lambda x: x.__setitem__((0, slice(None)), nd.array([1, 2])), ValueError, "broadcast"),
        (lambda x: x.broadcast_to((2, 2, 3)).fill(0), ValueError, "overlap"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(action, error, message):
    array = nd.array(randn(2, 3))
    with pytest.raises(error, match=message):
        action(array)
    assert_close(array, randn(2, 3), 0)
