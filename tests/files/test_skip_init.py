"""Models that are built without initial values, and loaded straight from their files."""

import copy
import json
import os

import numpy as np
import pytest
import safetensors.torch
import torch
from support import assert_close, output_of, randn

import pyneedle as ndl
from pyneedle import init, nn
from pyneedle.serialization import mapped


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(mapped, "BLOCK_BYTES", 200)


class Handwritten(nn.Module):
    """It does to its weights what constructors do."""

    def __init__(self, rows=300, width=40):
        super().__init__()
        self.table = nn.Embedding(rows, width, padding_idx=1)
        self.head = nn.Linear(width, rows, bias=False)
        self.head.weight = self.table.weight.T
        self.scaled = nn.Parameter(init.randn(rows, width, mean=3) * 0.5)
        self.mask = init.randb(rows, width, p=0.25)
        self.first = nn.Linear(width, width)
        with ndl.no_grad():
            self.first.weight.uniform_(5, 6)
        self.second = copy.deepcopy(self.first)
        self.rates = [rate.item() for rate in ndl.linspace(0, 1, 3)]
        self.given = nn.Parameter(np.arange(4.0))
        self._steps = ndl.arange(5) * 2

    def forward(self, ids):
        return self.head(self.second(self.first(self.table(ids))))


def live_bytes():
    return ndl.memory.stats().live_bytes


def assert_same_state(model, other):
    for (name, ours), theirs in zip(
        model.state_dict().items(), other.state_dict().values(), strict=True
    ):
        np.testing.assert_array_equal(ours.numpy(), theirs.numpy(), name)


def assert_unloaded(tensor):
    with pytest.raises(ndl.CaptureError, match="skip_init"):
        tensor.numpy()


@pytest.fixture
def saved(tmp_path):
    model, path = Handwritten(), tmp_path / "model.safetensors"
    ndl.save(model.state_dict(), path)
    return model, path


@pytest.mark.parametrize("read", [ndl.open_weights, ndl.load])
def test_a_model_takes_memory_only_as_it_is_loaded(saved, read, no_gc):
    original, state = saved[0], read(saved[1])
    before = live_bytes()
    model = nn.skip_init(Handwritten)
    assert live_bytes() - before < 2000 and model.rates == [0, 0.5, 1]
    optimizer = ndl.optim.SGD(model.parameters(), lr=1)
    ndl.memory.reset_peak()
    model.load_state_dict(state)
    assert ndl.memory.stats().peak_live_bytes - live_bytes() < 2000
    assert_same_state(model, original)

    for each, step in (model, optimizer), (original, ndl.optim.SGD(original.parameters(), lr=1)):
        each(ndl.Tensor([0, 2])).mean().backward()
        step.step()
    assert_same_state(model, original)
    np.testing.assert_array_equal(model.head.weight.numpy(), model.table.weight.numpy().T)
    del model, optimizer
    assert live_bytes() - before < 70_000  # the original's gradients


def test_a_weight_that_was_not_loaded_cannot_be_used(saved, tmp_path):
    model, ids = nn.skip_init(Handwritten), ndl.Tensor([0])
    model.first.load_state_dict(saved[0].first.state_dict())
    for use in (
        lambda: model(ids),
        lambda: ndl.capture(model)(ids),
        lambda: model.second.weight.numpy(),
        lambda: ndl.save(model.state_dict(), tmp_path / "empty"),
        lambda: copy.deepcopy(model),
        lambda: ndl.from_dlpack(model.scaled.__dlpack__()),
        lambda: saved[0].load_state_dict(model.state_dict()),
    ):
        with pytest.raises((ndl.CaptureError, ValueError, BufferError), match="skip_init"):
            use()


def test_a_weight_that_the_state_lacks_gets_its_initial_value():
    def initial(seed):
        ndl.manual_seed(seed)
        model = nn.skip_init(Handwritten)
        missing, _ = model.load_state_dict(
            {"first.weight": np.zeros((40, 40))}, "needle", strict=False
        )
        assert "scaled" in missing
        return model

    model = initial(1)
    table, scaled = model.table.weight.numpy(), model.scaled.numpy()
    assert not table[1].any() and table.std() == pytest.approx(1, abs=0.05)
    assert (scaled.mean(), scaled.std()) == pytest.approx((1.5, 0.5), abs=0.03)
    assert abs(np.corrcoef(table.ravel(), scaled.ravel())[0, 1]) < 0.05
    assert model.mask.numpy().mean() == pytest.approx(0.25, abs=0.03)
    # A copy has what the constructor gave the original, and not what was loaded there.
    assert not model.first.weight.numpy().any() and model.second.weight.numpy().min() >= 5
    np.testing.assert_array_equal(model.first.bias.numpy(), model.second.bias.numpy())
    assert model.given.tolist() == [0, 1, 2, 3] and model._steps.tolist() == [0, 2, 4, 6, 8]
    assert_same_state(model, initial(1))
    assert (initial(2).scaled.numpy() != scaled).any()


def test_parts_of_one_buffer_are_loaded_or_initialised_each_by_itself():
    def halves():
        model, both = nn.Module(), init.constant(2, 3, c=7)
        model.a, model.b = nn.Parameter(both[0]), nn.Parameter(both[1])
        return model

    model = nn.skip_init(halves)
    model.load_state_dict({"a": np.ones(3)}, strict=False)
    assert (model.a.tolist(), model.b.tolist()) == ([1] * 3, [7] * 3)


def test_older_tensors_are_read_and_written_at_once():
    older = ndl.ones(3)

    def build(fails):
        model = nn.Module()
        model.weight = nn.Parameter(older * init.constant(3, c=2))
        older.add_(1)
        if fails:
            raise KeyError
        return model

    model = nn.skip_init(build, False)
    with pytest.raises(KeyError):
        nn.skip_init(build, True)
    assert (model.weight.tolist(), older.tolist()) == ([2] * 3, [3] * 3)


def test_it_nests_and_builds_only_modules():
    model = nn.skip_init(lambda: nn.Sequential(nn.skip_init(nn.Linear, 2, 3)))
    assert_unloaded(model.parameters()[0])
    with pytest.raises(TypeError, match="must build a Module"):
        nn.skip_init(ndl.zeros, 3)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("stored", [torch.float32, torch.bfloat16, torch.float8_e4m3fn])
def test_pytorchs_shards_in_another_dtype(tmp_path, stored, dtype):
    torch.manual_seed(0)
    theirs = torch.nn.ModuleDict({"conv": torch.nn.Conv2d(3, 5, 3), "fc": torch.nn.Linear(70, 9)})
    state = {name: tensor.to(stored) for name, tensor in theirs.state_dict().items()}
    places = {name: f"{name.partition('.')[0]}.safetensors" for name in state}
    for file in set(places.values()):
        shard = {name: state[name] for name in state if places[name] == file}
        safetensors.torch.save_file(shard, tmp_path / file)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))

    model = nn.skip_init(
        lambda: nn.ModuleDict({"conv": nn.Conv2d(3, 5, 3), "fc": nn.Linear(70, 9)})
    ).to(dtype)
    assert_unloaded(model["fc"].weight)
    model.load_state_dict(ndl.open_weights(tmp_path), layout="torch")
    for name, ours in model.state_dict(layout="torch").items():
        assert ours.dtype == dtype
        assert_close(ours.float(), state[name].to(getattr(torch, dtype)).float(), 0)


@pytest.mark.parametrize(
    "view", [np.transpose, lambda x: x[::-2, 3:40], lambda x: x[None, :, 5], lambda x: x[2, 3, ...]]
)
def test_views_of_a_files_arrays(tmp_path, view):
    values, model = randn(30, 70), nn.Module()
    ndl.save({"x": values}, tmp_path / "x")
    model.x = ndl.zeros(view(values).shape)
    model.load_state_dict({"x": view(ndl.open_weights(tmp_path / "x")["x"])})
    assert_close(model.x, view(values), 0)


@pytest.mark.parametrize("is_skipped", [False, True])
def test_a_bad_file_loses_nothing(saved, is_skipped):
    original, path = saved
    model = nn.skip_init(Handwritten) if is_skipped else Handwritten()
    before = None if is_skipped else copy.deepcopy(model)
    data = path.read_bytes()
    path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
    with pytest.raises(ValueError, match="is damaged"):
        ndl.open_weights(path)
    path.write_bytes(data)
    with pytest.raises(ValueError, match="has shape"):
        model.load_state_dict(ndl.open_weights(path) | {"given": np.ones(5)})
    # The first tensors are read before the file turns out to have been cut.
    state = ndl.load(path) | {"given": ndl.open_weights(path)["given"]}
    os.truncate(path, 10)
    with pytest.raises(ValueError, match="has changed since it was opened"):
        model.load_state_dict(state)
    if is_skipped:
        assert_unloaded(model.table.weight)
    else:
        assert_same_state(model, before)
    model.load_state_dict(original.state_dict())
    assert_same_state(model, original)


def test_open_weights_outlast_a_save_over_their_file(saved):
    weights, model = ndl.open_weights(saved[1]), nn.skip_init(Handwritten)
    ndl.save({}, saved[1])
    model.load_state_dict(weights)
    assert_same_state(model, saved[0])


def test_a_checkpoint_loads_too(saved, tmp_path):
    ndl.save_checkpoint(tmp_path / "run", model=saved[0])
    model = nn.skip_init(Handwritten)
    ndl.load_checkpoint(tmp_path / "run", model=model)
    assert_same_state(model, saved[0])


def test_the_process_grows_by_the_weights_alone(tmp_path):
    weights = 4096 * 4096 * 4
    ndl.save({"weight": np.ones((4096, 4096), "float32")}, tmp_path / "large")
    ndl.save({"weight": np.ones((8, 8), "float32")}, tmp_path / "small")
    rise = output_of(f"""
        import re, pyneedle as ndl

        def resident(name):
            return int(re.search(name + r":\\s+(\\d+)", open("/proc/self/status").read())[1]) << 10

        for name, size in ("small", 8), ("large", 4096):  # the first compiles the kernels
            before = resident("VmRSS")
            open("/proc/self/clear_refs", "w").write("5")
            model = ndl.nn.skip_init(ndl.nn.Linear, size, size, bias=False)
            model.load_state_dict(ndl.open_weights("{tmp_path}/" + name), layout="torch")
            assert model.weight[-1, -1].item() == 1
        print(resident("VmHWM") - before)
    """)
    assert int(rise) < 1.25 * weights
