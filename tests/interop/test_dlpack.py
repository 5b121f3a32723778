"""Both protocols with hand-made producers and consumers, and with NumPy and PyTorch."""

import ctypes
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import run_script

import pyneedle as ndl
from pyneedle._core import testing

Deleter = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(
    ("PyCapsule_New", ctypes.pythonapi)
)
capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
rename_capsule = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_SetName", ctypes.pythonapi)
)
NAME, USED_NAME = b"dltensor", b"used_dltensor"


class Managed(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
        ("context", ctypes.c_void_p),
        ("deleter", Deleter),
    )


class Producer:
    """Offers 0 to 5 in USM through the oldest form of DLPack, and counts its deleter's calls."""

    def __init__(self, shape=(6,), strides=None, **fields):
        self.memory, self.deletions = ndl.Tensor(np.arange(6, dtype="float32")), 0
        self.__dlpack_device__ = self.memory.__dlpack_device__
        usual = {"ndim": len(shape or ()), "code": 2, "bits": 32, "lanes": 1}
        self.managed = Managed(
            data=self.memory._array.buffer_address,
            device=self.__dlpack_device__(),
            shape=shape and (ctypes.c_int64 * len(shape))(*shape),
            strides=strides and (ctypes.c_int64 * len(strides))(*strides),
            deleter=Deleter(lambda _: setattr(self, "deletions", self.deletions + 1)),
            **usual | fields,
        )
        self.capsule = new_capsule(ctypes.addressof(self.managed), NAME, None)

    def __dlpack__(self):
        return self.capsule


def live():
    return ndl.memory.stats().live_bytes


@pytest.mark.parametrize(
    ("layout", "expected"),
    [
        ({"shape": (2, 3)}, [[0, 1, 2], [3, 4, 5]]),
        ({"shape": (4,), "byte_offset": 8}, [2, 3, 4, 5]),
        ({"strides": (-1,), "byte_offset": 20}, [5, 4, 3, 2, 1, 0]),
        ({"shape": (1, 2), "strides": (2**62, 0)}, [[0, 0]]),
        ({"shape": None, "byte_offset": 4}, 1),
    ],
)
def test_foreign_layouts_are_read_and_deleted_once(layout, expected):
    producer = Producer(**layout)
    tensor = ndl.from_dlpack(producer)
    assert tensor.tolist() == expected and producer.deletions == 0
    del tensor
    assert producer.deletions == 1
    with pytest.raises(BufferError, match="has been used"):
        ndl.from_dlpack(producer)
    assert producer.deletions == 1


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ({"code": 0, "bits": 16}, "int16.*copy=True"),
        ({"code": 3, "bits": 64}, "not supported"),
        ({"lanes": 4}, "not supported"),
        ({"byte_offset": 2, "shape": (2,)}, "no multiple"),
        ({"shape": (-1,)}, "negative"),
        ({"shape": (2**40,)}, "reaches outside"),
        ({"shape": (2**20,), "strides": (2**60,)}, "too large"),
        ({"shape": (1,) * 9}, "axes"),
        ({"shape": None, "ndim": 2}, "shape"),
        ({"ndim": -1}, "shape"),
    ],
)
def test_a_bad_offer_is_refused_and_deleted_once(fault, complaint):
    producer = Producer(**fault)
    with pytest.raises(BufferError, match=complaint):
        ndl.from_dlpack(producer)
    assert producer.deletions == 1


def test_bfloat16_in_usm_is_shared():
    upper_halves = Producer(code=4, bits=16, strides=(2,), byte_offset=2)
    tensor = ndl.from_dlpack(upper_halves, copy=False)
    assert tensor.dtype == "bfloat16" and tensor.tolist() == [0, 1, 2, 3, 4, 5]
    tensor *= 2
    assert upper_halves.memory.tolist() == [0, 2, 4, 6, 8, 10]
    assert ndl.from_dlpack(Producer(shape=(0,), code=4, bits=16)).dtype == "bfloat16"


@pytest.mark.parametrize(("dtype", "code"), [("bfloat16", 4), ("float16", 2)])
def test_16_bit_floats_are_lent_under_their_own_codes(dtype, code):
    tensor = ndl.ones(3, dtype=dtype)
    capsule = tensor.__dlpack__()
    managed = Managed.from_address(capsule_pointer(capsule, NAME))
    assert (managed.code, managed.bits, managed.data) == (code, 16, tensor._array.buffer_address)


def test_the_deleter_waits_for_queued_kernels():
    producer = Producer()
    tensor = ndl.from_dlpack(producer)
    testing.close_gate(tensor.device, 0.2)
    result = tensor + 1
    del tensor
    assert producer.deletions == 0
    testing.open_gate()
    assert result.tolist() == [1, 2, 3, 4, 5, 6] and producer.deletions == 1


def test_a_loop_of_imports_holds_only_the_last():
    producers = [Producer() for _ in range(20)]
    for producer in producers:
        ndl.from_dlpack(producer) + 1
    assert sum(producer.deletions for producer in producers) >= 19
    ndl.device().synchronize()


def test_an_unused_capsule_holds_its_block_until_it_is_dropped(no_gc):
    before = live()
    for version in (None, (1, 1)):
        capsule = ndl.ones(1000).__dlpack__(max_version=version)
        assert live() > before and ("versioned" in repr(capsule)) == bool(version)
        del capsule
        assert live() == before


def test_a_consumer_may_delete_from_a_thread_without_the_gil(no_gc):
    before, capsule = live(), ndl.ones(1000).__dlpack__()
    pointer = capsule_pointer(capsule, NAME)
    rename_capsule(capsule, USED_NAME)
    del capsule
    assert live() > before
    thread = threading.Thread(target=Managed.from_address(pointer).deleter, args=[pointer])
    thread.start()
    thread.join()
    assert live() == before


def test_a_wrong_usm_interface_is_refused():
    tensor, host = ndl.ones(6), np.ones(6, "float32")
    fields = tensor.__sycl_usm_array_interface__
    assert ndl.asarray(SimpleNamespace(__sycl_usm_array_interface__=fields)).tolist() == [1] * 6
    faults = {
        "version 2": fields | {"version": 2},
        "lacks 'typestr'": {key: fields[key] for key in fields.keys() - {"typestr"}},
        "is no address": fields | {"data": (-4, False)},
        "does not match": fields | {"strides": (1, 1)},
        "not USM": fields | {"data": (host.ctypes.data, False)},
    }
    for complaint, wrong in faults.items():
        with pytest.raises(BufferError, match=complaint):
            ndl.asarray(SimpleNamespace(__sycl_usm_array_interface__=wrong))


def test_numpy_gets_a_copy_and_never_a_view_of_device_memory():
    values = np.arange(6, dtype="float32").reshape(2, 3)
    tensor = ndl.Tensor(values).T
    for host in (np.asarray(tensor), np.from_dlpack(tensor, device="cpu")):
        np.testing.assert_array_equal(host, values.T, strict=True)
    with pytest.raises((BufferError, RuntimeError)):
        np.from_dlpack(tensor)
    with pytest.raises(BufferError, match="only have a copy"):
        np.from_dlpack(tensor, device="cpu", copy=False)
    with pytest.raises(BufferError, match="cannot go to"):
        tensor.__dlpack__(dl_device=(2, 0))
    with pytest.raises(TypeError, match="SyclQueue"):
        tensor.__dlpack__(stream=1)


@pytest.mark.parametrize("take", [ndl.Tensor, ndl.asarray, ndl.from_dlpack])
@pytest.mark.parametrize("make", [np.arange, torch.arange])
def test_host_arrays_are_copied(take, make):
    source = make(6).reshape(2, 3).T
    tensor = take(source)
    source += 1
    assert tensor.tolist() == [[0, 3], [1, 4], [2, 5]]
    with pytest.raises(BufferError, match="copy=False"):
        ndl.asarray(source, copy=False)


def test_another_kind_of_device_is_refused_or_copied():
    def on_host(*, dl_device, **options):
        assert dl_device == (1, 0)
        return np.arange(3).__dlpack__()

    producer = SimpleNamespace(__dlpack_device__=lambda: (2, 0), __dlpack__=on_host)
    with pytest.raises(BufferError, match=r"no SYCL device.*copy=True"):
        ndl.from_dlpack(producer)
    assert ndl.from_dlpack(producer, copy=True).tolist() == [0, 1, 2]


def test_dpctl_is_imported_only_when_asked_for_and_its_absence_names_the_extra():
    result = run_script("""
        import sys
        sys.modules["dpctl"] = sys.modules["dpnp"] = None
        import pyneedle as ndl
        tensor = ndl.ones(3, device=ndl.device().backend)
        tensor.__dlpack__(), tensor.__sycl_usm_array_interface__
        tensor.device.sycl_queue
    """)
    assert "ImportError" in result.stderr and 'pip install ".[dpctl]"' in result.stderr
