"""Copies to and from NumPy and PyTorch through DLPack."""

import ctypes
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import pyneedle as ndl

imports = pytest.mark.parametrize("take", [ndl.asarray, ndl.from_dlpack])
capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@pytest.mark.parametrize("index", [np.s_[:, ::-1], np.s_[1, 2], np.s_[:0]])
def test_a_host_export_is_the_consumers_to_write(index):
    values = np.arange(6, dtype="float32").reshape(2, 3)
    tensor = ndl.asarray(values)[index]
    host = np.from_dlpack(tensor, device="cpu")
    host += 1
    np.testing.assert_array_equal(host, values[index] + 1, strict=True)
    np.testing.assert_array_equal(tensor.numpy(), values[index])


def test_a_host_export_has_the_version_that_was_asked_for_and_says_that_it_is_a_copy():
    tensor, flags_offset, is_copied = ndl.ones(3), 24, 2
    for version in (None, (0, 8)):
        capsule = tensor.__dlpack__(dl_device=(1, 0), max_version=version)
        assert '"dltensor"' in repr(capsule) and torch.from_dlpack(capsule).tolist() == [1, 1, 1]
    capsule = tensor.__dlpack__(dl_device=(1, 0), max_version=(1, 1), copy=True)
    managed = capsule_pointer(capsule, b"dltensor_versioned")
    assert ctypes.c_uint64.from_address(managed + flags_offset).value == is_copied


def test_a_copy_from_another_device_needs_no_recent_numpy(monkeypatch):
    from_dlpack = np.from_dlpack
    monkeypatch.setattr(np, "from_dlpack", lambda x, /: from_dlpack(x))  # as it is before 2.1
    source = torch.arange(3, dtype=torch.bfloat16)
    producer = SimpleNamespace(__dlpack_device__=lambda: (2, 0), __dlpack__=source.__dlpack__)
    assert ndl.from_dlpack(producer, copy=True).tolist() == [0, 1, 2]


@imports
def test_a_pinned_tensor_is_host_memory(take, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "is_pinned", lambda self: True)  # pinning takes a GPU
    source = torch.arange(3)
    assert source.__dlpack_device__()[0] == 3 and take(source).tolist() == [0, 1, 2]


@imports
@pytest.mark.parametrize("index", [np.s_[:], np.s_[1::3, 2:], np.s_[63, 1], np.s_[:0]])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_every_16_bit_float_comes_and_goes_as_it_is(take, index, dtype):
    every = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(getattr(torch, dtype))
    source = every.reshape(256, 256).T[index]
    tensor = take(source)
    back = torch.from_dlpack(tensor.__dlpack__(dl_device=(1, 0)))
    assert tensor.dtype == dtype and back.dtype == source.dtype
    assert torch.equal(back.view(torch.int16), source.view(torch.int16))


@imports
def test_pytorchs_lazy_negation_is_not_lost(take):
    source = torch.tensor([1 + 2j]).conj().imag
    assert source.is_neg() and take(source).tolist() == [-2]


@imports
@pytest.mark.parametrize("library", [np, torch])
def test_float64_is_kept(take, library):
    tensor = take(library.asarray([0.1], dtype=library.float64))
    assert tensor.dtype == "float64" and tensor.item() == 0.1
    assert take(library.zeros(0, dtype=library.float64)).dtype == "float64"
    assert take(tensor, copy=True).dtype == "float64"


def test_a_host_producer_is_let_go_after_the_copy(no_gc):
    values = np.arange(3)
    watch, source = weakref.ref(values), torch.from_numpy(values)
    tensor = ndl.from_dlpack(source)
    del values, source
    assert watch() is None and tensor.tolist() == [0, 1, 2]
