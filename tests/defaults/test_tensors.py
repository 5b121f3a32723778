"""Ordinary code on tensors gives PyTorch's result, or an error."""

import weakref

import numpy as np
import pytest
import torch
from support import assert_close, assert_matches_torch, randn

import pyneedle as ndl
from pyneedle import nn


def T(values, **options):
    return ndl.Tensor(values, requires_grad=False, **options)


def in_both(program):
    """`program(make, library)` must give the same values and dtype in both libraries."""
    ours, theirs = program(T, ndl), program(torch.tensor, torch)
    if torch.is_tensor(theirs):
        assert ours.dtype == theirs.detach().numpy().dtype
        assert_close(ours, theirs)
    else:
        assert ours == theirs
    return ours


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        (lambda t, _: t([1.0, 2, 3]).masked_fill(t([1, 0, 1]) == 0, -9), [1, -9, 3]),
        (lambda t, _: t([1.0, 2, 3]) * (t([1, 0, 1]) != 0), [1, 0, 3]),
        (lambda t, _: t([1.0, 2, 3])[t([1, 0, 1]) == 1], [1, 3]),
        (lambda t, lib: lib.where(t([1, 0, 1]) == 0, t([1.0, 2, 3]), 0), [0, 2, 0]),
        (lambda t, _: 0 == t([1, 0]), [False, True]),  # noqa: SIM300
        (lambda t, _: (t([2, 1]) == t([2, 0])).sum(), 1),
    ],
)
def test_equality_compares_elements(program, expected):
    assert in_both(program).tolist() == expected


@pytest.mark.parametrize(
    "program",
    [
        lambda t, _: [bool(t([0.0])), bool(t(2)), not t([[0]]), bool(t(float("nan")))],
        lambda t, _: ["yes" if t(0.5) < 0.1 else "no", bool(0 < t(2.0) < 1)],
        lambda t, _: [max(t(1.0), t(3.0), t(2.0)).item(), min([t(2.0), t(1.0), t(3.0)]).item()],
        lambda t, _: [each.item() for each in sorted([t(2.0), t(3.0), t(1.0)])],
        lambda t, _: [t(2) in [t(1), t(2)], t(5) in [t(1)], [t(1), t(2)].index(t(2)), 2 in t([2])],
        lambda t, _: [any(t([0, 0])), all(t([1, 0])), (t(0) or t(7)).item()],
        lambda t, _: [t(1) == None, t(1) != "one", t([1, 2]) in (None, "all")],  # noqa: E711
        lambda t, _: [bool(t(1.0).is_leaf), (t(1), 2) == (t(1), 2)],
    ],
)
def test_truth_is_the_value_wherever_python_asks(program):
    in_both(program)


@pytest.mark.parametrize("shape", [(2,), (0,)])
def test_several_elements_or_none_have_no_truth(shape):
    with pytest.raises(ValueError, match=r"neither true nor false.*any"):
        bool(ndl.zeros(*shape))


def test_hashing_stays_by_identity():
    a, b = ndl.zeros(2), ndl.zeros(2)
    assert {a: 1, b: 2}[b] == 2 and len({a, b, a}) == 2 and weakref.ref(a)() is a
    assert (np.zeros(2) == a).tolist() == [True, True]


def test_is_leaf_reads_as_a_property_and_as_a_method():
    w = ndl.Tensor([1.0])
    assert w.is_leaf and w.is_leaf() and not (w * 2).is_leaf and not (w * 2).is_leaf()


def test_gradients_add_up_until_the_leaf_changes():
    w = ndl.Tensor([1.0])

    def after(factor, **options):
        (factor * w).backward(**options)
        return w.grad.item()

    assert [after(2), after(3), after(4, accumulate=False), after(1)] == [2, 5, 4, 5]
    with ndl.no_grad():
        w -= 1
    assert [after(2), after(2)] == [2, 4]
    w.data = w.data + 1
    assert after(3) == 3
    ndl.optim.SGD([w]).step()
    assert after(1, accumulate=True) == 4
    w.grad = ndl.ones(1)
    assert after(1) == 2


@pytest.mark.parametrize("captured", [False, True])
@pytest.mark.parametrize("resets", [False, True])
def test_micro_batches_match_torch_with_or_without_a_reset(captured, resets):
    start, batches = randn(3), randn(6, 3)
    w, theirs = ndl.Tensor(start), torch.tensor(start, requires_grad=True)
    ours_steps, their_steps = ndl.optim.SGD([w], lr=0.1), torch.optim.SGD([theirs], lr=0.1)

    def gather(x):
        (w * x).tanh().sum().backward()

    def update():
        ours_steps.clip_grad_norm(1.0)
        ours_steps.step()
        if resets:
            ours_steps.zero_grad()

    if captured:
        gather, update = ndl.capture(gather), ndl.capture(update)
    for number, batch in enumerate(batches, 1):
        if captured:
            update.prepare()  # records a write, and must outdate no gradient
        gather(T(batch))
        (theirs * torch.tensor(batch)).tanh().sum().backward()
        if number % 3 == 0:
            update()
            torch.nn.utils.clip_grad_norm_([theirs], 1.0)
            their_steps.step()
            their_steps.zero_grad()
    assert_close(w, theirs)


def test_a_leaf_that_was_frozen_after_the_forward_pass_gets_no_gradient():
    a, b = ndl.Tensor([1.0]), ndl.Tensor([2.0])
    product = a * b
    a.requires_grad = False
    product.backward()
    assert a.grad is None and b.grad.item() == 1


def test_max_along_dim_gives_values_and_indices():
    x = T([[1, 5], [7, 2]])
    assert in_both(lambda t, _: t([[1, 5], [7, 2]]).max(dim=1)[0]).tolist() == [5, 7]
    in_both(lambda t, _: t([[1, 5], [7, 2]]).min(0, True).indices)
    in_both(lambda t, _: t([1, 5]).max(t([3, 3])))
    assert x.max(axis=1).tolist() == x.max(axes=1).tolist() == x.amax(1).tolist() == [5, 7]
    with pytest.raises(TypeError, match=r"take \.values"):
        x - x.max(1, keepdims=True)
    ties = np.float32([[3, 3, 1]])
    assert_matches_torch(lambda x: x.max(1)[0], lambda x: x.max(1)[0], ties)


@pytest.mark.parametrize(
    "program",
    [
        lambda t, _: t([0.5, 0.25]) + (1.0 - t([1, 0])) * -1e9,
        lambda t, _: t([0.5, 0.25]) / t([True, True]).sum(),
        lambda t, _: t(np.uint8([3, 255])) / 255,
        lambda t, lib: lib.where(t([True, False]), 0.0, -1e9),
        lambda t, lib: lib.where(t([True, False]), t([False, False]), True),
        lambda t, _: t([5, 6]).masked_fill(t([True, False]), -1e9),
    ],
)
def test_masks_and_bytes_do_not_widen_a_model(program):
    in_both(program)


def test_float64_data_becomes_float32_unless_it_is_asked_for(tmp_path):
    values = np.ones((1, 2))
    assert nn.Linear(2, 2)(ndl.Tensor(values)).dtype == ndl.Tensor([0.5]).dtype == "float32"
    assert (ndl.ones(1, 2) * values).dtype == "float32"
    ndl.save({"values": values}, tmp_path / "file")
    kept = ndl.asarray(values), ndl.from_dlpack(values), ndl.load(tmp_path / "file")["values"]
    assert {each.dtype.name for each in (*kept, T(values, dtype="float64"))} == {"float64"}
    dataset = ndl.data.NDArrayDataset(values, [3])
    for dtype, expected in ((None, "float32"), ("float64", "float64")):
        x, y = next(iter(ndl.data.DataLoader(dataset, dtype=dtype)))
        assert (x.dtype, y.dtype) == (expected, "int64")


def test_ids_keep_their_digits_or_are_refused():
    large = 2**24 + 1
    x, y = ndl.data.get_batch(ndl.data.batchify([0, large, large], 1), 0, 2)
    assert (x.dtype, y.tolist()) == ("int64", [large, large])
    with pytest.raises(ValueError, match=f"id {large} does not fit float32"):
        ndl.data.batchify([large], 1, dtype="float32")
    ids = T([0, 0])
    ids[:] = np.float64([large, large + 2])
    assert ids.tolist() == [large, large + 2] and (ids == float(large)).tolist() == [True, False]
    assert ids.fill_(float(large)).tolist() == [large] * 2

    table = ndl.zeros(1, 1).broadcast_to((large + 1, 1))
    for use in (
        lambda: ndl.embedding(table, T([float(large)])),
        lambda: table[T([float(large)])],
        lambda: ndl.cross_entropy(table.T, T([large], dtype="float64")),
    ):
        with pytest.raises(IndexError, match="too large for a float to hold exactly"):
            use().numpy()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x.var(1, False), "unbiased="),
        (lambda x: x.std(1, True), "unbiased="),
        (lambda x: x.var(False), "False is no axis"),
        (lambda x: x.sum(0, 1), "several axes go in one tuple"),
        (lambda x: ndl.attention(x, x, x, x > 0), "causal must be True or False"),
        (lambda x: ndl.attention(x, x, x, False, 0.0, True), "scale must be a number"),
        (lambda x: nn.MultiHeadAttention()(x, x, x, x[0, 0] > 0), "need_probs must be True"),
        (lambda x: nn.RNN(2, 2, 1, "relu"), "pass nonlinearity='relu'"),
        (lambda x: ndl.split(x, 1), "a size in PyTorch"),
        (lambda x: ndl.cross_entropy(x, x[0], None, False), "positional"),
        (lambda x: nn.Parameter(x, False), "a device is"),
        (lambda x: ndl.Tensor(x, require_grad=False), "no argument 'require_grad'"),
        (lambda x: ndl.optim.SGD([x], 0.1, 0.9, 0.5), "dampening in PyTorch"),
        (lambda x: ndl.Tensor([1.0]).backward(None, False, True), "positional"),
    ],
)
def test_an_argument_is_not_taken_for_another(call, message):
    with pytest.raises(TypeError, match=message):
        call(ndl.ones(2, 2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x.sum(dim=()), "all in PyTorch"),
        (lambda x: nn.Softmax()(x[None]), "needs dim="),
        (lambda x: x[T([1, 0], dtype="uint8")], "may be a mask"),
        (lambda x: T([2]) ** -1, "cannot be raised to the power -1"),
        (lambda x: T([2]).__ipow__(-1), "cannot be raised to the power -1"),
        (lambda x: T([1], dtype="uint8").fill_(300), "300 does not fit"),
        (lambda x: T([1, -1], dtype="uint8"), "-1 does not fit"),
        (lambda x: T([1]).masked_fill(T([True]), -np.inf), "-inf does not fit"),
        (lambda x: ndl.binary_cross_entropy(x * 2, x), r"in \[0, 1\]"),
        (lambda x: ndl.capture(ndl.binary_cross_entropy)(x / 2, -x), r"in \[0, 1\]"),
        (lambda x: ndl.batch_norm(x, x[0], x[0], *nn.LayerNorm(2).parameters()), "swap them"),
    ],
)
def test_what_torch_reads_in_another_way_or_refuses_is_refused(call, message):
    with pytest.raises((ValueError, IndexError, OverflowError), match=message):
        call(ndl.ones(2, 2))


def test_an_array_of_one_element_broadcasts():
    assert (T([1.0, 2, 3]) + np.ones((1, 1))).shape == (1, 3)
    assert (np.ones(1) * T(2.0)).shape == (1,)


def test_a_tensor_that_was_overwritten_passes_on_zeros():
    def program(w, other):
        y = w * 2
        y[:] = other
        return y

    assert_matches_torch(program, program, randn(3), randn(3, seed=1))


@pytest.mark.parametrize("quotient", [lambda a, b: a.sum() / b.sum(), lambda a, b: 2 / b.sum()])
def test_a_quotient_may_be_added_to_in_place(quotient):
    def program(a, b):
        loss = quotient(a, b)
        loss += a.mean()
        return loss

    assert_matches_torch(program, program, randn(3), randn(3, seed=1))


def test_integers_go_into_products():
    product = ndl.Tensor(np.array([[2]])) @ (w := ndl.ones(1, 1, requires_grad=True))
    product.backward()
    assert (product.dtype, product.item(), w.grad.item()) == ("float32", 2, 2)
    a, b = (np.random.default_rng(0).integers(2**29, size=s) for s in ((2, 1500, 3), (3, 900)))
    np.testing.assert_array_equal((T(a) @ T(b)).numpy(), a @ b, strict=True)


def write_to_a_flip(t, _):
    x = t([1.0, 2])
    x.flip([0]).zero_()
    return x


def write_through_a_tensor_index(t, _):
    x = t([[1.0, 2], [3, 4]])
    x[t([0, 1]).argmax()][0] = 9
    return x


def narrow_a_mask_in_place(t, _):
    mask = t([True, True])
    view = mask[:1]
    view &= t([False])
    return mask


@pytest.mark.parametrize(
    "program",
    [
        write_to_a_flip,
        write_through_a_tensor_index,
        narrow_a_mask_in_place,
        lambda t, lib: lib.cat(t([1.0, 2]).chunk(2) + t([3.0, 4]).chunk(2)),
        lambda t, lib: lib.stack(t([1.0, 2]).unbind() + t([3.0, 4]).unbind()),
    ],
)
def test_views_copies_and_tuples_are_torchs(program):
    in_both(program)


def test_the_tolerance_catches_a_small_gradient_that_is_too_large(monkeypatch):
    logits, labels = randn(50_000, 2), np.arange(50_000) % 2
    case = ndl.cross_entropy, torch.nn.functional.cross_entropy, logits, labels
    assert_matches_torch(*case)
    right = ndl._core.cross_entropy_backward

    def too_large(*arguments):
        return ndl._core.elementwise(ndl._core.Opcode.multiply, (right(*arguments), 1.4))

    monkeypatch.setattr(ndl._core, "cross_entropy_backward", too_large)
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        assert_matches_torch(*case)
