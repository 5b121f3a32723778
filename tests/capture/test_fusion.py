"""Chains, second results and casts cost no launch, and change no value that eager mode gives."""

import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from capture_support import assert_identical, both_ways, tensor
from support import assert_close

import pyneedle as ndl
from pyneedle import nn
from pyneedle.capture import REWRITES

FLOATS = ("float32", "bfloat16", "float16")
# A folded bias or addend is added in another order, and before the product is rounded.
EXACT_REWRITES = [name for name in REWRITES if name != "epilogues"]
X, W, Y = (70, 40), (40, 80), (70, 80)

in_each_dtype = pytest.mark.parametrize("dtype", FLOATS)


def arguments(shapes, dtype, call=0):
    return [tensor(*shape, seed=10 * call + i).astype(dtype) for i, shape in enumerate(shapes)]


def widened(results):
    results = results if isinstance(results, tuple | list) else [results]
    return [[str(each.dtype), each.detach().astype("float32")] for each in results]


def exact_plan(fn, shapes, dtype, rewrites=EXACT_REWRITES, **options):
    """Checks two replays against eager calls, bit for bit."""
    step = ndl.capture(fn, rewrites=rewrites, **options)
    for call in range(2):
        actual, expected = (widened(run(*arguments(shapes, dtype, call))) for run in (step, fn))
        assert_identical(actual, expected)
    return step.plan


def takes_chains():
    return ndl.device().schedule == "cpu"


def _both_gradients_of_a_gate(grad, w, gate, up):
    inner = grad @ w
    return inner * ndl.silu(gate), inner * up * gate.sigmoid()


# What follows a product, and the shapes of its further arguments.
CHAINS = {
    "gelu": (ndl.gelu, ()),
    "tanh gelu": (lambda p: ndl.gelu(p, "tanh"), ()),
    "scaled": (lambda p: (p * 0.3 - 1).sin(), ()),
    "kept": (lambda p: (p, ndl.silu(p)), ()),
    "in place": (lambda p: p.__imul__(3), ()),
    "gated": (lambda p, r: ndl.silu(r) * p, (Y,)),
    "by column": (lambda p, b: (p * b).tanh(), ((80,),)),
    "by row": (lambda p, b: p / b, ((70, 1),)),
    "by one number": (lambda p, b: p * b, ((),)),
    "by batch": (lambda p, b: p.reshape(7, 10, 80) * b, ((7, 1, 80),)),
    "by position": (lambda p, b: p.reshape(7, 10, 80) * b, ((10, 80),)),
    "by a slice": (lambda p, r: p * r[::-1, 3:83], ((70, 90),)),
    "masked": (lambda p, r: ndl.where(r > 0, p, -1.5), (Y,)),
    "transposed": (lambda p, r: p.T * r.T, (Y,)),
    "to float32": (lambda p: p.astype("float32") * 1.1, ()),
    "through bfloat16": (lambda p: p.astype("bfloat16").astype("float32"), ()),
    "a residual and its cast": (
        lambda p, r: (h := p.astype("float32") + r, h.astype("bfloat16")),
        (Y,),
    ),
}


@in_each_dtype
@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_joins_a_product(name, dtype):
    chain, shapes = CHAINS[name]
    plan = exact_plan(lambda x, w, *others: chain(x @ w, *others), (X, W, *shapes), dtype)
    assert plan.launches <= (1 if takes_chains() else 2)


@in_each_dtype
def test_a_product_gives_two_results_and_keeps_neither_input(dtype):
    plan = exact_plan(_both_gradients_of_a_gate, (X, W, Y, Y), dtype)
    assert plan.launches <= (1 if takes_chains() else 2)


@pytest.mark.parametrize("shape", [(3, 5, 7), (37, 600, 19), (13, 9, 2100), (130, 33, 529)])
def test_chains_on_products_of_awkward_sizes(shape):
    rows, depth, columns = shape

    def fn(x, w, by_row, by_column):
        product = x @ w
        return product, (product * by_row).tanh() * by_column

    for dtype in ("float32", "bfloat16"):
        shapes = (rows, depth), (depth, columns), (rows, 1), (columns,)
        assert exact_plan(fn, shapes, dtype).launches <= 2


MISFITS = {
    "a transposed input": (lambda p, r: p * r.T, (Y[::-1],)),
    "a stepped input": (lambda p, b: p * b[::2], ((160,),)),
    "a part": (lambda p: p[1:].exp(), ()),
    "a broadcast": (lambda p, r: p * r, ((2, *Y),)),
    "three results": (lambda p: (p, p * 2, p * 3), ()),
    "two orders": (lambda p: p[:, :70] * p[:, :70].T, ()),
    "integers": (lambda p: (p * 3).astype("int32"), ()),
    "four axes": (lambda p, r: p.reshape(2, 5, 7, 80) * r, ((5, 1, 80),)),
}


@pytest.mark.parametrize("name", MISFITS)
def test_what_no_chain_can_do_keeps_its_values(name):
    chain, shapes = MISFITS[name]
    plan = exact_plan(lambda x, w, *others: chain(x @ w, *others), (X, W, *shapes), "float32")
    assert plan.launches <= 2


def test_a_chain_does_not_overwrite_what_its_product_reads():
    def fn(x, w):
        h = x * 2
        h[...] = (h @ w).tanh()
        return h

    assert exact_plan(fn, ((200, 200), (200, 200)), "float32").launches <= 3


ROW_KERNELS = {
    "layer norm": lambda: nn.LayerNorm(80),
    "rms norm": lambda: nn.RMSNorm(80),
    "softmax": lambda: lambda x: ndl.softmax(x, -1),
}


@in_each_dtype
@pytest.mark.parametrize("name", ROW_KERNELS)
def test_a_chain_joins_a_row_kernel(name, dtype):
    layer = ROW_KERNELS[name]()

    @ndl.no_grad()
    def fn(x, scale):
        return ndl.silu(layer(x) * scale + 0.1)

    assert exact_plan(fn, (Y, (70, 1)), dtype).launches <= (1 if takes_chains() else 2)


@pytest.mark.parametrize("narrow", FLOATS[1:])
@pytest.mark.parametrize("name", ROW_KERNELS)
def test_a_kernel_casts_as_it_loads_and_stores(name, narrow):
    layer = ROW_KERNELS[name]()

    @ndl.no_grad()
    def fn(x):
        y = layer(x.astype("float32"))
        return y.astype(narrow).sum(0), y.astype(narrow).sum(1)

    assert exact_plan(fn, (Y,), narrow, rewrites=["casts"]).launches <= 3


def test_a_cast_stays_if_its_source_changes():
    def fn(x):
        wide, first = x.astype("float32"), x.astype("float32")
        x *= 2
        return ndl.softmax(wide, -1), first.sum(0), x.astype("float32").sum(0), x

    assert exact_plan(fn, (Y,), "bfloat16").launches <= 7


def test_an_explicit_cast_rounds_before_a_residual_is_added():
    def fn(x, w, r):
        return (x @ w).astype("bfloat16") + r.astype("bfloat16")

    assert exact_plan(fn, (X, W, Y), "float32", rewrites=True).launches <= 2


@pytest.mark.parametrize("dtype", FLOATS[1:])
def test_epilogues_in_16_bits_are_no_worse_than_pytorch(dtype):
    inputs = arguments((X, W, (80,), Y), dtype)
    theirs = [torch.tensor(each.astype("float32").numpy()) for each in inputs]

    def fn(x, w, b, r):
        return (x @ w + b + r).relu()

    step = ndl.capture(fn, rewrites=["epilogues"])
    expected = fn(*[each.double() for each in theirs]).numpy()
    their_result = fn(*[each.to(getattr(torch, dtype)) for each in theirs]).double().numpy()
    error = np.abs(step(*inputs).astype("float32").numpy() - expected).max()
    assert error <= np.abs(their_result - expected).max() and step.plan.launches <= 1


PAIRS = {
    "one reads the other": lambda x, y: (h := x + y, h.tanh() * 2),
    "a shared input": lambda x, y: (x * y, x.exp()),
    "a cast": lambda x, y: (h := x + y, h.astype("float16")),
    "a copy": lambda x, y: (h := x * y, h.clone()),
    "a mask": lambda x, y: (h := x - y, h > 0.25),
    "a reshape": lambda x, y: (h := x * 3, h.reshape(-1).sigmoid()),
    "both transposed": lambda x, y: (h := x.T * y.T, h + 1),
    "through casts": lambda x, y: ((x * 1.1).astype("bfloat16") * 3.3).astype("float32") + y,
}


@in_each_dtype
@pytest.mark.parametrize("name", PAIRS)
def test_elementwise_programs_have_two_results(name, dtype):
    for shapes in (((5, 3), (5, 3)), ((70, 64), (70, 1))):
        if name != "a reshape" or shapes[0] == shapes[1]:
            assert exact_plan(PAIRS[name], shapes, dtype).launches <= 1


def test_a_cast_of_integers_through_float32_still_rounds():
    ids = ndl.Tensor(np.array([2**24 + 1, 5], "int32"), requires_grad=False)
    step = ndl.capture(lambda ids: ids.astype("float32").astype("int32"))
    assert step(ids).tolist() == [2**24, 5] and step.plan.launches <= 1


def test_the_numbers_of_a_chain_are_those_of_each_call():
    def fn(x, w, scale):
        product = x @ w
        return product, (product * scale + 1 / scale).tanh()

    step, inputs = ndl.capture(fn), arguments((X, W), "float32")
    for scale in (0.5, -0.25, 3.0):
        assert_identical(step(*inputs, scale), fn(*inputs, scale))
    assert step.plan.launches <= (1 if takes_chains() else 2)


def _gelu_block(x, w1, w2, w3, gelu, silu):
    return gelu(x @ w1) @ w3


def _swiglu_block(x, w1, w2, w3, gelu, silu):
    return (silu(x @ w1) * (x @ w2)) @ w3


@both_ways
@pytest.mark.parametrize("block", [_gelu_block, _swiglu_block])
def test_an_activation_costs_no_pass_forward_or_backward(block, static):
    values = [each.numpy() / 4 for each in arguments((X, W, W, W[::-1], X), "float32")]

    def gradients(x, w1, w2, w3, seed):
        leaves = [ndl.Tensor(each, requires_grad=True) for each in (x, w1, w2, w3)]
        y = block(*leaves, ndl.gelu, ndl.silu)
        y.backward(seed)
        return [y.detach(), leaves[0].grad, leaves[1].grad, leaves[3].grad]

    step = ndl.capture(gradients, static=static)
    actual = step(*[ndl.Tensor(each, requires_grad=False) for each in values])
    leaves = [torch.tensor(each.astype("float64"), requires_grad=True) for each in values]
    y = block(*leaves[:4], F.gelu, F.silu)
    y.backward(leaves[4])
    for ours, theirs in zip(actual, [y, *(leaves[i].grad for i in (0, 1, 3))], strict=True):
        assert_close(ours, theirs)
    assert step.plan.kernels.count("elementwise") <= (0 if takes_chains() else 2)


@pytest.mark.default_allocator
def test_a_budget_recomputes_an_activation_and_not_its_product():
    layers = [nn.Sequential(nn.Linear(32, 256), nn.GELU(), nn.Linear(256, 32)) for _ in range(4)]
    model, x = nn.Sequential(*layers), tensor(512, 32)

    def fn(x):
        model(x).sum().backward(accumulate=False)
        return [each.grad for each in model.parameters()]

    plain = ndl.capture(fn)
    expected = [each.numpy() for each in plain(x)]
    unfused = ndl.capture(fn, rewrites=set(REWRITES) - {"chains", "two_results"}).prepare(x)
    assert plain.plan.step_bytes <= unfused.step_bytes
    step = ndl.capture(fn, memory_budget=plain.plan.step_bytes - 512 * 256 * 4)
    assert_identical(step(x), expected)
    assert set(step.plan.recomputed) == {"elementwise"}


def _scales_in_place(a, b):
    a *= 0.75
    return a


def _adds_in_place(a, b):
    a += b
    return a


RANDOM_OPS = [
    lambda a, b: a + b,
    lambda a, b: a * b[3],
    lambda a, b: a - b[:, 5:6] * 0.3,
    lambda a, b: ndl.gelu(a),
    lambda a, b: ndl.silu(a) * b.tanh(),
    lambda a, b: ndl.where(a > b, a, b * 0.1),
    lambda a, b: (a @ b.astype(a.dtype)) * 0.1,
    lambda a, b: (a @ b.astype(a.dtype)).tanh(),
    lambda a, b: a.tanh() @ b.astype(a.dtype).sigmoid(),
    lambda a, b: ndl.softmax(a, -1),
    lambda a, b: a.astype("bfloat16"),
    lambda a, b: a.astype("float16"),
    lambda a, b: a.astype("float32"),
    lambda a, b: a.astype("float32"),
    lambda a, b: a.T,
    lambda a, b: a[::-1],
    lambda a, b: a.clone(),
    _scales_in_place,
    _adds_in_place,
]


def random_program(seed):
    choice = random.Random(seed)
    recent = [1, 1, 1, 1, 2, 2, 3, 5]
    lines = [(choice.choice(RANDOM_OPS), *choice.choices(recent, k=2)) for _ in range(12)]
    returned = choice.sample(range(1, 12), choice.randint(1, 4))

    def fn(*values):
        values = list(values)
        for op, a, b in lines:
            values.append(op(values[-a % len(values)], values[-b % len(values)]))
        return [values[-1], *(values[-at] for at in returned), *values[:3]]

    return fn


@in_each_dtype
def test_random_programs_round_as_they_do_eagerly(dtype):
    changes = dict.fromkeys(EXACT_REWRITES, 0)
    for seed in range(120):
        size = 48 if seed % 2 else 37
        plan = exact_plan(random_program(seed), [(size, size)] * 3, dtype)
        changes = {name: count + plan.rewrites[name] for name, count in changes.items()}
    assert changes["casts"] and changes["two_results"] and (changes["chains"] or not takes_chains())
