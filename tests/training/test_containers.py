import copy
import pickle

import pytest
import torch
from support import assert_close, randn

import pyneedle as ndl
from pyneedle import nn


def stack(package):
    class Stack(package.Module):
        def __init__(self):
            super().__init__()
            blocks = package.ModuleList(package.Linear(3, 3) for _ in range(2))
            blocks.append(package.Sequential(package.Tanh(), blocks[0])).insert(1, package.ReLU())
            self.body = package.ModuleDict({"blocks": blocks, "norm": package.LayerNorm(3)})
            self.body["head"] = package.Linear(3, 2)

        def forward(self, x):
            for block in self.body.blocks:
                x = block(x)
            return self.body["head"](self.body.norm(x))

    return Stack()


def test_lists_and_dicts_of_modules_have_torchs_names_and_results():
    ours, theirs, x = stack(nn), stack(torch.nn), randn(4, 3)
    assert list(ours.state_dict("torch")) == list(theirs.state_dict())
    assert [n for n, _ in ours.named_modules()] == [n for n, _ in theirs.named_modules()]
    ours.load_state_dict(theirs.state_dict(), "torch")
    assert_close(ours(ndl.Tensor(x)), theirs(torch.tensor(x)))
    assert not any(module.training for _, module in ours.eval().named_modules())
    assert "(blocks): ModuleList(\n      (0): Linear(" in repr(ours)


def test_apply_visits_modules_in_torchs_order():
    visits = [], []
    for package, names in zip((nn, torch.nn), visits, strict=True):
        model = stack(package)
        assert model.apply(lambda module, names=names: names.append(type(module).__name__)) is model
    assert visits[0] == visits[1]


def test_apply_ends_at_a_part_that_refers_to_its_owner():
    model, visited = nn.Sequential(nn.ReLU()), []
    model[0].owner = model
    model.apply(visited.append)
    assert visited == [*model.children(), model]


def test_a_module_is_frozen_as_a_whole():
    model = stack(nn)
    assert model.body.blocks.requires_grad_(False) is model.body.blocks
    assert [p.requires_grad for p in model.parameters()] == [False] * 4 + [True] * 4


def test_a_module_list_changes_as_a_list_does():
    a, b, c, d = (nn.Linear(1, n) for n in range(1, 5))
    layers = nn.ModuleList([a, None])
    layers += [b, c]
    layers[-1] = d
    del layers[1]
    assert (list(layers), list(reversed(layers)), len(layers[1:])) == ([a, b, d], [d, b, a], 2)
    assert layers.pop(0) is a and list(layers + nn.ModuleList([c])) == [b, d, c]
    for other in (layers, copy.deepcopy(layers), pickle.loads(pickle.dumps(layers))):
        assert {k: v.shape for k, v in other.state_dict().items() if "weight" in k} == {
            "0.weight": (1, 2),
            "1.weight": (1, 4),
        }


def test_a_module_dict_changes_as_a_dict_does():
    a, b = nn.ReLU(), nn.Tanh()
    layers = nn.ModuleDict([("a", a)])
    layers.update(nn.ModuleDict({"b": b}))
    assert (list(layers.items()), "a" in layers) == ([("a", a), ("b", b)], True)
    assert (layers.pop("a"), list(layers.values()), "training" in layers) == (a, [b], False)
    layers.clear()
    assert len(layers) == 0


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.ModuleList([ndl.ones(1)]), TypeError, "holds modules, not Tensor"),
        (lambda: nn.ModuleList()(ndl.ones(1)), TypeError, "cannot be called"),
        (lambda: nn.ModuleDict({1: nn.ReLU()}), TypeError, "must be a string"),
        (lambda: nn.ModuleDict({"a.b": nn.ReLU()}), KeyError, "have a dot"),
        (lambda: nn.ModuleDict({"train": nn.ReLU()}), KeyError, "has that attribute"),
    ],
)
def test_misuse_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
