import operator

import numpy as np
import pytest
import torch
from support import assert_close, exact, randn

import pyneedle as ndl

AUGMENTED = [operator.iadd, operator.isub, operator.imul, operator.itruediv, operator.ipow]


def augment_a_slice(x, w):
    y = x * 2
    y[1:, ::2] *= w[0]
    return y


def write_through_a_view(x, w):
    y = x * 2
    row = y.T[1]
    row += w[:3]
    return y * y


def write_under_older_views(x, w):
    y = x * 2
    corner, repeated = y[:2, 1:], y[1].broadcast_to((5, 4))
    y[1] = w * w
    return (corner * corner).sum() + (repeated * repeated * w).sum()


def fill_a_constant(x, w):
    y = x.detach() * 0
    flat = y.reshape(12)
    for row in range(3):
        y[row] = x[row] * w
    return flat * flat


def assign_an_overlapping_part(x, w):
    y = x * w
    y[1:] = y[:-1] if isinstance(y, ndl.Tensor) else y[:-1].clone()
    return y * y


def write_to_a_chunk(x, w):
    y = x * w
    part = y.chunk(2, 1)[1] if isinstance(y, ndl.Tensor) else y[:, 2:]
    part *= w[:2]
    return y * y


def mask_and_pick(x, w):
    y = x * w
    y[y < 0] = 0.5
    y[[0, 2]] += w
    return y * y


def square_itself(x, w):
    y = x * w
    if isinstance(y, ndl.Tensor):
        y *= y
        return y
    return y * y


def use_before_the_write(x, w):
    y = x * w
    z = y + 1
    y[...] = w
    return y * z


PROGRAMS = [
    augment_a_slice,
    write_through_a_view,
    write_under_older_views,
    fill_a_constant,
    assign_an_overlapping_part,
    write_to_a_chunk,
    mask_and_pick,
    square_itself,
    use_before_the_write,
]


def check_against_torch(program, values):
    ours = [exact(v) for v in values]
    theirs = [torch.tensor(v, requires_grad=True) for v in values]
    result, expected = program(*ours), program(*theirs)
    assert_close(result, expected)
    result.backward(create_graph=True)
    first = torch.autograd.grad(expected.sum(), theirs, create_graph=True)
    for tensor, gradient in zip(ours, first, strict=True):
        assert_close(tensor.grad, gradient)
    sum((t.grad * t).sum() for t in ours).backward(accumulate=False)
    total = sum((g * t).sum() for g, t in zip(first, theirs, strict=True))
    for tensor, gradient in zip(ours, torch.autograd.grad(total, theirs), strict=True):
        assert_close(tensor.grad, gradient)


@pytest.mark.parametrize("program", PROGRAMS)
def test_gradients_pass_through_writes(program):
    check_against_torch(program, [randn(3, 4, dtype="float64"), randn(4, dtype="float64")])


@pytest.mark.parametrize("program", [fill_a_constant, write_under_older_views, mask_and_pick])
def test_course_mode_assigns_items_and_leaks_nothing(program, course_mode, no_gc):
    before = ndl.memory.stats().live_bytes
    check_against_torch(program, [randn(3, 4, dtype="float64"), randn(4, dtype="float64")])
    assert ndl.memory.stats().live_bytes == before


@pytest.mark.parametrize("augment", AUGMENTED)
def test_augmented_operators_are_differentiable(augment):
    def program(x, w):
        # PyTorch's own `**=` cannot be differentiated twice in a row.
        apply = getattr(operator, augment.__name__[1:]) if torch.is_tensor(x) else augment
        return apply(apply(x * x, w), 2)

    check_against_torch(program, [randn(3, 4, dtype="float64"), randn(4, dtype="float64")])


@pytest.mark.parametrize("augment", AUGMENTED)
def test_augmented_operators_write_in_place_but_rebind_in_course_mode(augment):
    values = np.abs(randn(2, 3))
    expected = augment(values.copy(), 3)
    x = ndl.Tensor(values, requires_grad=False)
    view = x.T
    assert augment(x, 3) is x
    assert_close(view, expected.T)

    ndl.set_course_mode(True)
    x = ndl.Tensor(values)
    assert_close(augment(x, 3), expected)
    assert_close(x, values, 0)


def test_a_leaf_is_written_only_outside_the_graph():
    w = ndl.Tensor(np.ones(3))
    for write in (lambda: operator.iadd(w, 1), lambda: w[1:].zero_(), lambda: w.fill_(0)):
        with pytest.raises(RuntimeError, match="leaf that requires a gradient"):
            write()
    with ndl.no_grad():
        w[0] -= 1
    w.data -= 0.5 * w
    assert w.is_leaf()
    assert_close(w, [0, 0.5, 0.5])


def test_a_write_that_does_not_fit_changes_nothing():
    counts, x = ndl.Tensor([1, 2], requires_grad=False), ndl.ones(2)
    with pytest.raises(TypeError, match=r"\+= with float does not fit a tensor of int64"):
        counts += 0.5
    with pytest.raises(TypeError, match="/="):
        counts /= 2
    with pytest.raises(ValueError, match=r"\(3, 2\)"):
        x += ndl.Tensor(randn(3, 2))
    for index in (slice(None), [0, 1]):
        with pytest.raises(ValueError, match="overlap"):
            x.broadcast_to((2, 2))[index] = 0
    assert counts.tolist() == [1, 2]
    assert x.tolist() == [1, 1]
    assert not x.requires_grad


def test_a_write_to_a_saved_result_names_the_op():
    y = ndl.Tensor(randn(3)).exp()
    y[:1] += 1
    with pytest.raises(RuntimeError, match="Exp needs its output"):
        y.backward()


def test_a_write_reaches_the_live_views_among_many_that_came_and_went():
    x, w = ndl.zeros(4), ndl.Tensor([3.0], dtype="float32")
    kept = [view for at in range(1000) if (view := x[at % 4 :]) is not None and at % 333 == 0]
    assert len(x._aliases._members) < 16
    x[3:] = w
    sum(view.sum() for view in kept).backward()
    assert w.grad.tolist() == [4]
