import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from support import LAYOUTS, assert_close, assert_matches_torch, output_of, randn, tensor_in_layout

import pyneedle as ndl
from pyneedle import nn
from pyneedle._core import testing

sides = st.sampled_from([0, 1, 2, 5, 6, 7, 8, 15, 17, 33, 48, 63, 65, 97, 130, 259, 601])
dtypes = st.sampled_from(["float32", "float64"])
layouts = st.sampled_from(LAYOUTS)


@given(sides, sides, sides, dtypes, layouts, layouts)
def test_any_sides_in_any_layout(m, k, n, dtype, a_layout, b_layout):
    a, b = randn(m, k, dtype=dtype), randn(k, n, dtype=dtype, seed=1)
    result = tensor_in_layout(a, a_layout) @ tensor_in_layout(b, b_layout)
    assert_close(result, a.astype("float64") @ b)


@pytest.mark.parametrize(
    "sides",
    [
        (1, 1, 1),
        (1, 70_000, 1),
        (70_000, 1, 3),
        (70_000, 5, 1),
        (3, 2, 70_000),
        (7, 70_000, 19),
        (1109, 587, 269),
    ],
)
def test_extreme_sides_with_gradients(sides):
    m, k, n = sides
    assert_matches_torch(ndl.matmul, torch.matmul, randn(m, k), randn(k, n, seed=1))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "shapes",
    [
        ((3, 5, 7), (3, 7, 2)),
        ((2, 1, 5, 7), (3, 7, 18)),
        ((4, 3, 5, 7), (7, 2)),
        ((5, 7), (2, 3, 7, 2)),
        ((2, 3, 3000), (2, 3000, 70)),
        ((0, 5, 7), (7, 2)),
        ((7,), (3, 7, 2)),
        ((3, 5, 7), (7,)),
        ((7,), (7,)),
    ],
)
def test_batches_broadcast(shapes, layout):
    assert_matches_torch(ndl.matmul, torch.matmul, *(randn(*s) for s in shapes), layout=layout)


def test_transposes_are_read_in_place():
    a = ndl.ones(40, 40)
    assert [r.kernel for r in testing.record(lambda: a.transpose() @ a.transpose())] == ["matmul"]


def test_an_empty_depth_gives_zeros_in_dirty_memory():
    ndl.init.constant(2, 3, c=np.nan)
    assert_close(ndl.ones(2, 0) @ ndl.ones(0, 3), np.zeros((2, 3)))
    with pytest.raises(ValueError, match=r"\(2, 0\) and \(1, 3\)"):
        ndl.ones(2, 0) @ ndl.ones(1, 3)


@pytest.mark.default_allocator
def test_a_split_product_does_without_its_scratch(no_gc, request):
    testing.force_gpu_tiling(0, 4)  # a device of few compute units would not split it
    request.addfinalizer(testing.free_gpu_tiling)
    values = randn(300, 20_000)
    a = ndl.Tensor(values)
    (record,) = testing.record(lambda: a @ a.transpose())
    assert record.scratch[0] == 0 and record.scratch[1] > 0
    with ndl.memory.limit(ndl.memory.stats().reserved_bytes + 300 * 300 * 4 + 256):
        assert_close(a @ a.transpose(), values.astype("float64") @ values.T)


@given(st.sampled_from([(), (0,), (9,), (3, 4), (700,)]), sides, sides, st.booleans(), layouts)
def test_linear_with_fused_bias_and_relu(batch, features, outputs, relu, layout):
    def reference(x, weight, bias):
        y = x @ weight + bias[0]
        return y.relu() if relu else y

    shapes = (*batch, features), (features, outputs), (1, outputs)
    arrays = [randn(*shape, dtype="float64", seed=seed) for seed, shape in enumerate(shapes)]
    assert_matches_torch(lambda *t: ndl.linear(*t, relu), reference, *arrays, layout=layout)


def test_linear_takes_the_stride_zero_gradient_of_a_sum():
    layer = nn.Linear(3, 2)
    layer(ndl.ones(4, 3)).sum().backward()
    assert_close(layer.weight.grad, np.full((3, 2), 4))
    assert_close(layer.bias.grad, np.full((1, 2), 4))


def test_linear_accumulates_gradients_inside_its_kernels():
    model = nn.Sequential(nn.Linear(20, 30), nn.ReLU())
    x, seed = ndl.Tensor(randn(10, 20)), ndl.init.randn(10, 30)
    leaves = [x, *model.parameters()]
    model(x).backward(seed)
    once = [leaf.grad.numpy() for leaf in leaves]
    records = testing.record(lambda: model(x).backward(seed, accumulate=True))
    assert [r.kernel for r in records] == ["matmul", "bias_gradient", "matmul", "matmul"]
    for record in records:
        record.submit()
    for leaf, gradient in zip(leaves, once, strict=True):
        assert_close(leaf.grad, 2 * gradient)


@pytest.mark.parametrize(
    "setting",
    [
        {"CL_CONFIG_CPU_TARGET_ARCH": "core-avx2", "PYNEEDLE_MAX_LANES": "8"},
        {"CL_CONFIG_CPU_FORCE_LOCAL_MEM_SIZE": "32KB"},
    ],
    ids=["avx2", "small_local_memory"],
)
@pytest.mark.workstation
def test_products_on_a_lesser_cpu(setting):
    script = """
        import sys
        sys.path.insert(0, "tests")
        import torch, pyneedle as ndl
        from support import assert_matches_torch, randn
        for layout in ("contiguous", "transposed"):
            for m, k, n in ((7, 1, 9), (130, 601, 259), (33, 5000, 17)):
                a, b = randn(m, k), randn(k, n)
                assert_matches_torch(ndl.matmul, torch.matmul, a, b, layout=layout)
        assert_matches_torch(
            lambda x, w: ndl.conv2d(x, w, stride=2, padding=1),
            lambda x, w: torch.conv2d(x, w.permute(3, 2, 0, 1), stride=2, padding=1),
            randn(3, 37, 9, 10), randn(3, 3, 37, 21),
        )
        print(ndl.device().local_memory_bytes)
    """
    env = {**setting, "SYCL_CACHE_PERSISTENT": "0", "PYNEEDLE_DEVICE": "cpu"}
    env["OCL_ICD_FILENAMES"] = None  # the settings are for Intel's driver
    local_bytes = int(output_of(script, env=env))
    assert (local_bytes == 32768) == ("CL_CONFIG_CPU_FORCE_LOCAL_MEM_SIZE" in setting)
