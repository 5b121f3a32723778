"""A table whose rows are picked gets one gradient of its size, however often it is used."""

import numpy as np
import pytest
import torch
from support import assert_close, randn

import pyneedle as ndl
from pyneedle.autograd import engine

ROWS, WIDTH = 8192, 64
TABLE_BYTES = 4 * ROWS * WIDTH
TABLE = 0.1 * randn(ROWS, WIDTH)
IDS = np.array([[5, 0, 5, ROWS - 1], [7, 5, 3, 0]])


def lookup(table, ids, padding=None):
    if torch.is_tensor(table):
        return torch.nn.functional.embedding(ids, table, padding)
    return ndl.embedding(table, ids, padding)


def linear(x, weight):
    return x @ weight if torch.is_tensor(x) else ndl.linear(x, weight)


def tied(table, ids):
    return linear(lookup(table, ids, 0).tanh(), table.T).logsumexp(-1).sum()


def tied_by_matmul(table, ids):
    return (lookup(table, ids).tanh() @ table.T).logsumexp(-1).sum()


def tied_beforehand(table, ids):
    head = table.T
    return linear(lookup(table, ids).tanh(), head).logsumexp(-1).sum()


def tied_the_other_way(head, ids):
    return linear(lookup(head.T, ids, 0).tanh(), head).logsumexp(-1).sum()


def twice(table, ids):
    return (lookup(table, ids) * lookup(table, ids[:, [1, 0, 3, 2]], 5).tanh()).sum()


def tied_and_indexed(table, ids):
    return linear(lookup(table, ids) * table[ids[:1]], table.T).logsumexp(-1).sum()


MODELS = tied, tied_by_matmul, tied_beforehand, tied_the_other_way, twice, tied_and_indexed


def values_for(model):
    return TABLE.T.copy() if model is tied_the_other_way else TABLE


def expected(model, times=1):
    table = torch.tensor(values_for(model), dtype=torch.float64, requires_grad=True)
    (times * model(table, torch.tensor(IDS))).backward()
    return table.grad


def tables_held_by(work):
    """The rise of the peak, in tables."""
    before = ndl.memory.stats().live_bytes
    ndl.memory.reset_peak()
    work()
    return (ndl.memory.stats().peak_live_bytes - before) / TABLE_BYTES


@pytest.mark.parametrize("is_captured", [False, True])
@pytest.mark.parametrize("model", MODELS)
def test_backward_holds_one_table(model, is_captured):
    table, ids = ndl.Tensor(values_for(model)), ndl.Tensor(IDS)

    def step():
        model(table, ids).backward()

    assert 1 <= tables_held_by(ndl.capture(step) if is_captured else step) < 1.6
    assert_close(table.grad, expected(model))
    assert table.grad.strides == table.strides


def test_the_optimiser_does_not_copy_the_gradient():
    table = ndl.Tensor(TABLE)
    optimizer = ndl.optim.AdamW([table])
    for _ in range(2):  # the first step may make the state
        tied(table, ndl.Tensor(IDS)).backward()
        held = tables_held_by(optimizer.step)
    assert held < 0.1


@pytest.mark.parametrize("model", MODELS)
def test_accumulating_holds_at_most_one_more_table(model):
    table, ids = ndl.Tensor(values_for(model)), ndl.Tensor(IDS)
    model(table, ids).backward()
    assert tables_held_by(model(table, ids).backward) < (0.1 if model is twice else 1.6)
    assert_close(table.grad, expected(model, 2))


@pytest.mark.parametrize(
    "hold", [lambda g: g, lambda g: g.detach(), lambda g: g[:8], lambda g: g.cached_data]
)
def test_a_gradient_that_is_held_is_not_written_to(hold):
    table, ids = ndl.Tensor(TABLE), ndl.Tensor(IDS)
    twice(table, ids).backward()
    held = hold(table.grad)
    twice(table, ids).backward()
    assert_close(held.numpy(), expected(twice)[: held.shape[0]])
    assert_close(table.grad, expected(twice, 2))


def test_a_hook_sees_the_new_gradient_and_the_old_one(monkeypatch):
    table, ids, seen = ndl.Tensor(TABLE), ndl.Tensor(IDS), []
    twice(table, ids).backward()

    def hook(gradients, *_):
        seen.extend([table.grad.numpy(), gradients[table].numpy()])

    monkeypatch.setattr(engine, "gradient_hooks", (hook,))
    twice(table, ids).backward()
    assert_close(seen[0], expected(twice))
    assert_close(seen[1], expected(twice, 2))


def test_a_bad_id_leaves_the_gradient_as_it_was():
    table = ndl.Tensor(TABLE)
    twice(table, ndl.Tensor(IDS)).backward()
    with pytest.raises(IndexError):
        lookup(table, ndl.Tensor([5, ROWS])).sum().backward()
    assert_close(table.grad, expected(twice))


def test_rows_that_were_added_are_taken_back_if_later_ones_fail(monkeypatch):
    table, ids = ndl.Tensor(TABLE), ndl.Tensor(IDS)
    twice(table, ids).backward()
    before, scatter, additions = table.grad.numpy(), ndl._core.scatter, []

    def second_fails(*arguments):
        additions.append(arguments[-1])
        if additions == [True, True]:
            raise MemoryError
        scatter(*arguments)

    monkeypatch.setattr(ndl._core, "scatter", second_fails)
    with pytest.raises(MemoryError):
        twice(table, ids).backward()
    np.testing.assert_array_equal(table.grad.numpy(), before)


def test_a_gradient_that_is_shared_upstream_is_not_written_to():
    table, other, seed = ndl.Tensor(TABLE), ndl.Tensor(TABLE), ndl.ones(ROWS, WIDTH)
    rows = lookup(table, ndl.Tensor(IDS)).sum()
    (table + other + rows / (ROWS * WIDTH)).backward(seed)
    assert_close(table.grad, 1 + np.bincount(IDS.ravel())[:, None] * np.ones(WIDTH))
    assert (seed.numpy() == 1).all() and (other.grad.numpy() == 1).all()


def test_the_gradient_of_a_tied_view_can_be_asked_for():
    results = []
    for library, table in (ndl, ndl.Tensor(TABLE)), (torch, torch.tensor(TABLE).requires_grad_()):
        rows, head = lookup(table, library.asarray(IDS)), table.T
        results.append(library.autograd.grad(linear(rows, head).tanh().sum(), [head, table]))
    for ours, theirs in zip(*results, strict=True):
        assert_close(ours, theirs)


def test_a_second_derivative_through_the_tie():
    ours, theirs = ndl.Tensor(TABLE), torch.tensor(TABLE, dtype=torch.float64, requires_grad=True)
    for library, table in (ndl, ours), (torch, theirs):
        loss = tied(table, library.asarray(IDS))
        (library.autograd.grad(loss, table, create_graph=True)[0] ** 2).sum().backward()
    assert_close(ours.grad, theirs.grad)
