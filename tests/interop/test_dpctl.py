"""Sharing memory with the real dpctl and dpnp, through both protocols."""

import contextlib
import itertools
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import output_of

import pyneedle as ndl
from pyneedle._core import testing

with warnings.catch_warnings():
    warnings.simplefilter("ignore", DeprecationWarning)  # dpctl.tensor is moving to dpnp
    import dpctl
    import dpctl.tensor as dpt
    import dpnp

DTYPES = ("bool", "uint8", "int32", "int64", "float32", "float64")
VIEWS = {
    "whole": lambda x: x,
    "offset": lambda x: x[1:, 2:],
    "stepped": lambda x: x[::2, 1::2],
    "reversed": lambda x: x[::-1, ::-2],
    "transposed": lambda x: x.T,
    "scalar": lambda x: x[2, 3],
    "empty": lambda x: x[:0],
}


def through_usm_interface(tensor):
    return dpnp.asarray(dpt.asarray(tensor))  # dpnp alone would copy it to its own queue


exports = pytest.mark.parametrize(
    "export", [through_usm_interface, dpnp.from_dlpack], ids=["usm", "dlpack"]
)
imports = pytest.mark.parametrize("take", [ndl.asarray, ndl.from_dlpack], ids=["usm", "dlpack"])


def values(dtype="float32"):
    return (np.arange(20).reshape(4, 5) % (2 if dtype == "bool" else 20)).astype(dtype)


def address(array):
    fields = array.__sycl_usm_array_interface__
    return fields["data"][0] + fields["offset"] * np.dtype(fields["typestr"]).itemsize


def live():
    return ndl.memory.stats().live_bytes


@contextlib.contextmanager
def busy(seconds=0.3):
    """The device's queue does nothing for a while, so that a missing wait always shows."""
    testing.close_gate(ndl.device(), seconds)
    yield
    testing.open_gate()


def slow_sevens():
    """Sevens at the end of a chain of kernels on dpnp's own queue, which are still running."""
    x = dpnp.zeros(1 << 22, dtype="float32")
    for _ in range(28):
        x += 0.25
    return x


@exports
@pytest.mark.parametrize("view", VIEWS)
def test_an_export_shares_the_pointer_in_every_layout(export, view):
    tensor, expected = VIEWS[view](ndl.Tensor(values())), VIEWS[view](values())
    if view == "reversed":
        export = dpnp.from_dlpack  # dpctl refuses negative strides in the other protocol
    theirs = export(tensor)
    np.testing.assert_array_equal(dpnp.asnumpy(theirs), expected, strict=True)
    if expected.size:
        assert address(theirs) == address(tensor)
        theirs[...] = -1
        theirs.sycl_queue.wait()
        assert (tensor.numpy() == -1).all()


@imports
@pytest.mark.parametrize("view", VIEWS)
def test_an_import_shares_the_pointer_in_every_layout(take, view):
    theirs, expected = VIEWS[view](dpnp.asarray(values())), VIEWS[view](values())
    before = live()
    tensor = take(theirs)
    assert live() == before and not tensor.requires_grad
    np.testing.assert_array_equal(tensor.numpy(), expected, strict=True)
    if expected.size:
        assert address(tensor) == address(theirs)
        tensor += 1
        tensor.device.synchronize()
        np.testing.assert_array_equal(dpnp.asnumpy(theirs), expected + 1)


@exports
@imports
def test_every_dtype_and_kind_of_usm_goes_there_and_back(export, take):
    for dtype in DTYPES:
        for usm in ("device", "shared", "host"):
            theirs = export(ndl.Tensor(values(dtype), dtype=dtype, usm=usm))
            assert (theirs.dtype, theirs.usm_type) == (dtype, usm)
            back = take(theirs)
            assert back.usm == usm
            np.testing.assert_array_equal(back.numpy(), values(dtype), strict=True)


@exports
def test_an_export_stays_out_of_the_pool_until_the_consumer_lets_go(export, no_gc):
    before = live()
    tensor = ndl.Tensor(np.arange(6, dtype="float32"))[2::2]
    theirs = export(tensor)
    tensor.data = ndl.zeros(2)
    del tensor
    others = [ndl.ones(6) for _ in range(4)]
    ndl.device().synchronize()
    assert dpnp.asnumpy(theirs).tolist() == [2, 4]
    theirs.sycl_queue.wait()
    del theirs, others
    assert live() == before


@exports
def test_our_queued_work_comes_before_the_consumers(export):
    tensor = ndl.zeros(1000)
    other_queue = dpctl.SyclQueue(ndl.device().sycl_device)
    with busy():
        tensor += 7
        theirs = dpnp.asarray(export(tensor), sycl_queue=other_queue)
        assert (dpnp.asnumpy(theirs) == 7).all()


@imports
def test_the_producers_queued_work_comes_before_ours(take):
    assert (take(slow_sevens()).numpy() == 7).all()


def wrapped(array, export=None):
    """With DLPack's two methods, and nothing else."""
    export = export or array.__dlpack__
    return SimpleNamespace(__dlpack__=export, __dlpack_device__=array.__dlpack_device__)


@pytest.mark.parametrize("is_old", [False, True])
def test_a_producer_that_shows_no_queue_is_given_ours(is_old):
    warm = ndl.from_dlpack(slow_sevens()).numpy()
    theirs, streams = slow_sevens(), []

    def export(stream=None, **options):
        if is_old and options:
            raise TypeError("max_version")
        streams.append(stream)
        return theirs.__dlpack__(stream=stream, **options)

    np.testing.assert_array_equal(ndl.from_dlpack(wrapped(theirs, export)).numpy(), warm)
    assert streams == [ndl.device().sycl_queue]


def test_pytorch_on_an_intel_gpu_takes_no_queue_and_is_waited_for(monkeypatch):
    theirs = slow_sevens()

    class OnXpu(torch.Tensor):
        is_xpu, __dlpack_device__ = True, staticmethod(theirs.__dlpack_device__)

        def __dlpack__(self, *, stream=None, **options):
            if stream is not None:
                raise TypeError("stream must be ``int`` or ``none``")
            return theirs.__dlpack__(**options)

    waits = []
    stream = SimpleNamespace(synchronize=lambda: waits.append(theirs.sycl_queue.wait()))
    monkeypatch.setattr(torch.xpu, "current_stream", lambda device: stream)
    assert (ndl.from_dlpack(OnXpu()).numpy() == 7).all() and waits


@pytest.mark.parametrize("kind", ["Device", "Shared", "Host"])
def test_dpctls_memory_objects_can_be_written(kind):
    memory = getattr(dpctl.memory, f"MemoryUSM{kind}")(4)
    tensor = ndl.asarray(memory)
    tensor.fill_(7)
    tensor.device.synchronize()
    assert list(memory.copy_to_host()) == [7] * 4


@imports
def test_float64_is_kept_by_a_copy_too(take):
    for theirs in (dpnp.full(2, 0.1, dtype="float64"), dpnp.zeros(0, dtype="float64")):
        for copy in (None, True):
            np.testing.assert_array_equal(
                take(theirs, copy=copy).numpy(), dpnp.asnumpy(theirs), strict=True
            )


def test_a_dropped_export_is_not_reused_under_the_consumers_kernels():
    total = dpnp.zeros(1 << 22, dtype="float32")
    theirs = dpnp.from_dlpack(ndl.ones(1 << 22))
    for _ in range(20):
        total += theirs
    del theirs
    overwriting = ndl.zeros(1 << 22)
    assert (dpnp.asnumpy(total) == 20).all() and not overwriting.numpy().any()


@imports
def test_a_dropped_import_outlives_our_queued_kernels(take):
    tensor = take(dpnp.full(1 << 20, 3, dtype="float32"))
    with busy():
        doubled = tensor * 2
        del tensor
        overwriting = dpnp.zeros(1 << 20, dtype="float32")
        overwriting.sycl_queue.wait()
    assert (doubled.numpy() == 6).all()


@imports
def test_an_import_trains_and_is_captured(take):
    x, weight = take(dpnp.asarray(values())), ndl.Tensor(np.ones((5, 2), "float32"))
    (x @ weight).sum().backward()
    np.testing.assert_array_equal(weight.grad.numpy(), values().T @ np.ones((4, 2)))
    step = ndl.capture(lambda batch: (batch * batch).sum())
    for scale in (1, 2):
        assert step(take(dpnp.asarray(values() * scale))).item() == ((values() * scale) ** 2).sum()


def test_two_imports_of_one_memory_may_meet_in_one_op():
    theirs = dpnp.arange(100_000, dtype="float32")
    forward, backward = ndl.asarray(theirs), ndl.asarray(theirs[::-1])
    forward += backward
    assert (forward.numpy() == 99_999).all()


@pytest.mark.parametrize("static", [False, True])
def test_a_plan_moves_no_read_past_a_write_through_another_import(static):
    def fn(written, read):
        before = read * 2
        written += 1
        return before + read

    step = ndl.capture(fn, static=static)
    apart = [ndl.asarray(dpnp.ones(4, dtype="float32")) for _ in range(2)]
    assert step(*apart).tolist() == [3] * 4
    theirs = dpnp.ones(4, dtype="float32")
    assert step(ndl.asarray(theirs), ndl.asarray(theirs)).tolist() == [4] * 4


def test_a_checkpoint_does_not_make_again_what_another_library_has_written():
    def fn(x):
        shift = ndl.zeros(3)
        theirs = dpnp.from_dlpack(shift)
        theirs += 1
        theirs.sycl_queue.wait()
        return (x + shift).sin()

    x = ndl.Tensor(np.zeros(3))
    ndl.checkpoint(fn, x).sum().backward()
    np.testing.assert_allclose(x.grad.numpy(), np.cos(np.ones(3)), rtol=1e-6)


def loss_that_saves(x):
    weight = ndl.Tensor(np.ones(x.shape, "float32"))
    return weight, (weight * x).sum()


PARTS = [
    *(np.s_[:], np.s_[::-1], np.s_[:2], np.s_[1:3], np.s_[2:], np.s_[1, 4:], np.s_[::2]),
    *(np.s_[1::2], np.s_[:, 0], np.s_[:, 4], np.s_[:, 1:4], np.s_[::-1, 3:]),
]


@imports
def test_a_write_through_one_import_is_noticed_by_those_on_the_same_elements(take):
    theirs, numbers = dpnp.asarray(values()), values()
    for saved, written in itertools.product(PARTS, repeat=2):
        weight, loss = loss_that_saves(take(theirs[saved]))
        take(theirs[written]).fill_(-1)
        if np.shares_memory(numbers[saved], numbers[written]):
            with pytest.raises(RuntimeError, match="changed in place"):
                loss.backward()
        else:
            loss.backward()
            assert weight.grad.shape == numbers[saved].shape


@exports
@imports
@pytest.mark.parametrize("writes_to_own", [False, True])
def test_a_write_is_noticed_between_a_tensor_and_its_round_trip(export, take, writes_to_own):
    own = ndl.asarray(values())
    back = take(export(own))
    saved, written = (back, own) if writes_to_own else (own, back)
    _, loss = loss_that_saves(saved)
    written += 1
    del back, saved, written
    own.device.synchronize()
    with pytest.raises(RuntimeError, match="changed in place"):
        loss.backward()


def test_imports_that_come_go_or_write_elsewhere_leave_a_saved_value_valid():
    theirs = dpnp.asarray(values())
    earlier, whole, x = ndl.asarray(theirs), ndl.asarray(theirs), ndl.asarray(theirs[:2])
    earlier += 1
    weight, loss = loss_that_saves(x)
    ndl.asarray(theirs[2:]).fill_(0)
    loss_that_saves(whole)
    del earlier, whole
    ndl.asarray(theirs)
    loss.backward()
    np.testing.assert_array_equal(weight.grad.numpy(), values()[:2] + 1)


@imports
def test_read_only_memory_is_never_written_and_stays_so_when_passed_on(take):
    theirs = dpt.asarray(values())
    theirs.flags.writable = False
    tensor = take(theirs)
    for write in (lambda t: t.__iadd__(1), ndl.capture(lambda t: t.__iadd__(1).sum())):
        with pytest.raises(ValueError, match="read-only"):
            write(tensor)
    assert (tensor + 1).numpy().sum() == values().sum() + 20
    assert not dpt.from_dlpack(tensor).flags.writable
    assert tensor.__sycl_usm_array_interface__["data"][1]
    with pytest.raises(BufferError, match="read-only"):
        tensor.__dlpack__()


@imports
def test_another_dtype_is_refused_or_copied(take):
    theirs = dpnp.asarray(values("int16"))[::-1, 1:]
    with pytest.raises(BufferError, match=r"dtype, int16.*copy=True"):
        take(theirs)
    np.testing.assert_array_equal(take(theirs, copy=True).numpy(), values("int32")[::-1, 1:])
    with pytest.raises(TypeError, match="real numbers"):
        take(dpnp.zeros(3, dtype="complex64"), copy=True)


def test_memory_of_another_context_is_refused_or_copied():
    sycl_device = ndl.device().sycl_device
    private = dpctl.SyclQueue(dpctl.SyclContext([sycl_device]), sycl_device)
    theirs = dpnp.asarray(values(), sycl_queue=private)
    with pytest.raises(BufferError, match=r"default SYCL context.*copy=True"):
        ndl.asarray(theirs)
    np.testing.assert_array_equal(ndl.asarray(theirs, copy=True).numpy(), values())
    np.testing.assert_array_equal(ndl.Tensor(theirs).numpy(), values())
    with pytest.raises(BufferError, match=r"default SYCL context.*copy=True"):
        ndl.from_dlpack(wrapped(theirs))
    np.testing.assert_array_equal(ndl.from_dlpack(wrapped(theirs), copy=True).numpy(), values())
    with pytest.raises(BufferError, match="context of its own"):
        ndl.ones(3).__dlpack__(stream=private)


def test_copy_and_dtype_say_whether_memory_is_shared():
    theirs = dpnp.asarray(values())
    for copied in (
        ndl.asarray(theirs, copy=True),
        ndl.asarray(theirs, "int64"),
        ndl.Tensor(theirs),
    ):
        assert address(copied) != address(theirs)
        np.testing.assert_array_equal(copied.numpy(), values())
    with pytest.raises(BufferError, match="copy=False"):
        ndl.asarray(theirs, "int64", copy=False)
    tensor = ndl.Tensor(values())
    assert address(dpnp.from_dlpack(tensor, copy=True)) != address(tensor)


def test_dpctls_objects_and_filter_strings_name_devices():
    device = ndl.device()
    queue, theirs = device.sycl_queue, device.sycl_device
    assert isinstance(queue, dpctl.SyclQueue) and queue.is_in_order and theirs.name == device.name
    assert ndl.ones(1).__dlpack_device__() == dpt.zeros(1, device=theirs).__dlpack_device__()
    names = theirs, queue, dpctl.SyclQueue(theirs), dpt.zeros(1, device=theirs).device
    for name in (*names, theirs.filter_string, f"hip:gpu:7,{theirs.filter_string}"):
        assert ndl.device(name) is device and ndl.zeros(1, device=name).device is device
    for text in ("opencl", "opencl:cpu", "opencl:0", "0"):
        assert ndl.device(text).sycl_device == dpctl.SyclDevice(text)
    for text in ("opencl:", "opencl:cpu:9", "cpu:opencl", ",", "hip"):
        with pytest.raises(ValueError, match="there is no device"):
            ndl.device(text)


@pytest.mark.default_allocator
def test_dpnp_on_our_queue_needs_no_waits_and_never_deadlocks():
    script = """
        import dpctl.tensor, dpnp, pyneedle as ndl
        tensor = ndl.zeros(1000)
        theirs = dpnp.asarray(dpctl.tensor.asarray(tensor))
        assert theirs.sycl_queue == tensor.device.sycl_queue
        for wait in (tensor.device.synchronize, ndl.memory.empty_cache, tensor.sum().item):
            theirs += dpnp.ones(1000, dtype="float32", sycl_queue=theirs.sycl_queue)
            tensor *= 2
            wait()
        theirs += 1
        with ndl.memory.limit(ndl.memory.stats().reserved_bytes):
            try:
                ndl.zeros(1 << 24)
            except ndl.OutOfMemoryError:
                print(tensor.max().item())
        kept = dpnp.from_dlpack(tensor), ndl.from_dlpack(theirs) + 1, tensor.__dlpack__()
    """
    assert output_of(script, timeout=120) == "15.0"


@pytest.mark.parametrize("order", ["dpnp, pyneedle", "pyneedle, dpnp"])
def test_either_import_order_works_on_one_runtime(order):
    script = f"""
        import {order}
        print(pyneedle.from_dlpack(dpnp.from_dlpack(pyneedle.ones(3))).sum().item())
        print(len({{line.split()[-1] for line in open("/proc/self/maps") if "libsycl.so" in line}}))
    """
    assert output_of(script, env={"OCL_ICD_FILENAMES": None}).split() == ["3.0", "1"]


def test_traces_show_imports_and_exports(tmp_path, no_gc):
    earlier = ndl.from_dlpack(dpnp.zeros(64, dtype="float32"))
    with ndl.memory.trace() as trace:
        for _ in range(3):
            ndl.asarray(dpnp.zeros(1000, dtype="float32"))
        kept = dpnp.from_dlpack(ndl.ones(512))
    rows = [(e.direction, e.count, e.bytes, e.held_bytes) for e in trace.exchanges()]
    assert rows == [
        ("imported", 3, 12000, 0),
        ("exported", 1, 2048, 2048),
        ("imported", 1, 256, 256),
    ]
    assert {exchange.file for exchange in trace.exchanges()} == {__file__}
    (leak,) = trace.leaks()
    assert leak.cause == "export" and f":{trace.exchanges()[1].line}" in leak.holder
    assert "exported in 1 array through DLPack" in trace.summary()
    trace.save(tmp_path / "trace.json")
    assert ndl.memory.load_trace(tmp_path / "trace.json").exchanges() == trace.exchanges()
    del earlier, kept


@exports
def test_a_captured_step_exchanges_only_inside_a_host_step(export):
    with pytest.raises(ndl.CaptureError, match="host_step"):
        ndl.capture(export)(ndl.ones(3))

    def double(tensor):
        theirs = export(tensor)
        theirs *= 2
        theirs.sycl_queue.wait()

    @ndl.capture
    def step(x):
        y = x + 1
        ndl.host_step(double, updates=[y])
        return y + 1

    assert [step(ndl.ones(3) * n).tolist() for n in (1, 2)] == [[5] * 3, [7] * 3]


def test_a_tensor_that_is_rebound_and_lent_at_each_step_holds_no_old_memory(no_gc):
    tensor, sizes = ndl.zeros(1000), []
    first = dpt.asarray(tensor)
    for _ in range(4):
        tensor.data = tensor + 1
        dpt.asarray(tensor), dpnp.asarray(tensor).sycl_queue.wait()
        sizes.append(live())
    assert sizes[1:] == sizes[:-1] and not dpt.any(first)
