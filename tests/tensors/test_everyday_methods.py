"""The methods that a PyTorch user types daily, each run on both libraries' tensors."""

import numpy as np
import pytest
import torch
from support import assert_close, randn

import pyneedle as ndl
from pyneedle import nn

CALLS = {
    "view": lambda x: x.view(4, -1),
    "view_as": lambda x: x.view(-1).view_as(x),
    "reshape_as": lambda x: x.mT.reshape_as(x),
    "t": lambda x: x[0].t(),
    "expand_as": lambda x: x[0, 0].expand_as(x),
    "unflatten": lambda x: x.unflatten(-1, (2, -1)),
    "narrow": lambda x: x.narrow(2, -3, 2),
    "movedim": lambda x: x.movedim((0, 2), (1, 0)),
    "float": lambda x: x.gt(0).float(),
    "double": lambda x: x.double(),
    "long": lambda x: (x * 9).long(),
    "int": lambda x: (x * 9).int(),
    "byte": lambda x: (x.abs() * 9).byte(),
    "bool": lambda x: x.relu().bool(),
    "type_as": lambda x: x.long().type_as(x.double()),
    "cpu": lambda x: x.cpu(),
    "new_zeros": lambda x: x.long().new_zeros(2, 3),
    "new_ones": lambda x: x.new_ones((2, 3)),
    "new_full": lambda x: x.double().new_full((2,), 0.1),
    "arithmetic": lambda x: x.add(x, alpha=2).sub(1).mul(x).div(3).neg(),
    "in place": lambda x: x.sub_(x[0] + 1, alpha=0.5).div_(2).masked_fill_(x > 0, 7),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_method_gives_pytorchs_result(name):
    if name == "cpu" and not any(device.id.startswith("cpu") for device in ndl.devices()):
        pytest.skip("there is no CPU device")
    values = randn(2, 3, 4)
    result = CALLS[name](ndl.Tensor(values, requires_grad=False))
    expected = CALLS[name](torch.tensor(values)).numpy()
    assert result.dtype == expected.dtype
    assert_close(result, expected)


def test_a_tensor_describes_itself():
    def answers(x):
        return x.numel(), x.dim(), x.element_size(), x.is_floating_point(), x.mT.is_contiguous()

    assert answers(ndl.ones(2, 3)) == answers(torch.ones(2, 3))


def test_a_view_shares_memory_or_raises():
    x = ndl.zeros(2, 3)
    x.view(-1)[4] = 1
    assert x[1, 1].item() == 1
    with pytest.raises(RuntimeError, match="use reshape"):
        x.t().view(-1)[4] = 1


def test_view_flattens_what_a_conv_gives():
    y = nn.Conv(3, 4, 3)(ndl.Tensor(randn(2, 3, 5, 5)))
    np.testing.assert_array_equal(y.view(2, -1).numpy(), y.numpy().reshape(2, -1))


def test_requires_grad_in_place():
    x = ndl.ones(3)
    assert x.requires_grad_() is x
    y = x * 2
    y.sum().backward()
    assert x.grad.tolist() == [2, 2, 2]
    with pytest.raises(RuntimeError, match="only a leaf"):
        y.requires_grad_(False)
    with pytest.raises(TypeError, match="only floats"):
        x.long().requires_grad_()
    with pytest.raises(RuntimeError, match="leaf that requires a gradient"):
        x.mul_(2)
    assert not x.requires_grad_(False).requires_grad
