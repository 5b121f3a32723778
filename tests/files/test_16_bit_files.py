"""bfloat16 and float16 in safetensors, PyTorch's files and checkpoints."""

import numpy as np
import pytest
import safetensors.torch
import torch
from precision_support import each_narrow, name_of, narrow
from support import randn

import pyneedle as ndl
from pyneedle import nn, optim


def every_value(dtype):
    return torch.arange(-(2**15), 2**15, dtype=torch.int16).view(getattr(torch, dtype))


@each_narrow
@pytest.mark.parametrize("write", [safetensors.torch.save_file, torch.save])
def test_every_value_goes_through_unchanged(tmp_path, write, dtype):
    theirs = {"x": every_value(dtype).reshape(256, 256), "one": every_value(dtype)[5].clone()}
    write(theirs, tmp_path / "theirs")
    assert set(map(name_of, ndl.load(tmp_path / "theirs").values())) == {"float32"}
    ndl.save(ndl.load(tmp_path / "theirs", dtype="auto"), tmp_path / "ours")
    for name, back in safetensors.torch.load_file(tmp_path / "ours").items():
        assert name_of(back) == dtype
        assert torch.equal(back.view(torch.int16), theirs[name].view(torch.int16))


@each_narrow
def test_a_dtype_converts_all_floats_and_nothing_else(tmp_path, dtype):
    state = {"wide": ndl.full(2, 0.1), "half": np.ones(2, "float16"), "ids": ndl.arange(2)}
    ndl.save(state, tmp_path / "state")
    loaded = ndl.load(tmp_path / "state", dtype=dtype)
    assert list(map(name_of, loaded.values())) == [dtype, dtype, "int64"]
    assert loaded["wide"].tolist() == np.full(2, 0.1, dtype).tolist()
    with pytest.raises(TypeError, match="not to int64"):
        ndl.load(tmp_path / "state", dtype="int64")


@each_narrow
def test_16_bit_floats_do_not_load_into_integers(dtype):
    model = nn.Identity()
    model.count = ndl.arange(2)
    with pytest.raises(ValueError, match=f"count holds {dtype}, but must be int64"):
        model.load_state_dict({"count": np.ones(2, dtype)})


@each_narrow
def test_a_run_resumes_bit_for_bit(tmp_path, dtype):
    def parts():
        model = nn.Linear(5, 3, dtype=dtype)
        return {"model": model, "optimizer": optim.Adam(model.parameters(), lr=0.1)}

    def train(model, optimizer):
        for _ in range(3):
            model(narrow(randn(4, 5), dtype)).square().mean().backward()
            optimizer.step()
        return model.weight.numpy().tobytes()

    first, second = parts(), parts()
    train(**first)
    ndl.save_checkpoint(tmp_path / "run", **first, carried=[narrow([0.1], dtype)])
    (carried,) = ndl.load_checkpoint(tmp_path / "run", **second)["carried"]
    assert carried.dtype == dtype and train(**second) == train(**first)


def test_float16_in_an_earlier_checkpoint_is_still_widened(tmp_path):
    ndl.save({"history": np.ones(2, "float16")}, tmp_path / "run")
    assert ndl.load_checkpoint(tmp_path / "run", restore_random=False)["history"].dtype == "float32"
