"""A mistake that a PyTorch user makes names its cause and its mend."""

import pytest
import torch

import pyneedle as ndl
from pyneedle import nn


@pytest.mark.parametrize(
    "take",
    [
        lambda x: nn.Linear(2, 2)(x),
        lambda x: nn.Conv2d(2, 2, 1)(x),
        lambda x: nn.ConvTranspose2d(2, 2, 1)(x),
        lambda x: nn.BatchNorm2d(2)(x),
        lambda x: nn.LayerNorm(2, elementwise_affine=False)(x),
        lambda x: nn.Dropout()(x),
        lambda x: nn.Flatten()(x),
        lambda x: nn.MaxPool2d(1)(x),
        lambda x: nn.LSTM(2, 2)(x),
        lambda x: nn.MSELoss()(x, x),
        lambda x: nn.CrossEntropyLoss()(ndl.ones(2, 2), x),
        lambda x: ndl.attention(x, x, x),
        lambda x: ndl.ones(2) * x,
        lambda x: ndl.ones(2) == x,
    ],
)
def test_a_torch_tensor_is_named_as_one(take):
    with pytest.raises(TypeError, match=r"not a torch\.Tensor: convert it with pyneedle\.asarray"):
        take(torch.ones(2, 2, 2, 2))


def test_to_converts():
    x = ndl.Tensor([1, 2])
    for converted in (x.to("float32"), x.to(dtype="float32"), x.to(x.device, "float32")):
        assert (converted.dtype, converted.tolist()) == ("float32", [1, 2])
    assert x.to("int64") is x


def test_layer_norm_with_a_shape_says_what_it_takes():
    with pytest.raises(TypeError, match=r"weight second, and not the shape \(4,\).*nn\.LayerNorm"):
        ndl.layer_norm(ndl.ones(2, 4), (4,))


@pytest.mark.parametrize("name", sorted(set(ndl.init.__all__) - {"ones_like", "zeros_like"}))
def test_an_initialiser_names_itself_for_an_unknown_keyword(name):
    with pytest.raises(TypeError, match=rf"^{name}\(\) .*'seed'"):
        getattr(ndl.init, name)(2, 2, seed=0)
