"""Attention with masks and grouped heads, against PyTorch and against its composed twin."""

import functools

import numpy as np
import pytest
import torch
from attention_support import (
    BATCH,
    HEADS,
    KEYS,
    QUERIES,
    SCORES,
    check,
    fused,
    inputs,
    random_mask,
    reference,
)
from support import LAYOUTS, assert_close, exact, randn

import pyneedle as ndl
from pyneedle import nn
from pyneedle.ops.attention import Attention
from pyneedle.runtime import generators

MASK_SHAPES = [
    SCORES,
    (BATCH, 1, 1, KEYS),
    (BATCH, 1, QUERIES, KEYS),
    (HEADS, QUERIES, KEYS),
    (HEADS, 1, KEYS),
    (QUERIES, KEYS),
    (KEYS,),
]


def composed(q, k, v, mask=None, causal=False):
    op = Attention(q.shape[-1] ** -0.5, causal, 0.0, mask is not None)
    return op.composed(q, k, v, *([] if mask is None else [mask]))


@pytest.mark.parametrize("ours", [fused, composed])
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("kind", ["bool", "float32"])
@pytest.mark.parametrize("shape", MASK_SHAPES, ids=str)
def test_a_mask_broadcasts_over_any_axes(shape, kind, causal, ours):
    check(*inputs(), random_mask(shape, kind), causal=causal, ours=ours)


@pytest.mark.parametrize("ours", [fused, composed])
@pytest.mark.parametrize("shape", [(), (QUERIES, 1), (BATCH, 1, 1, 1)], ids=str)
def test_a_mask_that_is_the_same_for_all_keys(shape, ours):
    check(*inputs(), random_mask(shape, "bool"), ours=ours)
    check(*inputs(), random_mask(shape, "bool"), ours=ours, causal=True)
    q, k, v, bias = map(ndl.Tensor, (*inputs(), randn(*shape)))
    result = ours(q, k, v, bias)
    assert_close(result, ours(q, k, v).numpy())
    result.backward()
    assert_close(bias.grad, np.zeros(shape))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", ["bool", "float64"])
def test_any_layout_in_float64(kind, layout):
    arrays = inputs(heads=(4, 2), dtype="float64")
    for shape in (4, QUERIES, KEYS), (BATCH, 1, 1, KEYS):
        check(*arrays, random_mask(shape, kind), layout=layout, causal=True)


@pytest.mark.parametrize("ours", [fused, composed])
@pytest.mark.parametrize("heads", [(6, 2), (6, 3), (5, 1), (16, 8)])
def test_grouped_heads(heads, ours):
    q, k, v = inputs(37, 50, heads=heads)
    check(q, k, v, causal=True, ours=ours)
    check(q[0], k[0], v[0], random_mask((heads[0], 37, 50), "float32"), ours=ours)
    check(q, k[:1], v[:, :1], random_mask((BATCH, 1, 1, 50), "bool"), ours=ours)


@pytest.mark.parametrize("queries", [1, 2, 3, 4, 5])
@pytest.mark.parametrize("sizes", [(8, 8), (64, 64), (21, 100), (80, 35)])
def test_few_queries(queries, sizes):
    arrays = inputs(queries, 203, sizes, heads=(6, 2))
    check(*arrays, causal=True, layout="offset")
    check(*arrays, np.arange(203) >= np.array([70, 203]).reshape(2, 1, 1, 1))
    check(*(array.astype("float64") for array in arrays), random_mask((6, queries, 203), "float64"))
    check(*inputs(queries, 2, sizes), causal=True)


@pytest.mark.parametrize("queries", [2, 200])
@pytest.mark.parametrize("kind", ["bool", "float32"])
def test_hidden_blocks_are_never_read(kind, queries):
    """Weights of zero would not keep these NaNs out of a product."""
    q, k, v = inputs(queries, 576)
    seen = np.ones((queries, 576), bool)
    seen[:, :192] = seen[:, 384:] = False
    mask = seen if kind == "bool" else np.where(seen, 0, -np.inf).astype(kind)
    references = [torch.tensor(array).double().requires_grad_() for array in (q, k, v)]
    expected = reference(*references, torch.tensor(seen))
    expected.sum().backward()
    k[..., ~seen[0], :] = v[..., ~seen[0], :] = np.nan
    for rows in mask, mask[0]:
        tensors = [ndl.Tensor(array) for array in (q, k, v)]
        result = fused(*tensors, exact(rows))
        result.backward()
        assert_close(result, expected)
        for tensor, leaf in zip(tensors, references, strict=True):
            assert_close(tensor.grad, leaf.grad)


@pytest.mark.parametrize("ours", [fused, composed])
@pytest.mark.parametrize("queries", [3, QUERIES])
@pytest.mark.parametrize("kind", ["bool", "float32"])
def test_a_query_that_sees_nothing_gives_zeros(kind, queries, ours):
    mask = random_mask((BATCH, 1, queries, KEYS), kind)
    mask[0, :, 1] = mask[1] = False if kind == "bool" else -np.inf
    q, k, v, mask = map(exact, (*inputs(queries), mask))
    result = ours(q, k, v, mask)
    result.backward()
    assert not result.numpy()[0, :, 1].any() and not q.grad.numpy()[0, :, 1].any()
    for tensor in (result, q.grad, k.grad, v.grad, *([] if kind == "bool" else [mask.grad])):
        assert np.isfinite(tensor.numpy()).all() and not tensor.numpy()[1].any()


@pytest.mark.parametrize("queries", [3, QUERIES])
def test_a_row_of_the_lowest_float_is_an_average_in_both_directions(queries):
    """Published models hide keys so. The row's scores are lost in rounding, as in PyTorch."""
    mask = np.zeros((queries, KEYS))
    mask[1] = mask[:, :60] = np.finfo("float64").min
    check(*inputs(queries, dtype="float64"), mask)


@pytest.mark.parametrize(("queries", "keys"), [(2, 5000), (9, 5000), (4300, 70)])
def test_long_walks_with_gaps(queries, keys):
    q, k, v = (array[:1, :1] for array in inputs(queries, keys))
    steps = np.arange(max(queries, keys))
    seen = (steps // 400 % 2 == 1) & (steps < len(steps) - 150)
    seen = seen if keys > queries else seen[:, None] & np.ones(keys, bool)
    check(q, k, v, seen)
    check(q, k, v, np.where(seen, randn(keys), -np.inf))
    check(q, k, v, randn(keys))


def derivatives(library, function, tensors, order):
    """The gradients of the sum of the squares of those of the order before."""
    results = [function(*tensors)]
    for _ in range(order):
        loss = sum((result * result).sum() for result in results)
        results = library.autograd.grad(loss, tensors, create_graph=True)
    return results


@pytest.mark.parametrize("order", [2, 3])
@pytest.mark.parametrize("case", ["bias", "padding", "broadcast keys", "one tensor"])
def test_higher_derivatives(case, order):
    q, k, v = inputs(5, 7, (4, 3), heads=(4, 2), dtype="float64")
    arrays = {
        "bias": (q, k, v, random_mask((4, 1, 7), "float64")),
        "padding": (q, k, v),
        "broadcast keys": (q, k[0, 0], v[:, :1]),
        "one tensor": (q,),
    }[case]
    padding = np.arange(7) >= np.array([1, 4]).reshape(2, 1, 1, 1)

    def differentiate(library, function, make):
        def attend(*tensors):
            if case == "one tensor":
                return function(*tensors, *tensors, tensors[0] * 2)
            if case == "broadcast keys" and library is torch:
                tensors = tensors[0], tensors[1][None, None], tensors[2]
            return function(*tensors, *[make(padding)] * (case == "padding"), causal=True)

        return derivatives(library, attend, [make(x).requires_grad_() for x in arrays], order)

    expected = differentiate(torch, reference, torch.tensor)
    for ours, theirs in zip(differentiate(ndl, fused, exact), expected, strict=True):
        assert_close(ours, theirs)


def test_a_second_derivative_uses_the_same_dropout():
    q, k, v = inputs(9, 7, (4, 3), dtype="float64")
    ndl.manual_seed(1)
    kept = torch.tensor(fused(*map(exact, (q, k, np.eye(7))), dropout=0.25).numpy() != 0)
    ndl.manual_seed(1)
    results = derivatives(ndl, functools.partial(fused, dropout=0.25), [*map(exact, (q, k, v))], 2)
    expected = derivatives(
        torch,
        lambda q, k, v: (torch.softmax(q @ k.mT / 2, -1) * kept / 0.75) @ v,
        [torch.tensor(x, requires_grad=True) for x in (q, k, v)],
        order=2,
    )
    for ours, theirs in zip(results, expected, strict=True):
        assert_close(ours, theirs)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_twin_drops_the_same_weights(dtype):
    arrays = *inputs(heads=(4, 2), dtype=dtype), random_mask((4, QUERIES, KEYS), dtype)
    op, key = Attention(0.3, True, 0.25, True), exact(np.zeros(2, "int64"))
    key._array.assign(generators.draw_key(key.device))
    results = []
    for function in op, op.composed:
        tensors = [exact(array) for array in arrays]
        result = function(*tensors, key)
        result.backward(exact(randn(*result.shape, dtype=dtype)))
        results.append([result, *(tensor.grad for tensor in tensors)])
    for ours, twins in zip(*results, strict=True):
        assert_close(ours, twins.numpy())


@pytest.mark.parametrize("lengths", [(0, 5), (5, 0)])
def test_empty(lengths):
    q, k, v, bias = map(ndl.Tensor, (*inputs(*lengths, heads=(4, 2)), randn(lengths[1])))
    result = fused(q, k, v, bias)
    result.backward()
    for tensor in (result, q.grad, k.grad, v.grad, bias.grad):
        assert not tensor.numpy().any()
    assert k.grad.shape == k.shape and bias.grad.shape == bias.shape


def peak_of_a_step(q, k, v, mask):
    for tensor in (q, k, v):
        tensor.grad = None
    before = ndl.memory.stats().live_bytes
    ndl.memory.reset_peak()
    fused(q, k, v, mask).backward()
    return ndl.memory.stats().peak_live_bytes - before


@pytest.mark.usefixtures("no_gc")
def test_a_mask_is_never_expanded():
    tensors = [ndl.Tensor(array) for array in inputs(512, 512, (8, 8))]
    plain = peak_of_a_step(*tensors, None)
    assert peak_of_a_step(*tensors, exact(random_mask((BATCH, 1, 1, 512), "bool"))) == plain
    bias = ndl.Tensor(randn(512, 512))
    assert peak_of_a_step(*tensors, bias) < plain + 1.25 * 4 * bias.size


@pytest.mark.parametrize("static", [False, True])
def test_captured_and_checkpointed(static):
    leaves = [ndl.Tensor(array) for array in (*inputs(heads=(4, 2)), randn(4, 1, KEYS))]

    def step(seen, attend=fused):
        q, k, v, bias = leaves
        attend(q, k, v, ndl.where(seen, bias, -np.inf)).tanh().backward(accumulate=False)
        return [leaf.grad * 1 for leaf in leaves]

    checkpointed = functools.partial(ndl.checkpoint, fused)
    captured = ndl.capture(lambda seen: step(seen, checkpointed), static=static)
    for length in 50, 90:
        seen = exact(np.arange(KEYS) < length)
        for ours, eager in zip(captured(seen), step(seen), strict=True):
            assert_close(ours, eager.numpy())


@pytest.mark.parametrize("need_probs", [False, True])
def test_multi_head_attention_takes_masks_and_groups(need_probs):
    def layer(q, k, v, mask, causal):
        return nn.MultiHeadAttention(causal=causal)(q, k, v, need_probs, mask=mask)[0]

    check(*inputs(heads=(4, 2)), random_mask((4, 1, KEYS), "float32"), causal=True, ours=layer)


def test_padding_does_not_reach_a_transformers_other_steps():
    model = nn.Transformer(8, 16, 2, num_head=2, dim_head=4, causal=False, sequence_len=9)
    x, lengths = ndl.Tensor(randn(9, 2, 8)), np.array([4, 7])
    result, _ = model(x, mask=exact(np.arange(9) < lengths.reshape(2, 1, 1, 1)))
    for row, length in enumerate(lengths):
        assert_close(result[:length, row], model(x[:length, row : row + 1])[0][:, 0].numpy())
    with pytest.raises(ValueError, match="could be the batch or the heads"):
        model(x, mask=ndl.ones(2, 9, 9))


@pytest.mark.parametrize("function", [fused, composed])
def test_bad_arguments(function):
    q, k, v = map(ndl.Tensor, inputs(5, 6))
    with pytest.raises(ValueError, match=r"\(2, 6\).*\(2, 3, 5, 6\).*mask\[:, None, None, :\]"):
        function(q, k, v, ndl.ones(2, 6))
    with pytest.raises(ValueError, match="does not broadcast"):
        function(q, k, v, ndl.ones(2, 1, 1, 1, 6))
    with pytest.raises(TypeError, match=r"must be bool.*int64"):
        function(q, k, v, exact(np.ones(6, "int64")))
    with pytest.raises(TypeError, match="Tensor"):
        function(q, k, v, np.ones(6, bool))
    with pytest.raises(ValueError, match="not a multiple of"):
        function(q, k[:, :2], v[:, :2])
