"""What the tests of the back end for torch.compile share. Eager PyTorch is their reference."""

import copy

import torch
from torch import nn
from torch.utils import _pytree as pytree


def compiled(fn, dynamic=None, **options):
    """Strict unless it says otherwise, so that no test passes by falling back."""
    options = {"strict": True, **options}
    return torch.compile(fn, backend="pyneedle", options=options, dynamic=dynamic)


def leaves(*shapes, dtype=torch.float32):
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


def mlp(width=32, depth=2, inputs=8):
    hidden = [layer for _ in range(depth) for layer in (nn.Linear(width, width), nn.GELU())]
    return nn.Sequential(nn.Linear(inputs, width), nn.Tanh(), *hidden, nn.Linear(width, 4))


def assert_same(ours, theirs, tolerance=2e-5):
    """Trees of tensors, each within `tolerance` of the largest value of its reference."""
    (first, form), (second, other_form) = pytree.tree_flatten(ours), pytree.tree_flatten(theirs)
    assert form == other_form
    for a, b in zip(first, second, strict=True):
        if not torch.is_tensor(b):
            assert a == b
            continue
        assert a.requires_grad == b.requires_grad
        is_inexact = b.is_floating_point() and b.numel() > 0
        scale = max(b.detach().abs().nan_to_num(0, 0).max().item(), 1e-2) if is_inexact else 0
        torch.testing.assert_close(a, b, rtol=0, atol=tolerance * scale, equal_nan=True)


def state_of(module):
    return [p.grad for p in module.parameters()], dict(module.state_dict())


def assert_program_agrees(program, fn, *inputs, tolerance=2e-5, **options):
    """`program(fn, *inputs)` gives the same with `fn` compiled, and leaves the same gradients and
    values in the inputs and in `fn`'s parameters. Each side has copies of its own."""
    outcomes = []
    for compiles in (True, False):
        own, *arguments = copy.deepcopy((fn, *inputs))
        result = program(compiled(own, **options) if compiles else own, *arguments)
        tensors = [each for each in arguments if torch.is_tensor(each)]
        state = state_of(own) if isinstance(own, nn.Module) else None
        outcomes.append((result, tensors, [each.grad for each in tensors], state))
    assert_same(*outcomes, tolerance)


def forward_and_backward(fn, *inputs):
    result = fn(*inputs)
    roots = [y for y in pytree.tree_leaves(result) if torch.is_tensor(y) and y.requires_grad]
    if roots:
        weights = [torch.linspace(-1, 2, y.numel()).reshape(y.shape) for y in roots]
        sum((y * weight).sum() for y, weight in zip(roots, weights, strict=True)).backward()
    return result


def assert_agrees(fn, *inputs, **options):
    assert_program_agrees(forward_and_backward, fn, *inputs, **options)
