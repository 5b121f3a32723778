import numpy as np
import pytest
import torch
from support import assert_close, randn

import pyneedle as ndl
from pyneedle import nn, optim


class Tied(nn.Module):
    def __init__(self, width=2, label="tied"):
        super().__init__()
        self.width, self.label = width, label
        self.blocks = [nn.Linear(width, width), {"norm": nn.BatchNorm1d(width)}]
        self.head = nn.Linear(width, width, bias=False)
        self.head.weight = self.blocks[0].weight
        self.counts = ndl.Tensor([1, 2])
        self._cache = ndl.ones(3)


def snapshot(model):
    return {name: tensor.numpy().tolist() for name, tensor in model.state_dict().items()}


def test_names():
    model = Tied()
    model.head.parent = model
    parameters = ["blocks.0.weight", "blocks.0.bias", "blocks.1.norm.weight", "blocks.1.norm.bias"]
    assert [name for name, _ in model.named_parameters()] == parameters
    assert [name for name, _ in model.named_modules()] == ["", "blocks.0", "blocks.1.norm", "head"]
    statistics = ["blocks.1.norm.running_mean", "blocks.1.norm.running_var"]
    assert list(model.state_dict()) == [*parameters, *statistics, "head.weight", "counts", "_cache"]
    layers = nn.Sequential(nn.ReLU(), nn.Linear(1, 1))
    assert list(layers.state_dict()) == ["1.weight", "1.bias"]
    assert (len(layers), tuple(layers)) == (2, layers.modules)
    assert not model.eval().blocks[1]["norm"].training


def test_printed_tree():
    model = nn.Sequential(Tied(3), nn.Conv2d(1, 2, (3, 1), stride=2), nn.Dropout(0.1), nn.ReLU())
    assert str(model).splitlines() == [
        "Sequential(",
        "  (0): Tied(",
        "    width=3",
        "    (blocks.0): Linear(in_features=3, out_features=3)",
        "    (blocks.1.norm): BatchNorm1d(dim=3)",
        "    (head): Linear(in_features=3, out_features=3, bias=False)",
        "  )",
        "  (1): Conv2d(in_channels=1, out_channels=2, kernel_size=(3, 1), stride=2)",
        "  (2): Dropout(p=0.1)",
        "  (3): ReLU()",
        ")",
    ]
    model[3].parent = model
    assert "(parent): ..." in str(model)


def test_loading_writes_in_place_and_takes_one_name_of_a_tie(tmp_path):
    source, model = Tied(), Tied()
    view = model.head.weight.detach()
    ndl.save(source.state_dict(), tmp_path / "weights")
    state = ndl.load(tmp_path / "weights")
    del state["blocks.0.weight"]
    assert model.load_state_dict(state) == ([], [])
    assert snapshot(model) == snapshot(source)
    assert_close(view, source.head.weight.numpy(), 0)


def test_loading_a_models_own_tensors_swapped():
    norm = nn.BatchNorm1d(2)
    state = norm.state_dict()
    state["weight"], state["bias"] = state["bias"], state["weight"]
    norm.load_state_dict(state)
    assert (snapshot(norm)["weight"], snapshot(norm)["bias"]) == ([0, 0], [1, 1])


def test_every_misfit_is_listed_and_nothing_changes():
    model, state = Tied(), Tied().state_dict()
    before = snapshot(model)
    del state["blocks.1.norm.bias"], state["blocks.1.norm.weight"]
    state |= {"other": 1, "blocks.0.bias": randn(2), "counts": randn(2), "head.weight": randn(2, 2)}
    with pytest.raises(ValueError, match="does not fit this Tied") as caught:
        model.load_state_dict(state, "needle")
    assert str(caught.value).splitlines()[1:] == [
        "  blocks.0.bias has shape (2,), but must have (1, 2)",
        "  head.weight differs from blocks.0.weight, but the two are one tensor here",
        "  counts holds float32, but must be int64",
        "  blocks.1.norm.weight is missing",
        "  blocks.1.norm.bias is missing",
        "  other is unexpected",
    ]
    assert snapshot(model) == before
    with pytest.raises(ValueError, match="layout must be"):
        model.load_state_dict({}, layout="pytorch")


def test_a_load_that_is_not_strict_reports_what_it_passed_over():
    layer = nn.Linear(1, 2)
    result = layer.load_state_dict({"weight": [[1, 2]], "other": 0}, strict=False)
    assert (result.missing_keys, result.unexpected_keys) == (["bias"], ["other"])
    assert snapshot(layer)["weight"] == [[1, 2]]


def test_running_out_of_memory_changes_nothing(no_gc):
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2048, 2048))
    before = model[0].weight.numpy()
    state = {name: np.zeros(t.shape, "float32") for name, t in model.state_dict().items()}
    with ndl.memory.limit(ndl.memory.stats().reserved_bytes):
        with pytest.raises(ndl.OutOfMemoryError):
            model.load_state_dict(state)
        with pytest.raises(ndl.OutOfMemoryError):
            model.to("float64")
    np.testing.assert_array_equal(model[0].weight.numpy(), before, strict=True)


def test_loading_between_forward_and_backward_is_caught():
    layer = nn.Linear(2, 2)
    loss = (layer.weight * layer.weight).sum()
    layer.load_state_dict(nn.Linear(2, 2).state_dict())
    with pytest.raises(RuntimeError, match=r"EWiseMul.*changed in place"):
        loss.backward()


def test_to_keeps_objects_ties_and_the_optimiser():
    model = Tied()
    model.transposed, model.dtype = model.head.weight.transpose(), "float32"
    weight, before, optimizer = model.head.weight, snapshot(model), optim.Adam(model.parameters())
    (weight * weight).sum().backward()
    assert model.to(ndl.default_device()).to(np.float64) is model
    assert snapshot(model) == before
    assert model.head.weight is weight
    statistics = model.blocks[1]["norm"].running_var
    assert weight.dtype == weight.grad.dtype == statistics.dtype == model.dtype == "float64"
    assert model.counts.dtype == "int64"

    reference = torch.tensor(before["head.weight"], dtype=torch.float64, requires_grad=True)
    (reference * reference).sum().backward()
    torch.optim.Adam([reference]).step()
    optimizer.step()
    assert_close(weight, reference)
    assert_close(model.transposed, reference.T)
    with pytest.raises(TypeError, match="not int32"):
        model.to(dtype="int32")
