import copy
import pickle

import numpy as np
import pytest
import torch
from support import assert_close, exact, randn

import pyneedle as ndl
from pyneedle._core import Schedule, census
from pyneedle.ndarray import NDArray

COPIERS = [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))]


class Tagged(ndl.nn.Parameter):
    pass


@pytest.mark.parametrize("duplicate", COPIERS, ids=["deepcopy", "pickle"])
def test_copies_keep_classes_gradients_and_sharing(duplicate):
    values = randn(2, 3)
    weight = Tagged(values)
    weight.tag = "tied"
    (weight * 2).backward()
    counts = ndl.Tensor(np.arange(3, dtype="int32"), usm="shared")
    originals = [weight, weight, weight.detach().T[::-1], weight.exp(), counts, ndl.ones(0, 2)]
    first, second, view, result, counts, empty = duplicate(originals)
    assert first is second
    assert (type(first), first.tag) == (Tagged, "tied")
    assert (first.requires_grad, view.requires_grad, result.is_leaf()) == (True, False, True)
    assert (counts.dtype, counts.usm, counts.tolist()) == ("int32", "shared", [0, 1, 2])
    assert empty.shape == (0, 2)
    assert_close(first.grad, np.full((2, 3), 2))
    view += 1
    assert_close(first, values + 1)
    assert_close(weight, values, 0)


@pytest.mark.parametrize("duplicate", COPIERS, ids=["deepcopy", "pickle"])
def test_a_copied_model_trains_alone_and_is_freed(duplicate, no_gc):
    before = ndl.memory.stats().live_bytes
    model = ndl.nn.Linear(3, 2)
    twin = duplicate(model)
    twin(ndl.ones(4, 3)).sum().backward()
    assert_close(twin.weight.grad, np.full((3, 2), 4))
    assert model.weight.grad is None
    del model, twin
    assert ndl.memory.stats().live_bytes == before


def test_repr():
    x = ndl.Tensor([[1, 2], [3, 4]])
    device = x.device.id
    assert repr(x) == f"Tensor([[1, 2],\n        [3, 4]], dtype=int64, device={device})"
    assert repr(x.sum()) == f"Tensor(10, dtype=int64, device={device}, op=Summation)"
    assert repr(ndl.nn.Parameter([1])).startswith("Parameter([1],")
    assert "shape=(2000,)" in repr(ndl.ones(2000))
    assert repr(ndl.ones(0, 3)).endswith("requires_grad=False)")
    assert f"{x.mean():.2f}" == "2.50"


def test_python_and_numpy_conversions():
    values = randn(2, 3)
    x = ndl.Tensor(values)
    assert (len(x), int(ndl.Tensor([2.5]))) == (2, 2)
    assert_close(np.asarray(x), values, 0)
    assert_close(ndl.Tensor(list(x)), values, 0)
    assert x.T.contiguous().strides == (2, 1)
    assert ndl.abs(-1) == 1
    assert values[1, 2] in +x
    assert 9 not in x
    with pytest.raises(TypeError, match="no len"):
        len(x.sum())


def test_arrays_and_numbers_stand_on_either_side():
    a, b = np.abs(randn(2, 2)), np.abs(randn(2, 2, seed=1))
    x = ndl.Tensor(a)
    for formula in (
        lambda x: (b + x) * (b - x) / (b / x) + b**x + b @ x + x @ b,
        lambda x: np.float32(2) ** x - np.float32(1) / x * (x - b),
        lambda x: ((b < x) & (x >= 0.2)) | (~(1 > x) ^ (x <= b)),  # noqa: SIM300
    ):
        assert_close(formula(x), formula(a))
    with pytest.raises(TypeError, match="Tensor or a number, not str"):
        x + "1"
    with pytest.raises(TypeError, match="& takes tensors of bool, not of float32"):
        x & x
    with pytest.raises(TypeError, match="bool cannot be negated"):
        _ = -(x > 1)
    with pytest.raises(TypeError, match="bool cannot be subtracted"):
        (x > 1) - (x > 2)


DTYPES = ["bool", "uint8", "int32", "int64", "float32", "float64"]


def test_host_values_keep_their_precision_beside_a_float64_tensor():
    thirds, x = np.full(2, 1 / 3), ndl.zeros(2, dtype="float64")
    assert (x + thirds).tolist() == (x.cached_data + thirds).numpy().tolist() == [1 / 3] * 2
    x[:] = thirds
    assert x.tolist() == [1 / 3] * 2
    x.cached_data = 2 * thirds
    assert x.tolist() == [2 / 3] * 2


@pytest.mark.parametrize("first", DTYPES)
@pytest.mark.parametrize("second", DTYPES)
def test_promotion_follows_numpy_in_course_mode(first, second, course_mode):
    a, b = np.array([0, 1, 200]).astype(first), np.array([3, 0, 100]).astype(second)
    x, y = exact(a), exact(b)
    for ours, theirs in [
        (x + y, a + b),
        (x * y, a * b),
        (x * 2, a * 2),
        (x + 0.5, a + 0.5),
        (x < y, a < b),
        (x.maximum(y), np.maximum(a, b)),
        (x.clip(max=7), a.clip(max=7)),
        (ndl.where(x, x, y), np.where(a, a, b)),
        (ndl.cat([x, y]), np.concatenate([a, b])),
        (x.astype(second), a.astype(second)),
        (x.max(), a.max()),
    ]:
        np.testing.assert_array_equal(ours.numpy(), theirs, strict=True)


@pytest.mark.parametrize("first", DTYPES)
@pytest.mark.parametrize("second", DTYPES)
@pytest.mark.parametrize("picked", [..., 2], ids=["axes", "no axes"])
def test_promotion_follows_torch(first, second, picked):
    a, b = np.array([0, 1, 200]).astype(first), np.array([3, 2, 100]).astype(second)[picked]
    results = []
    for library, make in ((ndl, exact), (torch, torch.tensor)):
        x, y = make(a), make(np.asarray(b))
        of_two = [x + y, y * x, x / y, x < y, x == y, x.maximum(y), library.where(x > 0, x, y)]
        of_one = [x * 2, x + 0.5, x / 255, x * True, x.sqrt(), x.masked_fill(x > 0, 1.0)]
        results.append([*of_two, *of_one, library.cat([x, y.reshape(-1)]), x.sum(), x.max()])
    for ours, theirs in zip(*results, strict=True):
        assert ours.dtype == theirs.numpy().dtype
        assert_close(ours, theirs)


def test_other_spellings_of_keywords():
    values = randn(2, 3)
    x = ndl.Tensor(values)
    assert_close(x.sum(dim=1, keepdim=True), values.sum(1, keepdims=True))
    assert_close(x.var(axis=0, unbiased=False), values.var(0))
    assert_close(ndl.cat([x, x], dim=-1), np.hstack([values, values]))
    assert_close(x.flip(dims=[0]), values[::-1])
    with pytest.raises(TypeError, match="twice"):
        x.mean(axis=0, dim=1)


def test_variance_of_large_values_with_a_small_spread():
    assert_close(ndl.Tensor(np.arange(40000, 40004, dtype="float32")).var(ddof=0), 1.25)
    assert ndl.Tensor([0.1] * 3).var().item() == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ndl.stack([]), "at least one tensor"),
        (lambda x: ndl.stack([x, x.T]), r"shape \(3, 2\), of tensor 1, on \(2, 3\)"),
        (lambda x: ndl.cat([x, x.T]), r"shape \(3, 2\), of tensor 1, to \(2, 3\) along axis 0"),
        (lambda x: ndl.split(x, axis=2), "axis 2 is out of range"),
        (lambda x: x.chunk(0), "at least 1"),
        (lambda x: x.flip((0, -2)), "twice"),
        (lambda x: ndl.dilate(x, 0, -1), "cannot be -1"),
        (lambda x: x.clip(), "min, max or both"),
        (lambda x: x[:0].max(), "empty"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(ndl.ones(2, 3))


def test_needles_members_share_memory():
    array = NDArray(randn(2, 3))
    x, constant = ndl.Tensor(array), ndl.Tensor.make_const(array)
    x.realize_cached_data().fill(2)
    assert not constant.requires_grad
    assert_close(ndl.Tensor.make_from_op(ndl.EWiseMul(), [x, constant]), np.full((2, 3), 4))
    x.cached_data = x.cached_data + 1
    assert_close(x - constant, np.ones((2, 3)))


def test_course_mode_has_needles_graph(course_mode):
    a, b = ndl.Tensor([1.0]), ndl.Tensor([3.0])
    left, right = (a - b).inputs
    assert left is a
    assert isinstance(right.op, ndl.Negate)
    stacked = ndl.stack([a, b], 0)
    assert stacked.inputs == [a, b]
    gradients = stacked.op.gradient_as_tuple(ndl.Tensor([[5.0], [6.0]]), stacked)
    assert [gradient.item() for gradient in gradients] == [5, 6]


@pytest.mark.parametrize("part", [ndl.split, lambda x: x.chunk(len(x))], ids=["split", "chunk"])
def test_backward_through_many_pieces_writes_each_once(part):
    x = ndl.ones(200, 4, requires_grad=True)
    whole = ndl.stack([piece * 2 for piece in part(x)])
    before = sum(census(schedule).kernels for schedule in Schedule)
    whole.backward()
    kernels = sum(census(schedule).kernels for schedule in Schedule) - before
    assert_close(x.grad, np.full((200, 4), 2))
    # One product for each piece, and one join. Padding and summing them would take three more each.
    assert kernels < 220
