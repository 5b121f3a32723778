"""bfloat16 and float16 as dtypes: making, converting, promoting, and sums that round once."""

import copy
import itertools
import pickle

import numpy as np
import pytest
import torch
from precision_support import (
    as_float64,
    assert_as_accurate,
    each_narrow,
    name_of,
    narrow,
    representable,
)
from support import randn
from torch.nn import functional

import pyneedle as ndl
from pyneedle import init, nn, optim


@each_narrow
def test_it_is_made_read_printed_and_copied(dtype):
    values = representable([[0.1, -2.5], [300.0, np.inf]], dtype)
    tensor = narrow(values, dtype)
    assert tensor.dtype == tensor.numpy().dtype == dtype and tensor.element_size() == 2
    assert tensor.is_floating_point() and tensor.requires_grad_().requires_grad
    assert tensor.tolist() == values.tolist() and type(tensor[0, 1].item()) is float
    assert f"dtype={dtype}" in repr(tensor) and "-2.5" in repr(tensor)
    for twin in (pickle.loads(pickle.dumps(tensor.T)), copy.deepcopy(tensor.T)):
        assert twin.dtype == dtype and twin.tolist() == values.T.tolist()


@each_narrow
def test_only_tensor_converts_host_data_to_float32(dtype):
    host = np.ones(3, dtype)
    assert ndl.Tensor(host).dtype == "float32" and ndl.asarray(host).dtype == dtype
    assert (ndl.asarray(host) + host).dtype == dtype and (ndl.ones(3) + host).dtype == "float32"
    dataset = ndl.data.NDArrayDataset(host, np.arange(3))
    for wanted in (None, "bfloat16"):
        x, y = next(iter(ndl.data.DataLoader(dataset, 3, dtype=wanted)))
        assert (x.dtype, y.dtype) == (wanted or "float32", "int64")


def test_conversions_have_pytorchs_names_and_pass_gradients():
    x = ndl.Tensor([1.0, 2.0])
    converted = x.half(), x.bfloat16(), x.to("bfloat16"), x.to("cpu", dtype="float16").float()
    assert list(map(name_of, converted)) == ["float16", "bfloat16", "bfloat16", "float32"]
    (x.bfloat16() * 3).sum().backward()
    assert x.grad.dtype == "float32" and x.grad.tolist() == [3, 3]


@each_narrow
@pytest.mark.parametrize(
    "code",
    [
        "F.arange(0, 3000, 7, dtype=dtype)",
        "F.full((3,), 0.1, dtype=dtype)",
        "F.eye(3, dtype=dtype)",
        "F.linspace(-1, 3, 33, dtype=dtype)",
        "F.ones_like(F.zeros(2, dtype=dtype))",
    ],
)
def test_creation_rounds_the_exact_values(code, dtype):
    ours = eval(code, {"F": ndl, "dtype": dtype})
    exact = eval(code, {"F": torch, "dtype": torch.float64})
    assert ours.dtype == dtype and ours.tolist() == representable(exact.numpy(), dtype).tolist()


@each_narrow
def test_random_tensors_have_their_moments(dtype):
    blank, size = ndl.empty(20_000, dtype=dtype), 20_000
    drawn = {
        (0, 1): [ndl.randn(size, dtype=dtype), init.randn(size, dtype=dtype)],
        (0.5, 12**-0.5): [ndl.rand(size, dtype=dtype), init.rand(size, dtype=dtype)],
        (2, 0.5): [blank.clone().normal_(2, 0.5)],
        (1, 3**-0.5): [blank.clone().uniform_(0, 2)],
    }
    for moments, tensors in drawn.items():
        for tensor in tensors:
            assert tensor.dtype == dtype
            values = as_float64(tensor)
            assert (values.mean(), values.std()) == pytest.approx(moments, abs=0.03)
    with pytest.raises(OverflowError, match="cannot hold every integer"):
        ndl.randint(5000, (3,), dtype=dtype)


@each_narrow
def test_promotion_is_pytorchs(dtype):
    others = "bool", "uint8", "int32", "int64", "bfloat16", "float16", "float32"
    for other, left, right in itertools.product(others, [(), (2,)], [(), (2,)]):
        ours = ndl.ones(left, dtype=dtype) * ndl.ones(right, dtype=other)
        a, b = getattr(torch, dtype), getattr(torch, other)
        assert name_of(ours) == name_of(torch.ones(left, dtype=a) * torch.ones(right, dtype=b))


@each_narrow
@pytest.mark.parametrize(
    "code",
    ["x == 0.1", "x > 0.1", "x <= limit", "limit < x", "x.clamp(max=0.1)", "(x * 10) % 0.1"],
)
def test_a_number_is_rounded_before_it_is_compared(code, dtype):
    values = [0.05, 0.1, 0.3]
    ours = eval(code, {"x": narrow(values, dtype), "limit": ndl.Tensor(0.1)})
    x = torch.tensor(values, dtype=getattr(torch, dtype))
    assert ours.tolist() == eval(code, {"x": x, "limit": torch.tensor(0.1)}).tolist()


def test_a_number_that_would_become_infinite_is_refused():
    x = ndl.ones(2, dtype="float16")
    for store in (lambda: x.masked_fill(x > 0, -1e9), lambda: x.fill_(1e5)):
        with pytest.raises(OverflowError, match="does not fit a tensor of float16"):
            store()
    assert x.masked_fill(x > 0, -np.inf).tolist() == [-np.inf] * 2


COMPOSED = [
    "x.mean(0)",
    "x.var(0)",
    "x.std(0)",
    "x.logsumexp(0)",
    "x.sum(0, dtype=wide)",
    "x.softmax(0, dtype=wide)",
    "F.norm(x, dim=0)",
    "F.norm(x, 3, dim=0)",
    "F.round(x, decimals=1)",
    "F.einsum('ij,ij->j', x, y)",
    "F.einsum('ij,kj->j', x[:100], y[:100])",
    "F.einsum('ij,ik,il->jkl', x[:, :3], y[:, :3], y[:, 3:6])",
    "N.mse_loss(x * 32, y)",
    "N.l1_loss(x, y)",
    "N.pad(x[None, :4], (40, 40), mode='replicate')",
]


@each_narrow
@pytest.mark.parametrize("code", COMPOSED)
def test_a_composed_op_rounds_once(code, dtype):
    """So its value is within one rounding of float64's, where its steps would drift or overflow."""
    values = [representable(8 + randn(700, 24, seed=seed) / 4, dtype) / 4 for seed in (0, 1)]
    x, y = (narrow(each, dtype) for each in values)
    ours = eval(code, {"F": ndl, "N": ndl, "x": x, "y": y, "wide": "float32"})
    a, b = (torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in values)
    exact = eval(code, {"F": torch, "N": functional, "x": a, "y": b, "wide": torch.float64})
    assert ours.dtype == ("float32" if "wide" in code else dtype)
    assert_as_accurate(ours, exact, exact, dtype)
    seed = representable(randn(*ours.shape), dtype)
    ours.backward(narrow(seed, ours.dtype))
    exact.backward(torch.tensor(seed).double())
    assert x.grad.dtype == dtype
    assert_as_accurate(x.grad, a.grad, a.grad, dtype)


@each_narrow
def test_many_gradients_of_one_tensor_are_summed_in_float32(dtype):
    """Ones would stop counting at 256 in bfloat16, and at 2,048 in float16."""
    for is_leaf in (True, False):
        x = narrow([1.0], dtype)
        ndl.cat([x if is_leaf else x * 1] * 2560).sum().backward()
        assert x.grad.dtype == dtype and x.grad.item() == 2560


@each_narrow
def test_ties_for_a_maximum_are_counted_in_float32(dtype):
    x = narrow(np.ones(2**16), dtype)
    x.amax().backward(narrow(2.0**10, dtype))
    assert set(x.grad.tolist()) == {2.0**-6}


@each_narrow
def test_clipping_takes_the_norm_in_float32(dtype):
    x = narrow(np.zeros(4096), dtype)
    x.grad = narrow(np.full(4096, 300), dtype, False)
    norm = optim.clip_grad_norm([x], 64.0)
    assert (norm.dtype, norm.item()) == (dtype, 300 * 64)
    assert x.grad.dtype == dtype and set(x.grad.tolist()) == {1}


@each_narrow
@pytest.mark.parametrize("name", ["Adam", "SGD"])
def test_a_converted_model_trains_with_float32_state(name, dtype):
    def last_loss(model, optimizer, x, y, cross_entropy):
        for _ in range(10):
            optimizer.zero_grad()
            (loss := cross_entropy(model(x), y)).backward()
            optimizer.step()
        return loss

    model, theirs = (
        side.Sequential(side.Linear(6, 16), side.BatchNorm1d(16), side.Tanh(), side.Linear(16, 4))
        for side in (nn, torch.nn)
    )
    theirs.load_state_dict(
        {key: torch.tensor(each.numpy()) for key, each in model.state_dict("torch").items()}, False
    )
    options = {"lr": 0.03, "momentum": 0.9} if name == "SGD" else {"lr": 0.01}
    optimizer = getattr(optim, name)(model.parameters(), **options)
    assert (model.half() if dtype == "float16" else model.bfloat16()) is model
    x, y = randn(12, 6), np.arange(12) % 4
    loss = last_loss(model, optimizer, narrow(x, dtype), ndl.Tensor(y), ndl.cross_entropy)
    reference = getattr(torch.optim, name)(theirs.parameters(), **options)
    expected = last_loss(theirs, reference, *map(torch.tensor, (x, y)), functional.cross_entropy)
    assert loss.dtype == dtype and loss.item() == pytest.approx(expected.item(), rel=0.02)
    assert {name_of(each) for each in model.state_dict().values()} == {dtype}
    moments = [each for key, each in optimizer.state_dict().items() if key[:2] in ("m.", "u.")]
    assert set(map(name_of, moments)) == {"float32"}


def test_the_usm_interface_has_a_name_only_for_float16():
    tensor = ndl.ones(3, dtype="float16")
    fields = tensor.__sycl_usm_array_interface__
    shared = ndl.asarray(type("Producer", (), {"__sycl_usm_array_interface__": fields})())
    shared += 1
    assert shared.dtype == "float16" and tensor.tolist() == [2, 2, 2]
    with pytest.raises(BufferError, match="no name for bfloat16"):
        _ = tensor.bfloat16().__sycl_usm_array_interface__


@each_narrow
def test_a_trace_names_the_dtype(dtype):
    with ndl.memory.trace() as trace:
        kept = ndl.zeros(1000, dtype=dtype)
    allocation = trace.allocations()[-1]
    assert (allocation.dtype, allocation.shape) == (dtype, kept.shape)
