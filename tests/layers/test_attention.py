import functools

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from support import LAYOUTS, assert_close, assert_matches_torch, exact, randn
from torch.nn import functional

import pyneedle as ndl
from pyneedle import nn, ops


def reference(q, k, v, causal=False, scale=None):
    queries, keys = q.shape[-2], k.shape[-2]
    seen = torch.ones(queries, keys, dtype=torch.bool).tril(keys - queries) if causal else None
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        return functional.scaled_dot_product_attention(q, k, v, seen, scale=scale)


def inputs(batch, queries, keys, size, value_size, dtype="float32"):
    shapes = (queries, size), (keys, size), (keys, value_size)
    return [randn(*batch, *shape, dtype=dtype, seed=i) for i, shape in enumerate(shapes)]


def check(arrays, layout="contiguous", **options):
    ours, theirs = (functools.partial(f, **options) for f in (ops.attention, reference))
    assert_matches_torch(ours, theirs, *arrays, layout=layout)


@given(
    batch=st.lists(st.integers(1, 3), max_size=2),
    lengths=st.tuples(st.integers(1, 130), st.integers(1, 130)),
    sizes=st.tuples(st.integers(1, 70), st.integers(1, 70)),
    causal=st.booleans(),
    dtype=st.sampled_from(["float32", "float64"]),
    layout=st.sampled_from(LAYOUTS),
)
def test_any_shape_and_layout(batch, lengths, sizes, causal, dtype, layout):
    check(inputs(batch, *lengths, *sizes, dtype), layout, causal=causal)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    "shape", [(128, 128, 32, 32), (97, 97, 16, 48), (1, 300, 8, 8), (9, 9, 600, 5)]
)
def test_common_and_lopsided_shapes(shape, causal):
    check(inputs((2, 5), *shape), causal=causal)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("lengths", [(70, 200), (200, 70)])
@pytest.mark.parametrize("sizes", [(64, 64), (128, 128), (36, 132), (133, 20)])
def test_wide_heads_over_several_blocks(sizes, lengths, causal):
    check(inputs((2,), *lengths, *sizes), causal=causal)


def test_the_most_leading_axes():
    q, k, v = inputs((2, 1, 3, 2, 2, 2), 5, 6, 4, 8)
    check([q, k[:, :, :1], v[0, :, :, :, :1]], causal=True)


@pytest.mark.parametrize(
    "shape", [((0,), 3, 3, 2, 2), ((2,), 0, 3, 2, 2), ((2,), 3, 0, 2, 2), ((2,), 3, 3, 2, 0)]
)
def test_empty(shape):
    q, k, v = map(ndl.Tensor, inputs(*shape))
    result = ops.attention(q, k, v)
    assert_close(result, np.zeros((*q.shape[:-1], v.shape[-1])))
    result.backward()
    for tensor in (q, k, v):
        assert_close(tensor.grad, np.zeros(tensor.shape))


def test_heads_may_share_keys_and_values():
    q, k, v = inputs((2, 3), 20, 35, 8, 4)
    check([q, k[:, :1], v[0, 0]], scale=0.7)


def test_mixed_precision():
    q, k, v = inputs((2,), 5, 6, 3, 4)
    check([q, k.astype("float64"), v])


def test_scores_far_beyond_the_range_of_exp():
    q, k, v = inputs((2,), 60, 110, 4, 4, "float64")
    check([q, k, v], scale=300.0)
    rising = np.arange(110, dtype="float32")[:, None] * 200
    result = ops.attention(*map(ndl.Tensor, (np.ones((3, 1), "float32"), rising, rising)))
    assert_close(result, np.full((3, 1), rising.max()))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("position", range(3))
def test_nan_and_infinity(position, value):
    arrays = inputs((2,), 7, 60, 4, 3)
    arrays[position][1, 2, 1] = value
    expected = reference(*(torch.tensor(array).double() for array in arrays))
    assert_close(ops.attention(*map(ndl.Tensor, arrays)), expected)


def test_a_causal_query_ignores_later_keys_even_if_nan():
    q, k, v = inputs((), 40, 40, 4, 4)
    expected = reference(*(torch.tensor(array[:25]).double() for array in (q, k, v)), causal=True)
    k[25:] = np.nan
    assert_close(ops.attention(*map(ndl.Tensor, (q, k, v)), causal=True)[:25], expected)


@pytest.mark.parametrize("lengths", [(6, 6), (4, 9), (9, 4)])
@pytest.mark.parametrize("causal", [False, True])
def test_the_probabilities_give_the_same_result(lengths, causal):
    layer = nn.MultiHeadAttention(causal=causal)
    arrays = inputs((2, 3), *lengths, 5, 4)
    theirs = functools.partial(reference, causal=causal)
    assert_matches_torch(lambda q, k, v: layer(q, k, v)[0], theirs, *arrays)
    assert_matches_torch(lambda q, k, v: layer(q, k, v)[1] @ v, theirs, *arrays)


def test_needles_helpers_rebuild_the_probabilities():
    layer = nn.MultiHeadAttention(causal=True)
    q, k, v = map(ndl.Tensor, inputs((2, 3), 4, 6, 9, 4))
    scores = layer.matmul(q, k) / 3 + layer.create_causal_mask(4, 6, q.device)
    assert_close(layer.softmax(scores), layer(q, k, v)[1].numpy())


def kept_weights(q, k, p):
    """The mask that the next call will draw: with the identity as values, weights come out."""
    identity = exact(np.eye(k.shape[-2], dtype=k.dtype))
    return ops.attention(exact(q), exact(k), identity, dropout=p).numpy() != 0


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_dropout_uses_one_mask_in_both_directions(dtype):
    q, k, v = inputs((3,), 75, 70, 6, 5, dtype)
    kept = torch.tensor(kept_weights(q, k, 0.25))
    ndl.manual_seed(0)
    assert_matches_torch(
        functools.partial(ops.attention, dropout=0.25),
        lambda q, k, v: (torch.softmax(q @ k.mT / 6**0.5, -1) * kept / 0.75) @ v,
        q,
        k,
        v,
    )


def test_dropout_is_independent_along_every_axis_and_between_calls():
    q, k, _ = inputs((8,), 128, 128, 4, 4)
    kept = np.array([kept_weights(q, k, 0.3) for _ in range(2)])
    assert kept.mean() == pytest.approx(0.7, abs=0.005)
    for axis in range(4):
        assert (kept & np.roll(kept, 1, axis)).mean() == pytest.approx(0.49, abs=0.007)
    assert not kept_weights(q, k, 1.0).any()


@pytest.mark.parametrize("p", [0.0, 0.4])
@pytest.mark.usefixtures("course_mode")
def test_course_mode_draws_one_mask_from_numpy(p):
    layer = nn.MultiHeadAttention(dropout=p)
    q, k, v = inputs((2, 3), 4, 6, 4, 4)
    np.random.seed(3)
    kept, next_draw = np.random.rand(2, 3, 4, 6) <= 1 - p, np.random.rand()
    weights = torch.softmax(torch.tensor(q @ k.swapaxes(2, 3)) / 2, -1).numpy() * kept / (1 - p)
    for need_probs in (False, True):
        np.random.seed(3)
        assert_close(layer(*map(ndl.Tensor, (q, k, v)), need_probs)[0], weights @ v)
        assert np.random.rand() == next_draw


def peak_bytes(work):
    before = ndl.memory.stats().live_bytes
    ndl.memory.reset_peak()
    work()
    return ndl.memory.stats().peak_live_bytes - before


@pytest.mark.parametrize("dropout", [0.0, 0.1])
@pytest.mark.usefixtures("no_gc")
def test_the_score_matrix_is_stored_only_on_request(dropout):
    length = 2048
    matrix_bytes = length * length * 4
    q, k, v = map(ndl.Tensor, inputs((1, 1), length, length, 8, 8))
    layer = nn.MultiHeadAttention(causal=True, dropout=dropout)
    assert peak_bytes(lambda: layer(q, k, v, need_probs=False)[0].backward()) < matrix_bytes / 8
    assert peak_bytes(lambda: layer(q, k, v)[0].backward()) > matrix_bytes
    result = ops.attention(q, k, v, dropout=dropout)
    assert peak_bytes(lambda: result.backward(create_graph=True)) < matrix_bytes / 8
    model = nn.Transformer(8, 8, 1, num_head=1, dim_head=8, dropout=dropout, batch_first=True)
    assert peak_bytes(lambda: model(q[0])[0].backward()) < matrix_bytes / 4


def test_bad_arguments():
    q, k, v = map(ndl.Tensor, inputs((2,), 3, 4, 5, 6))
    with pytest.raises(ValueError, match=r"keys \(\.\.\., Tk, D\).*\(2, 3, 5\) and \(2, 4, 6\)"):
        ops.attention(q, v, v)
    with pytest.raises(ValueError, match=r"values \(\.\.\., Tk, Dv\).*\(2, 3, 5\)$"):
        ops.attention(q, k, q)
    with pytest.raises(ValueError, match="between 0 and 1"):
        ops.attention(q, k, v, dropout=1.5)
