import json
import os
import resource
import stat
import struct
import tracemalloc

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from hypothesis import given, strategies as st
from support import LAYOUTS, randn, tensor_in_layout

import pyneedle as ndl


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.safetensors"


def assert_same(tensor, expected):
    np.testing.assert_array_equal(tensor.numpy(), expected, strict=True)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_views_are_saved_by_value_for_any_reader(path, layout):
    values = randn(2, 3)
    ndl.save({"a.weight": tensor_in_layout(values, layout), "host": values.T}, path)
    plain, loaded = safetensors.numpy.load_file(path), ndl.load(path)
    for name, expected in {"a.weight": values, "host": values.T}.items():
        np.testing.assert_array_equal(plain[name], expected, strict=True)
        assert_same(loaded[name], expected)
        assert not loaded[name].requires_grad


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "int64", "float32", "float64"])
@pytest.mark.parametrize("shape", [(), (0, 2), (3,)])
def test_dtypes_and_shapes_survive(path, dtype, shape):
    values = np.full(shape, 1.1).astype(dtype)
    ndl.save({"x": ndl.Tensor(values, dtype=dtype)}, path)
    assert_same(ndl.load(path)["x"], values)


def test_nesting_plain_values_and_ties_survive(path, no_gc):
    weight = ndl.Tensor(randn(2, 2))
    plain = {"n": 2**70, "x": 0.1, "s": "é", 3: [None, (True, float("inf"))], "tensor": {}}
    ndl.save(
        {"in": weight, "deep": [{"out": weight.detach()}], "t": weight.transpose(), **plain}, path
    )
    assert set(safetensors.numpy.load_file(path)) == {"in", "deep/0/out", "t"}
    before = ndl.memory.stats().live_bytes
    loaded = ndl.load(path)
    assert loaded.pop("in") is loaded.pop("deep")[0]["out"]
    assert_same(loaded.pop("t"), randn(2, 2).T)
    assert loaded == plain
    assert ndl.memory.stats().live_bytes == before


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e5m2", "float8_e4m3fn"])
def test_every_narrow_float_widens_exactly(path, dtype):
    bits = np.arange(256).astype("uint8") if "8_" in dtype else np.arange(2**16).astype("int16")
    values = torch.from_numpy(bits).view(getattr(torch, dtype)).reshape(2, -1)
    safetensors.torch.save_file({"x": values, "one": values[0, 60].clone()}, path)
    loaded = ndl.load(path)
    assert_same(loaded["x"], values.float().numpy())
    assert_same(loaded["one"], values[0, 60].float().numpy())


@pytest.mark.parametrize("dtype", ["int8", "int16", "uint16", "uint32", "uint64"])
def test_other_integers_widen(path, dtype):
    largest = min(np.iinfo(dtype).max, 2**63 - 1)
    safetensors.numpy.save_file({"x": np.array([largest], dtype)}, path)
    assert ndl.load(path)["x"].item() == largest


def test_tensors_are_found_wherever_the_header_lists_them(path):
    entries = {
        "last": ("I16", [1], [7, 9]),
        "empty": ("F32", [0, 3], [1, 1]),
        "first": ("F8_E4M3", [], [0, 1]),
        "odd": ("BF16", [3], [1, 7]),
    }
    fields = "dtype", "shape", "data_offsets"
    header = json.dumps({k: dict(zip(fields, v, strict=True)) for k, v in entries.items()}).encode()
    data = b"\x38" + struct.pack("<4h", 0x3F80, 0x4000, 0x4040, -5)
    path.write_bytes(struct.pack("<Q", len(header)) + header + data)
    loaded = {name: tensor.tolist() for name, tensor in ndl.load(path).items()}
    assert loaded == {"first": 1, "empty": [], "odd": [1, 2, 3], "last": [-5]}


def test_reading_holds_one_copy_of_the_weights(path):
    ndl.save({name: np.ones(2**20, "float32") for name in "abcd"}, path)
    tracemalloc.start()
    try:
        ndl.load(path)
        assert tracemalloc.get_traced_memory()[1] < 1.1 * path.stat().st_size
    finally:
        tracemalloc.stop()


def file_of(dtype="F32", shape=(2, 2), offsets=(0, 16), data=bytes(16), **metadata):
    entry = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
    header = json.dumps({"w": entry, "__metadata__": metadata}).encode()
    return struct.pack("<Q", len(header)) + header + data


VERSION = "pyneedle.format_version"
BAD_FILES = [
    (file_of(offsets=(0, 4), data=bytes(4)), "invalid shape, data type, or offset"),
    (file_of(data=bytes(4)), "cut short.* not fully covered"),
    (file_of(offsets=(16, 0)), "invalid offset for tensor `w`"),
    (file_of(dtype="X"), "unknown variant `X`"),
    (file_of("C64", (2,)), "'w' has the dtype C64"),
    (file_of("F8_E8M0", (16,)), "'w' has the dtype F8_E8M0"),
    (file_of("F4", (32,)), "'w' has the dtype F4"),
    (file_of(shape=(-2, -2)), "invalid value: integer `-2`"),
    (file_of(shape=(2**40,), offsets=(0, 2**42)), r"has \d+ bytes.* not fully covered"),
    (file_of("U64", (2,), data=b"\xff" * 16), "'w' holds 18446744073709551615"),
    (file_of(data=bytes(17)), "not fully covered"),
    (struct.pack("<Q", 2**63) + b"{}", "header too large"),
    (struct.pack("<Q", 2) + b"[]", "invalid JSON in header"),
    (b"", "it has 0 bytes"),
    (b"PK\3\4" + bytes(40), "torch.load"),
    (file_of(**{VERSION: "2"}), "format version 2"),
    (file_of(**{VERSION: "1", "pyneedle.structure": '{"tensor": "v"}'}), "metadata is damaged"),
]


@pytest.mark.parametrize(("content", "cause"), BAD_FILES, ids=[cause for _, cause in BAD_FILES])
def test_a_bad_file_is_named_with_its_cause_before_any_allocation(path, content, cause):
    path.write_bytes(content)
    ndl.memory.reset_peak()
    with pytest.raises(ValueError, match=cause) as caught:
        ndl.load(path)
    assert str(path) in str(caught.value)
    stats = ndl.memory.stats()
    assert stats.peak_live_bytes == stats.live_bytes


@given(st.integers(0, 999))
def test_a_file_cut_anywhere_is_refused(path, length):
    ndl.save({"a": randn(3), "b": {"c": randn(2, 2)}}, path)
    path.write_bytes(path.read_bytes()[: length % path.stat().st_size])
    with pytest.raises(ValueError, match="cut short"):
        ndl.load(path)


@pytest.mark.parametrize(
    ("state", "error", "cause"),
    [
        (ndl.nn.ReLU(), TypeError, r"model\.state_dict\(\), not a ReLU"),
        ({"a": {"b": {1}}}, TypeError, "'a/b', a set"),
        ({"a": np.array(["text"])}, TypeError, "'a': its dtype"),
        ({"a/b": randn(1), "a": {"b": randn(1)}}, ValueError, "'a/b': that name is taken"),
        ({"__metadata__": randn(1)}, ValueError, "that name is taken"),
    ],
)
def test_state_that_cannot_be_saved(path, state, error, cause):
    with pytest.raises(error, match=cause):
        ndl.save(state, path)
    assert not list(path.parent.iterdir())


def test_a_failed_readback_or_write_keeps_the_old_file(path):
    class Unreadable(ndl.Tensor):
        def numpy(self):
            raise ndl.DeviceError("lost")

    ndl.save({"x": randn(2)}, path)
    with pytest.raises(ndl.DeviceError):
        ndl.save({"x": ndl.Tensor([1.0]), "y": Unreadable([2.0])}, path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError, match=r"cannot save .*weights"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
        try:
            ndl.save({"x": randn(5000)}, path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_same(ndl.load(path)["x"], randn(2))
    assert list(path.parent.iterdir()) == [path]


def test_a_file_reaches_the_disk_whole_before_it_takes_the_old_ones_place(path, monkeypatch):
    ndl.save({"x": ndl.ones(2)}, path)
    old, flushed, fsync = path.stat().st_ino, [], os.fsync

    def watch(descriptor):
        status = os.fstat(descriptor)
        flushed.append((status.st_ino, status.st_size, path.stat().st_ino))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", watch)
    ndl.save({"x": ndl.ones(300)}, path)
    new, folder = path.stat(), path.parent.stat()
    assert flushed == [(new.st_ino, new.st_size, old), (folder.st_ino, folder.st_size, new.st_ino)]


def test_saving_keeps_links_and_permissions(path, tmp_path):
    (ordinary := tmp_path / "ordinary").touch()
    ndl.save({}, path)
    assert path.stat().st_mode == ordinary.stat().st_mode
    path.chmod(0o640)
    (link := tmp_path / "latest").symlink_to(path)
    ndl.save({"epoch": 2}, link)
    assert link.is_symlink()
    assert (ndl.load(path), stat.S_IMODE(path.stat().st_mode)) == ({"epoch": 2}, 0o640)

    os.mkfifo(tmp_path / "pipe")
    for target, cause in {"pipe": "special file", ".": "a folder", "no/x": "no folder"}.items():
        with pytest.raises(OSError, match=cause):
            ndl.save({}, tmp_path / target)


def nested(levels):
    return {"inner": nested(levels - 1)} if levels else 1


def holding_itself():
    state = {}
    state["again"] = state
    return state


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (np.ones((1,) * 9), "'x' has 9 axes"),
        (np.array([2**63], ">u8"), "too large for int64"),
        (nested(100), "more than 100 levels"),
        (holding_itself(), "holds itself"),
    ],
)
def test_what_could_not_be_loaded_is_not_saved(path, value, cause):
    ndl.save(nested(100), path)
    with pytest.raises(ValueError, match=cause):
        ndl.save({"x": value}, path)
    assert ndl.load(path) == nested(100)


def test_a_foreign_tensor_of_too_many_axes_is_named(path):
    safetensors.numpy.save_file({"deep": np.ones((1,) * 9)}, path)
    with pytest.raises(ValueError, match=r"weights\.safetensors.*'deep' has 9 axes"):
        ndl.load(path)
