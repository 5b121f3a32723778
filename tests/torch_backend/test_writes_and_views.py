"""A compiled function shares and overwrites memory exactly where eager PyTorch does."""

import random

import pytest
import torch
import torch.nn.functional as F
from compile_support import assert_agrees, assert_program_agrees, assert_same, compiled, leaves

import pyneedle as ndl
from pyneedle.torch_backend import plans


def through_a_view_of_a_conv(x, w):
    y = F.conv2d(x, w)  # ours is channels-last, and has no such view
    y.view(2, -1)[:, ::3] *= 2
    return y + 1


def to_a_copy(x, w):
    y = x * w.sum()
    copy = y.permute(0, 2, 3, 1).reshape(-1)
    y += 1
    copy[0] = 7
    return y.clone().mul_(y), copy, y


def to_a_constant(x, w):
    mask = torch.zeros(2, 3, 4, 4)
    mask[:, 1] = x[:, 0] * w.mean()
    mask[0, 0].fill_(2).t()[1].zero_()
    mask[x > 1] = 5
    return mask


def without_a_gradient(x, w):
    y = x + w.sum()
    with torch.no_grad():
        y.mul_(3)
    y.detach().add_(1)
    return y.sin()


def with_other_ops(x, w):
    y = F.hardswish(x * w.sum(), inplace=True).unsqueeze_(0).lerp_(x, 0.25)
    z = torch.zeros(5, 4).index_add_(0, torch.tensor([1, 1, 3]), y[0, 0, :, 0] * 2)
    return y.transpose_(1, 2), z


@pytest.mark.parametrize(
    "fn", [through_a_view_of_a_conv, to_a_copy, to_a_constant, without_a_gradient, with_other_ops]
)
def test_writes_inside(fn):
    assert_agrees(fn, *leaves((2, 3, 4, 4), (5, 3, 2, 2)))


def random_program(seed):
    choose = random.Random(seed)
    makers = [
        "{a} * 0.5 + {b}",
        "{a}.clone()",
        "{a}.t()",
        "{a}.t().contiguous()",
        "{a}.t().reshape(2, 8).reshape(4, 4)",
        "{a}.flip(0)",
        "torch.cat([{a}[:2], {b}[2:]])",
        "{a}.double().float()",
        "torch.ones(4, 4)",
    ]
    writes = ["{a}.add_({b}.clone())", "{a}[1].mul_(2)", "{a}[:, 2] = {b}[0].clone()", "{a}.neg_()"]
    names, lines = ["v0", "v1"], ["def fn(x, y):", "v0, v1 = x * 1, y"]
    for step in range(2, 12):
        operands = {"a": choose.choice(names), "b": choose.choice(names)}
        if choose.random() < 0.4:
            lines.append(choose.choice(writes).format(**operands))
        else:
            names.append(f"v{step}")
            lines.append(f"v{step} = {choose.choice(makers).format(**operands)}")
    scope = {"torch": torch}
    exec("\n    ".join([*lines, f"return {', '.join(choose.sample(names, 2))}"]), scope)
    return scope["fn"]


@pytest.mark.parametrize("seed", range(20))
def test_random_programs_of_views_and_writes(seed):
    def program(fn, x, y):
        y = y.clone()
        results = fn(x, y)
        (results[0].sum() + results[1].square().sum() + x.sum()).backward()
        shared = [a.untyped_storage().data_ptr() == y.untyped_storage().data_ptr() for a in results]
        return results, y, shared, [each.stride() for each in results]

    assert_program_agrees(program, random_program(seed), *leaves((4, 4)), torch.randn(4, 4))


def test_a_write_that_nothing_else_sees_costs_no_copy():
    def fn(x, w):
        y = x @ w
        y += x
        return y.relu_().sum()

    with torch.no_grad():
        compiled(fn)(*leaves((8, 8), (8, 8)))
    assert plans()[-1].kernels == ("matmul", "reduce")


def test_arguments_are_written_in_place_and_pytorch_knows_it():
    def fn(cache, at, x):
        cache.index_copy_(0, at, x * 2)
        return cache.sum()

    cache, (w,) = torch.zeros(5, 3), leaves((5, 3))
    earlier = (cache * w).sum()
    assert compiled(fn)(cache, torch.tensor([1]), torch.ones(1, 3)) == 6 == cache[1].sum()
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        earlier.backward()


def test_arguments_that_overlap_give_eagers_result():
    def fn(a, b):
        a += 1
        return a * b

    with pytest.warns(ndl.FallbackWarning, match="shares memory"):
        assert_program_agrees(lambda fn, x: fn(x[:4], x[2:]), fn, torch.arange(6.0), strict=False)


def test_arguments_in_any_layout():
    def program(fn, x, w):
        fn(x[1:, ::2].t(), w[0].expand(3, 4).t()[:3]).sum().backward()

    assert_program_agrees(program, lambda a, b: (a @ b).tanh(), *leaves((4, 6), (2, 4)))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_results_and_gradients_have_pytorchs_layout(layout):
    def program(model, x):
        y = model(x.contiguous(memory_format=layout))
        y.sum().backward()
        return y, y.stride(), model.weight.grad.stride()

    assert_program_agrees(
        program, torch.nn.Conv2d(3, 4, 3).to(memory_format=layout), torch.randn(2, 3, 5, 5)
    )


def test_no_weight_or_gradient_is_copied():
    layer = torch.nn.Linear(64, 64, bias=False)
    seen = []
    layer.weight.register_hook(lambda gradient: seen.append(gradient.data_ptr()))
    compiled(layer)(torch.randn(32, 64)).backward(torch.ones(32, 64))
    assert plans()[-1].kernels == ("matmul", "pause", "matmul")
    assert seen == [layer.weight.grad.data_ptr()]


def test_results_are_never_overwritten_by_a_later_call():
    fn, inputs = compiled(lambda x: (x.exp(), torch.ones(3))), leaves(*[(3,)] * 4)
    kept = []
    for x in inputs:
        y, ones = fn(x)
        kept.append((y, ones.clone(), torch.autograd.grad(y.sum(), x)[0]))
        ones += 1
    assert_same(kept, [(x.exp(), torch.ones(3), x.detach().exp()) for x in inputs])


def test_changing_an_argument_that_backward_reads_is_an_error():
    x, (w,) = torch.randn(3), leaves((3,))
    y = compiled(lambda x, w: (x * w).tanh())(x, w)
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        y.sum().backward()


def test_changing_what_backward_does_not_read_is_fine():
    def program(fn, x, w):
        y, unused = fn(x, w)
        x += 1
        y *= 2
        y.sum().backward()
        return unused

    assert_program_agrees(program, lambda x, w: (x + w.sin(), w * 2), torch.randn(3), *leaves((3,)))


@pytest.mark.parametrize("breaks", [False, True])
def test_a_constant_that_is_filled_by_slices_passes_gradients_on(breaks):
    def fn(x):
        rows = torch.zeros(3, 4)
        for at in range(2):
            rows[at] = x * at + 1
        if breaks:
            torch._dynamo.graph_break()
            return rows.sin() - x
        return rows

    assert_agrees(fn, *leaves((4,)))


def test_data_is_read_and_written_as_in_eager_mode():
    def clipping(x, w):
        y = x * w
        w.data.clamp_(-0.5, 0.5)
        return y + w

    def through_detach(x, w):
        detached = (x * 2).detach()
        detached[0] = w[1]
        return detached

    assert_agrees(lambda x: (x.data * x, (x * 2).data), *leaves((3,)))
    with pytest.warns(ndl.FallbackWarning):
        for fn in (clipping, through_detach):
            assert_agrees(fn, torch.randn(3), *leaves((3,)), strict=False)


def test_a_strided_argument_that_is_written_serves_a_second_backward_pass():
    def program(fn, state, w):
        y = fn(state[:, :2], w)
        return [torch.autograd.grad(y, w, retain_graph=True) for _ in range(2)]

    assert_program_agrees(
        program, lambda state, w: (state.add_(1) * w).sum(), torch.randn(2, 3), *leaves((2, 2))
    )


@pytest.mark.parametrize("fn", [lambda x: x.sigmoid().clone(), F.relu6, F.leaky_relu])
def test_a_result_that_only_our_backward_reads_may_be_changed(fn):
    assert_program_agrees(lambda fn, x: fn(x).add_(9).square().sum().backward(), fn, *leaves((9,)))


def test_an_unused_result_neither_poisons_nor_invents_gradients():
    def fn(x, w, other):
        return (x + w).tanh(), (w * 0).sqrt() + other

    def program(fn, x, *weights):
        y, _ = fn(x, *weights)
        x.zero_()
        y.sum().backward()

    assert_program_agrees(program, fn, torch.randn(3), *leaves((3,), (3,)))


def test_a_kept_loss_keeps_no_argument():
    x, (w,) = torch.randn(3), leaves((3,))
    memory = torch.multiprocessing.reductions.StorageWeakRef(x.untyped_storage())
    fn = compiled(lambda x, w: ((y := (x * w).sin()).sum(), y))
    fn(torch.randn(3), w)  # Dynamo may hold the arguments of the call that it compiles
    loss = fn(x, w)[0]
    loss.backward()
    del x
    assert memory.expired()


def test_what_was_overwritten_gets_a_gradient_of_zeros():
    def fn(a, b, c, d):
        return (a * 2).zero_() + (b * 2).fill_(3) + (c * 2).copy_(d)

    assert_agrees(fn, *leaves(*[(3,)] * 4))
