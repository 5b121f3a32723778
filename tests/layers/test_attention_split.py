"""Attention's backward pass with fewer heads than cores."""

import functools

import numpy as np
import pytest
from attention_support import check, fused, inputs, random_mask
from support import assert_close, randn

import pyneedle as ndl
from pyneedle._core import testing

pytestmark = pytest.mark.cpu_schedule


@pytest.fixture
def split_for():
    yield testing.split_attention_for_cores
    testing.split_attention_for_cores(0)


def gradients(arrays, dtype="float32", **options):
    ndl.manual_seed(0)
    leaves = [ndl.Tensor(array, dtype=dtype, requires_grad=True) for array in arrays]
    output = fused(*leaves, **options)
    output.backward(ndl.Tensor(randn(*output.shape, seed=9), dtype=dtype))
    return [leaf.grad for leaf in leaves]


def launches(arrays):
    return testing.record(functools.partial(gradients, arrays))


@pytest.mark.parametrize("cores", [2, 6, 16, 64, 192])
@pytest.mark.parametrize("groups", [1, 2, 5])
def test_few_heads_keep_the_cores_busy_in_bounded_memory(groups, cores):
    queries, keys = testing.attention_split(groups, panels=512, blocks=342, cores=cores)
    tasks = groups * queries * keys
    assert tasks / (-(-tasks // cores) * cores) >= 0.9
    assert max(queries, keys) <= 16
    assert queries + keys <= 1 + 5 * cores**0.5


@pytest.mark.parametrize(
    ("groups", "panels", "blocks", "cores"),
    [(64, 128, 86, 64), (128, 4, 3, 64), (257, 128, 86, 64), (1, 128, 86, 1), (1, 2, 2, 64)],
)
def test_enough_heads_or_little_work_are_not_split(groups, panels, blocks, cores):
    assert testing.attention_split(groups, panels, blocks, cores) == (1, 1)


def test_one_head_takes_more_than_one_worker():
    records = launches([randn(2048, 4, seed=seed) for seed in range(3)])
    least, preferred = next(each for each in records if each.kernel == "attention_backward").scratch
    assert preferred // least >= min(ndl.device().compute_units, 16)


@pytest.mark.parametrize("cores", [3, 64])
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    ("queries", "keys", "heads"),
    [(530, 530, (1, 1)), (40, 2100, (1, 1)), (2100, 40, (1, 1)), (150, 420, (6, 2))],
)
def test_split_gradients(split_for, queries, keys, heads, causal, cores):
    arrays = inputs(queries, keys, heads=heads)
    split_for(1)
    whole = len(launches(arrays))
    split_for(cores)
    assert cores < 64 or len(launches(arrays)) > whole
    check(*arrays, causal=causal)
    first, second = (gradients(arrays, causal=causal) for _ in range(2))
    for pair in zip(first, second, strict=True):
        np.testing.assert_array_equal(*(gradient.numpy() for gradient in pair))


@pytest.mark.parametrize("kind", ["bool", "float32"])
def test_a_split_with_a_mask(split_for, kind):
    split_for(64)
    check(*inputs(400, 500, heads=(1, 1)), random_mask((400, 500), kind), layout="stepped")


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("bfloat16", 2**-7)])
@pytest.mark.parametrize("lengths", [(400, 500), (33_000, 100), (40, 9000)])
@pytest.mark.parametrize("cores", [2, 16])
def test_a_split_changes_only_the_rounding(split_for, cores, lengths, dtype, tolerance):
    queries, keys = lengths
    arrays = randn(queries, 5), randn(keys, 5, seed=1), randn(keys, 3)
    split_for(1)
    expected = gradients(arrays, dtype, dropout=0.2)
    split_for(cores)
    for ours, whole in zip(gradients(arrays, dtype, dropout=0.2), expected, strict=True):
        assert ours.dtype == whole.dtype
        assert_close(ours.astype("float32"), whole.astype("float32").numpy(), tolerance)
