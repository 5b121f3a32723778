import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from hypothesis.extra import numpy as hnp
from support import LAYOUTS, assert_close, assert_matches_torch, exact, randn, tensor_in_layout

import pyneedle as ndl

SHAPE = (3, 4, 2, 5)
MASK = randn(*SHAPE) > 0
ALL = slice(None)
INDICES = [
    [2, 0, 2, -1],
    [],
    range(2),
    np.array(1),
    np.array([[0, 1], [2, 2]], "uint8"),
    (ALL, [1, 1, 3]),
    (ALL, (1, 3)),
    (..., [4, 0]),
    (slice(None, None, -1), [[1], [3]], [0, 1, 0]),
    (ALL, [1, 3], ALL, [0, 4]),
    (ALL, 1, [1, 0, 1]),
    (ALL, [0, 1], None, [1, 0]),
    (None, ..., [1, 0], slice(1, 4, 2)),
    MASK,
    np.zeros(SHAPE, bool),
    MASK[:, :, 0, 0],
    (ALL, MASK[0, :, :, 0]),
    ([True, False, True], ALL, [0, 1]),
    True,
    (ALL, False),
]


def on_device(index):
    if isinstance(index, tuple):
        return tuple(on_device(list(part) if isinstance(part, tuple) else part) for part in index)
    return ndl.Tensor(index) if isinstance(index, list | np.ndarray) else index


def check_reading(shape, index, ours, layout="contiguous"):
    values = randn(*shape)
    x = tensor_in_layout(values, layout)
    picked = x[ours]
    np.testing.assert_array_equal(picked.numpy(), values[index], strict=True)
    seed = randn(*picked.shape, seed=1)
    picked.backward(ndl.Tensor(seed))
    expected = np.zeros(shape)
    np.add.at(expected, index, seed)
    assert_close(x.grad, expected)


@pytest.mark.parametrize("index", INDICES)
@pytest.mark.parametrize("form", [lambda index: index, on_device], ids=["host", "device"])
def test_advanced_indexing_follows_numpy(index, form):
    for layout in LAYOUTS:
        check_reading(SHAPE, index, form(index), layout)


@pytest.mark.parametrize(
    "index",
    [
        (1, ALL, [1, 0, 1]),
        (ALL, [0, 3], 1, [4, 0]),
        (np.array(1), ALL, np.array(0), [4, 0]),
        ([0, 2], ALL, 1, [4, 0]),
        (ALL, ALL, [0, 1], ..., [1, 0]),
    ],
)
@pytest.mark.parametrize("form", [lambda index: index, on_device], ids=["host", "device"])
def test_where_numpy_and_torch_order_the_axes_apart_torch_is_followed(index, form):
    def written(x, value, index):
        y = x.clone()
        y[index] = value
        return y

    assert_matches_torch(lambda x: x[form(index)], lambda x: x[index], randn(*SHAPE))
    shape = torch.zeros(SHAPE)[index].shape
    assert_close(
        written(ndl.zeros(*SHAPE), ndl.ones(*shape), form(index)),
        written(torch.zeros(SHAPE), torch.ones(shape), index),
    )


@given(hnp.array_shapes(max_dims=3), st.data())
def test_any_index_follows_numpy(shape, data):
    basic = hnp.basic_indices(shape, allow_newaxis=True)
    index = data.draw(basic | hnp.integer_array_indices(shape, result_shape=st.just((2, 3))))
    check_reading(shape, index, index)


@pytest.mark.parametrize("index", [*INDICES, 1, (..., slice(4, 0, -2)), (0, None, slice(0, 0))])
@pytest.mark.parametrize("form", [lambda index: index, on_device], ids=["host", "device"])
def test_assignment_follows_numpy(index, form):
    values = randn(*SHAPE)
    new = randn(*values[index].shape, seed=1)
    # Which element of `new` each place ends up with, or -1.
    sources = np.full(SHAPE, -1)
    sources[index] = np.arange(new.size).reshape(new.shape)
    expected = values.copy()
    expected[index] = new

    plain = tensor_in_layout(values, "stepped", requires_grad=False)
    plain[form(index)] = new
    assert_close(plain, expected, 0)
    plain[form(index)] = 7
    assert_close(plain, np.where(sources < 0, values, 7), 0)

    x, v, seed = ndl.Tensor(values), ndl.Tensor(new), randn(*SHAPE, seed=2)
    y = x.clone()
    y[form(index)] = v
    assert_close(y, expected, 0)
    y.backward(ndl.Tensor(seed))
    assert_close(x.grad, np.where(sources < 0, seed, 0), 0)
    for_new = np.zeros(new.size)
    for_new[sources[sources >= 0]] = seed[sources >= 0]
    assert_close(v.grad, for_new.reshape(new.shape), 0)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "int64", "float32", "float64"])
def test_every_dtype_is_moved_exactly(dtype):
    values = (np.arange(120).reshape(3, 40) * (2**53 + 1)).astype(dtype)
    x = exact(values, requires_grad=False)
    np.testing.assert_array_equal(x[[2, 0]].numpy(), values[[2, 0]], strict=True)
    x[[1, 0]] = x[:2]
    np.testing.assert_array_equal(x.numpy(), values[[1, 0, 2]], strict=True)


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ([0, 3], "index 3 is out of range"),
        ((ALL, [-5]), "index -5 is out of range"),
        ([0.5], "not float64"),
        ([True, False], r"mask of shape \(2,\)"),
        (([0, 1], [0, 1, 2]), "do not broadcast"),
        (([0], 0, 0), "too many"),
    ],
)
def test_a_bad_index_raises_at_once_and_writes_nothing(index, message):
    x = ndl.zeros(3, 4)
    with pytest.raises(IndexError, match=message):
        x[index]
    with pytest.raises(IndexError, match=message):
        x[index] = 1
    assert not x.numpy().any()


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64", "float32", "float64"])
@pytest.mark.parametrize(
    ("rows", "width", "shape"), [(7, 3, (2, 5)), (200, 70, (900,)), (4, 2, (0,))]
)
def test_embedding_matches_torch(dtype, rows, width, shape):
    ids = np.random.default_rng(0).integers(rows, size=shape)
    for layout in ("contiguous", "transposed"):
        assert_matches_torch(
            lambda weight: ndl.embedding(weight, exact(ids.astype(dtype))),
            lambda weight: torch.nn.functional.embedding(torch.tensor(ids), weight),
            randn(rows, width),
            layout=layout,
        )


def test_the_gradient_of_embedding_sums_in_the_order_of_the_ids():
    ids = np.random.default_rng(0).integers(500, size=40000)
    weight, seed = ndl.Tensor(randn(500, 20)), randn(40000, 20)
    ndl.embedding(weight, ids).backward(ndl.Tensor(seed))
    expected = np.zeros((500, 20), "float32")
    np.add.at(expected, ids, seed)
    assert_close(weight.grad, expected, 0)


@pytest.mark.parametrize(
    ("bad", "message"),
    [(4, "index 4 at position 20000"), (-1, "index -1"), (1.5, "1.5.*whole"), (np.nan, "whole")],
)
def test_a_bad_id_raises_before_a_gradient_is_set(bad, message):
    weight = ndl.Tensor(randn(4, 3))
    rows = ndl.embedding(weight, ndl.Tensor([0] * 20000 + [bad]))
    with pytest.raises(IndexError, match=message):
        rows.backward()
    assert weight.grad is None and not rows.numpy()[-1].any()


def test_gather_checks_its_index():
    x = ndl.Tensor(randn(2, 3))
    with pytest.raises(ValueError, match=r"shape \(3, 1\) does not fit shape \(2, 3\)"):
        x.gather(1, [[0], [0], [0]])
    with pytest.raises(IndexError, match="index 3 at position 0 is out of range for 3"):
        x.gather(dim=1, index=[[3], [0]]).numpy()


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32"])
@pytest.mark.parametrize("width", [1, 37, 300])
def test_rows_of_narrow_numbers_are_assigned_with_no_copy_of_the_tensor(dtype, width, no_gc):
    rng, rows = np.random.default_rng(width), [7, 9999, 8, 7]
    expected, values = (rng.integers(-2, 3, (n, width)).astype(dtype) for n in (10_000, 4))
    tensor = ndl.asarray(expected)
    ndl.memory.reset_peak()
    before = ndl.memory.stats().live_bytes
    tensor[rows] = expected[rows] = values
    assert ndl.memory.stats().peak_live_bytes - before < expected.nbytes
    np.testing.assert_array_equal(tensor.numpy(), expected, strict=True)
