"""The benchmark's models on small inputs, and second derivatives, beside PyTorch's autocast."""

import contextlib
import copy
import dataclasses

import numpy as np
import pytest
import torch
from precision_support import as_float64, assert_as_accurate, each_narrow, name_of
from support import randn

import pyneedle as ndl
from benchmarks import shared_models, torch_models, workloads
from pyneedle import nn

IDS = np.random.default_rng(0).integers(1, 2048, size=(2, 8))
INPUTS = {
    "resnet9": randn(16, 3, 32, 32),
    "convnext": randn(2, 3, 16, 16),
    "unet": randn(1, 3, 8, 8),
    "transformer": IDS,
    "lstm": IDS,
    "llama": IDS,
}


def short_llama(kit):
    def constant(angles):
        return kit.constant(angles[: IDS.shape[1]])

    return shared_models.llama(dataclasses.replace(kit, constant=constant))


def joined(tensors):
    return np.concatenate([as_float64(tensor).ravel() for tensor in tensors])


def gradients_in_torchs_layout(model):
    for parameter in model.parameters():
        assert parameter.grad.dtype == "float32"
        parameter.data = parameter.grad
    return model.state_dict(layout="torch")


def torchs_step(model, x, block):
    """The output, and each gradient of its mean square."""
    with block, torch.backends.mkldnn.flags(enabled=False):  # whose LSTM needs bfloat16 in the CPU
        output = model(x)
        output.double().square().mean().backward()
    return output, {name: parameter.grad for name, parameter in model.named_parameters()}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", INPUTS)
def test_a_step_is_as_accurate_as_pytorchs(name):
    if name == "llama":
        ours, theirs = short_llama(workloads._TOOLKIT), short_llama(torch_models._TOOLKIT)
    else:
        ours, theirs = workloads.WORKLOADS[name](), torch_models.MODELS[name]()
    weights = ours.state_dict(layout="torch")
    theirs.load_state_dict({key: torch.tensor(t.numpy()) for key, t in weights.items()}, False)
    x = torch.tensor(INPUTS[name])
    wide = x.double() if x.is_floating_point() else x
    exact, exact_grads = torchs_step(copy.deepcopy(theirs).double(), wide, contextlib.nullcontext())
    lowered, lowered_grads = torchs_step(theirs, x, torch.autocast("cpu"))

    with ndl.autocast("bfloat16"):
        output = ours(ndl.Tensor(INPUTS[name], requires_grad=False))
    output.float().square().mean().backward()
    assert output.dtype == "bfloat16"
    assert_as_accurate(output, lowered, exact, "bfloat16")
    sides = gradients_in_torchs_layout(ours), lowered_grads, exact_grads
    assert_as_accurate(*(joined(side[key] for key in exact_grads) for side in sides), "bfloat16")


LAYERS = {
    "Linear": ((8, 8), {}, (16, 8)),
    "Conv2d": ((4, 4, 3), {"padding": 1}, (2, 4, 5, 5)),
    "ConvTranspose2d": ((4, 4, 3), {"stride": 2}, (2, 4, 3, 3)),
    "LSTM": ((8, 8), {}, (3, 4, 8)),
    "LSTMCell": ((8, 8), {}, (12, 8)),
}


def penalised(layer, x, grad, block):
    """Takes the gradients of a penalty on the input's gradient, outside the block."""
    with block:
        output = layer(x)
    output = output[0] if isinstance(output, tuple) else output
    (slope,) = grad(output.tanh().sum(), x, create_graph=True)
    assert name_of(slope) == name_of(x)
    slope.square().sum().backward()
    return slope


@each_narrow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", LAYERS)
def test_second_derivatives_are_as_accurate_as_pytorchs(name, dtype):
    sizes, options, shape = LAYERS[name]
    torch.manual_seed(0)
    ours, theirs = (getattr(side, name)(*sizes, **options) for side in (nn, torch.nn))
    ours.load_state_dict(theirs.state_dict(), layout="torch")
    exact, x = copy.deepcopy(theirs).double(), randn(*shape)
    slopes = [penalised(ours, ndl.Tensor(x), ndl.autograd.grad, ndl.autocast(dtype))]
    with torch.backends.mkldnn.flags(enabled=False):
        for layer, given in ((theirs, torch.tensor(x)), (exact, torch.tensor(x).double())):
            block = torch.autocast("cpu", getattr(torch, dtype))
            slopes.append(penalised(layer, given.requires_grad_(), torch.autograd.grad, block))
    assert_as_accurate(*slopes, dtype)
    keys, gradients = list(theirs.state_dict()), gradients_in_torchs_layout(ours)
    references = (joined(p.grad for p in layer.parameters()) for layer in (theirs, exact))
    assert_as_accurate(joined(gradients[key] for key in keys), *references, dtype)
