"""Weights as other libraries save them, and ours as other libraries open them."""

import json
import os
import signal
import sys

import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch
from support import assert_close, randn, run_script

import pyneedle as ndl
from pyneedle import nn
from pyneedle.serialization.atomic import replacing


def through_file(save, state, path):
    save(state, path)
    return ndl.load(path)


@pytest.mark.parametrize(
    "carry",
    [
        lambda state, _: state,
        lambda state, _: {name: value.numpy() for name, value in state.items()},
        lambda state, _: {name: ndl.asarray(value) for name, value in state.items()},
        lambda state, path: through_file(safetensors.torch.save_file, state, path),
        lambda state, path: through_file(torch.save, state, path),
        lambda state, path: through_file(ndl.save, through_file(torch.save, state, path), path),
    ],
)
@pytest.mark.parametrize(
    ("name", "sizes", "shape"), [("Linear", (2, 2), (1, 2)), ("Conv2d", (3, 3, 3), (1, 3, 3, 3))]
)
def test_state_that_fits_both_ways_asks_for_its_layout(tmp_path, carry, name, sizes, shape):
    ours, theirs = (getattr(module, name)(*sizes, bias=False) for module in (nn, torch.nn))
    state = carry(theirs.state_dict(), tmp_path / "weights")
    with pytest.raises(ValueError, match=r'weight fits both.*layout="torch"'):
        ours.load_state_dict(state)
    ours.load_state_dict(state, layout="torch")
    assert_close(ours(ndl.Tensor(randn(*shape))), theirs(torch.tensor(randn(*shape))))


def test_keys_that_a_lax_load_passes_over_do_not_settle_the_layout():
    ours, theirs = (m.Sequential(m.LSTM(2, 2), m.Linear(2, 2, bias=False)) for m in (nn, torch.nn))
    with pytest.raises(ValueError, match="fits both"):
        ours.load_state_dict(theirs.state_dict(), strict=False)


@pytest.mark.parametrize("layout", ["needle", "torch"])
def test_our_own_state_knows_its_layout(tmp_path, layout):
    source, target = (nn.Linear(2, 2, bias=False) for _ in range(2))
    copies = {name: tensor.clone() for name, tensor in source.state_dict(layout).items()}
    target.load_state_dict(through_file(ndl.save, copies, tmp_path / "weights"))
    assert_close(target.weight, source.weight.numpy(), 0)


STATE = {
    "a": torch.arange(4.0).reshape(2, 2).T,
    "b": torch.ones(3).bfloat16(),
    "c": torch.tensor(7),
}


def assert_is_state(loaded):
    assert list(loaded) == list(STATE)
    for name, tensor in STATE.items():
        assert loaded[name].tolist() == tensor.tolist()


def write_shards(folder, suffix="safetensors"):
    places = {name: f"model-0000{1 + (name != 'a')}-of-00002.{suffix}" for name in STATE}
    for file in set(places.values()):
        part = {name: STATE[name].contiguous() for name in STATE if places[name] == file}
        (torch.save if suffix == "bin" else safetensors.torch.save_file)(part, folder / file)
    index = folder / f"model.{suffix}.index.json"
    index.write_text(json.dumps({"metadata": {}, "weight_map": places}, indent=2))
    (folder / "config.json").write_text("{}")
    return index


@pytest.mark.parametrize("suffix", ["safetensors", "bin"])
def test_shards_load_by_their_index_or_their_folder(tmp_path, suffix):
    index = write_shards(tmp_path, suffix)
    (tmp_path / f"._{index.name}").write_bytes(b"\0\5\26\7")
    assert_is_state(ndl.load(index))
    assert_is_state(ndl.load(tmp_path))


def test_shards_that_are_not_whole_are_refused(tmp_path):
    index = write_shards(tmp_path)
    first = "model-00001-of-00002.safetensors"
    for places, message in [
        ({"b": first}, "lists tensor 'b' in model-00001"),
        ({"a": f"../{first}"}, "no name of a file beside it"),
        ({"a": "other.safetensors"}, "shard other.safetensors is missing"),
        (None, "it is no index"),
    ]:
        index.write_text(json.dumps({"weight_map": places}))
        with pytest.raises(ValueError, match=message):
            ndl.load(tmp_path)
    for file in (index, tmp_path / first):
        file.unlink()
        with pytest.raises(ValueError, match="no one file in it holds or lists all"):
            ndl.load(tmp_path)


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_file_of_torch_save_loads(tmp_path, is_zip):
    path = tmp_path / "pytorch_model.bin"
    torch.save(STATE, path, _use_new_zipfile_serialization=is_zip)
    assert_is_state(ndl.load(path))
    assert_is_state(ndl.load(tmp_path))
    torch.save({"model": {"a": STATE["a"], "tied": STATE["a"]}, "epoch": 3}, path)
    loaded = ndl.load(path)
    assert loaded["model"]["a"] is loaded["model"]["tied"] and loaded["epoch"] == 3


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_file_of_torch_save_runs_no_code_and_needs_torch(tmp_path, monkeypatch):
    torch.save({"a": MakesFolder(tmp_path / "made")}, path := tmp_path / "model.pt")
    with pytest.raises(ValueError, match=r"model\.pt.*more than tensors"):
        ndl.load(path)
    assert not (tmp_path / "made").exists()
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ValueError, match="PyTorch is not installed"):
        ndl.load(path)


def test_a_saved_state_names_the_format_that_transformers_asks_for(tmp_path):
    ndl.save(nn.Linear(2, 3).state_dict("torch"), tmp_path / "model.safetensors")
    with safetensors.safe_open(tmp_path / "model.safetensors", "pt") as file:
        assert file.metadata()["format"] == "pt"


def test_a_changed_byte_in_a_tensor_is_noticed(tmp_path):
    ndl.save(
        {"first": randn(2, 3).T, "last": np.arange(3, dtype=">i2")}, path := tmp_path / "state"
    )
    assert ndl.load(path)["last"].tolist() == [0, 1, 2]
    path.write_bytes(path.read_bytes()[:-1] + b"\1")
    with pytest.raises(ValueError, match="tensor 'last' is damaged"):
        ndl.load(path)


def test_a_save_removes_dead_drafts_and_no_others(tmp_path):
    killed = run_script(f"""
        import os, signal
        from pyneedle.serialization.atomic import replacing

        with replacing({str(tmp_path / "step-1")!r}) as draft:
            draft.write_text("half")
            os.kill(os.getpid(), signal.SIGKILL)
    """)
    assert killed.returncode == -signal.SIGKILL and len(list(tmp_path.iterdir())) == 1
    for folder, file in ((".saving-of-0.1", "step-2"), (".saving-notes", "mine")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / file).write_text("text")
    with replacing(tmp_path / "step-2") as living:
        ndl.save({}, tmp_path / "step-2")
        assert living.exists()
    assert sorted(path.name for path in tmp_path.iterdir()) == [".saving-notes", "step-2"]
