"""Loops over a loader are independent, and a resumed run equals an unbroken one."""

import collections
import random

import numpy as np
import pytest
import torch
from stored_support import STORED, momentum_run, momentum_steps
from support import assert_close, randn

import pyneedle as ndl
from pyneedle import data, nn, optim


def numbers(count=6, **options):
    return data.DataLoader(data.NDArrayDataset(np.arange(count)), 2, **options)


def listed(batches):
    return [batch.tolist() for (batch,) in batches]


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("inside", [list, lambda loader: next(iter(loader))])
def test_a_loop_is_not_disturbed_by_another_inside_it(shuffle, inside):
    loader, seen = numbers(shuffle=shuffle), []
    for _, (batch,) in zip(range(9), loader, strict=False):
        seen += batch.tolist()
        inside(loader)
    assert sorted(seen) == list(range(6))


def test_a_loader_zipped_with_itself_gives_each_batch_twice():
    loader = numbers()
    left, right = zip(*zip(loader, loader, strict=True), strict=True)
    assert listed(left) == listed(right) == [[0, 1], [2, 3], [4, 5]]


def test_a_loader_follows_a_dataset_that_grows_and_keeps_bare_items_bare():
    items = [1.0, 2.0]
    loader = data.DataLoader(items, 2)
    items.append(3.0)
    theirs = torch.utils.data.DataLoader(items, 2)
    assert [batch.tolist() for batch in loader] == [batch.tolist() for batch in theirs]


def test_each_pass_under_way_is_resumed():
    first, second = numbers(shuffle=True), numbers(shuffle=True)
    pairs = zip(first, first, strict=True)
    next(pairs)
    second.load_state_dict(first.state_dict())
    for ours, expected in zip(zip(second, second, strict=True), pairs, strict=True):
        assert listed(ours) == listed(expected)


def test_iterators_that_were_made_before_the_load_go_on_where_theirs_stood():
    first, second = numbers(shuffle=True), numbers(shuffle=True)
    (glance, batches), (_other_glance, others) = ((iter(x), iter(x)) for x in (first, second))
    next(glance), list(batches)
    next(batches := iter(first))
    second.load_state_dict(first.state_dict())
    assert listed(others) == listed(batches)


class Restless(nn.Module):
    """Keeps every kind of state that a layer may."""

    def __init__(self):
        super().__init__()
        self.layer, self.norm, self.drop = nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Dropout(0.2)
        self._mean, self.carried = ndl.zeros(3), None
        self.calls, self.scale = 0, np.ones(3, "float32")
        self.recent = collections.deque(maxlen=2)
        self.noise = np.random.default_rng(1)

    def forward(self, x):
        self.calls += 1
        self.scale *= 0.9
        self.recent.append(self.noise.random())
        self.last = self.drop(self.norm(self.layer(x - self._mean)))
        self._mean = (self._mean + x.detach().mean(0)) / 2
        carried = 0 if self.carried is None else self.carried[0]
        self.carried = (self.last.detach(), self.last.detach() * 2)
        return (self.last + carried) * self.scale * sum(self.recent) / self.calls


class Halving(optim.LRScheduler):
    def __init__(self, optimizer):
        self.share = 1.0
        super().__init__(optimizer)

    def rate(self, step):
        return self.base_lr * self.share


class Jittered(data.Dataset):
    def __init__(self):
        jitter = random.Random(2)
        super().__init__([lambda x: x + jitter.random()])

    def __len__(self):
        return 12

    def __getitem__(self, index):
        return (self.apply_transforms(randn(3, seed=index)),)


def restless_run(seed):
    ndl.manual_seed(seed), random.seed(seed), torch.manual_seed(seed)
    model, offset = Restless(), ndl.Tensor([float(seed)])
    optimizer = optim.SGD([*model.parameters(), offset], lr=0.1, momentum=0.9, dampening=0.1)
    return {
        "model": model,
        "offset": offset,
        "optimizer": optimizer,
        "warm_up": optim.LinearLR(optimizer, 0.1, 1, 3),
        "decay": optim.ExponentialLR(optimizer, 0.9),
        "halving": Halving(optimizer),
        "loader": data.DataLoader(Jittered(), 4, shuffle=True),
        "new": np.random.Generator(np.random.Philox(seed)),
        "old": np.random.RandomState(seed),
        "python": random.Random(seed),
        "torch": torch.Generator().manual_seed(seed),
    }


def go_on(run, step, path=None):
    while step < 8:
        for (x,) in run["loader"]:
            step += 1
            draws = [run[name].random() for name in ("new", "old", "python")]
            draws += [torch.rand(1, generator=g).item() for g in (None, run["torch"])]
            draws += [random.gauss(), np.random.randn()]
            ((run["model"](x) + run["offset"]) ** 2 * np.mean(draws)).mean().backward()
            if step % 2 == 0:
                run["optimizer"].step()
                run["halving"].share /= 2
                for name in ("warm_up", "decay", "halving"):
                    run[name].step()
            if step == 2:
                run["model"].norm.eval()
            if path is not None:
                ndl.save_checkpoint(path / str(step), **run, step=step)
    state = {**run["model"].state_dict(), "offset": run["offset"]}
    return {name: tensor.numpy().tobytes() for name, tensor in state.items()}


def test_a_run_goes_on_bit_for_bit_whatever_state_it_keeps(tmp_path):
    expected = go_on(restless_run(0), 0, tmp_path)
    (again := tmp_path / "again").mkdir()
    for folder, step in [(tmp_path, 1), (tmp_path, 3), (tmp_path, 4), (again, 5)]:
        run = restless_run(step)
        assert ndl.load_checkpoint(folder / str(step), **run) == {"step": step}
        assert go_on(run, step, again) == expected


def test_a_model_alone_keeps_the_callers_mode_and_settings(tmp_path):
    go_on(restless_run(0), 6, tmp_path)
    model = Restless().eval()
    model.drop.p = 0.5
    ndl.load_checkpoint(tmp_path / "7", model=model)
    assert (model.training, model.drop.p, model.calls) == (False, 0.5, 1)
    assert model.layer.weight.grad is None


class Keeper(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self._mean, self.outputs = nn.Linear(2, 2), ndl.zeros(1), []
        self._mask = ndl.ones(1).broadcast_to((2, 2))

    def forward(self, x):
        self.input, self.last = x, self.layer(x)
        self.outputs.append(self.last.detach())
        return self.last


def test_a_private_tensor_is_saved_and_may_be_missing(tmp_path):
    model, fresh = Keeper(), Keeper()
    model._mean.fill_(4)
    ndl.save_checkpoint(tmp_path / "run", model=model)
    ndl.load_checkpoint(tmp_path / "run", model=fresh)
    assert fresh._mean.item() == 4
    public = {name: value for name, value in model.state_dict().items() if name[0] != "_"}
    assert fresh.load_state_dict(public) == ([], [])


@pytest.mark.parametrize("grad_enabled", [True, False])
@pytest.mark.parametrize(("saved_rows", "own_rows"), [(3, 0), (3, 3), (3, 5), (0, 3)])
def test_what_forward_keeps_does_not_stop_a_load(tmp_path, grad_enabled, saved_rows, own_rows):
    model, fresh, own = Keeper(), Keeper(), ndl.zeros(own_rows, 2)
    with ndl.autograd.modes.set_grad_enabled(grad_enabled):
        if saved_rows:
            model(ndl.ones(saved_rows, 2))
        if own_rows:
            fresh(own)
    ndl.save(model.state_dict(), tmp_path / "weights")
    assert fresh.load_state_dict(ndl.load(tmp_path / "weights")) == ([], [])
    for name, tensor in model.state_dict().items():
        assert_close(fresh.state_dict()[name], tensor.numpy(), 0)
    assert not own.numpy().any()


def test_a_layers_own_statistics_are_still_unexpected_in_another():
    trained = nn.BatchNorm1d(2)
    trained(ndl.Tensor(randn(3, 2)))
    with pytest.raises(ValueError, match="running_mean is unexpected"):
        nn.LayerNorm(2).load_state_dict(trained.state_dict())


def test_a_checkpoint_of_0_1_resumes_with_its_own_momentum_and_without_newer_keys():
    run = momentum_run()
    extras = ndl.load_checkpoint(STORED / "checkpoint-1-momentum.safetensors", **run)
    assert_close(np.array(momentum_steps(run, 4)), extras["next_losses"], 1e-5)
