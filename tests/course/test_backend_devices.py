"""needle's devices, and their low-level calls."""

import pickle

import numpy as np
import pytest
from support import assert_close, output_of, randn

import needle
import pyneedle as ndl
from pyneedle import ndarray as nd

pytestmark = pytest.mark.workstation

CPU = nd.cpu()


def buffer(values):
    values = np.asarray(values)
    handle = CPU.Array(values.size)
    CPU.from_numpy(values, handle)
    return handle


def contents(handle):
    return CPU.to_numpy(handle, (handle.size,), (1,), 0)


def test_names():
    assert [str(device) for device in nd.all_devices()] == ["cpu()", "cuda()", "cpu_numpy()"]
    assert nd.cpu() == nd.cpu_numpy() == pickle.loads(pickle.dumps(CPU)) != nd.cuda()
    assert nd.default_device() == ndl.default_device()


@pytest.mark.parametrize("device", [nd.cpu(), nd.cpu_numpy()], ids=str)
def test_it_is_accepted_wherever_a_device_is(device):
    made = [
        ndl.Tensor([1.0], device=device),
        ndl.Tensor([1.0]).to(device),
        ndl.init.rand(2, device=device),
        ndl.nn.Linear(2, 2, device=device).weight,
        nd.full((2,), 1, device=device),
    ]
    for value in made:
        assert value.device == device and device == value.device and value.device != nd.cuda()
        assert value.device in {device}
    assert ndl.memory.stats(device).live_bytes == ndl.memory.stats("cpu").live_bytes > 0


def test_cuda_without_a_gpu_fails_only_when_used():
    script = """
        import needle as ndl
        device = ndl.cuda()
        print(device.enabled(), device in {ndl.cuda()})
        try:
            ndl.Tensor([1], device=device)
        except ndl.DeviceError as error:
            print(error)
    """
    only_cpu = {"ONEAPI_DEVICE_SELECTOR": "*:cpu", "PYNEEDLE_DEVICE": None}
    assert output_of(script, env=only_cpu).startswith("False True\ncuda() is not enabled")


def test_a_tensors_device_acts_as_needles_only_in_course_mode(course_mode):
    device = needle.Tensor([1], device=CPU).device
    assert (str(device), f"{device}", repr(device)) == ("cpu()",) * 3
    assert device.enabled() and device.__tile_size__ == 8
    assert device.full((2,), 3).numpy().tolist() == [3, 3]
    ndl.set_course_mode(False)
    assert "cpu:0" in str(device) and not hasattr(device, "full")


def test_array_makers():
    np.random.seed(1)
    ours = CPU.rand(2, 3), CPU.randn(4, dtype="float64")
    np.random.seed(1)
    assert_close(ours[0], np.random.rand(2, 3))
    assert_close(ours[1], np.random.randn(4), 0)
    assert_close(CPU.one_hot(3, [[2], [0]]), [[[0, 0, 1]], [[1, 0, 0]]])
    assert_close(CPU.zeros(2, 1) + CPU.ones(3), np.ones((2, 3)))
    with pytest.raises(IndexError, match="class 3"):
        CPU.one_hot(3, 3)


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("add", np.add),
        ("mul", np.multiply),
        ("div", np.divide),
        ("power", np.power),
        ("maximum", np.maximum),
        ("eq", np.equal),
        ("ge", np.greater_equal),
    ],
)
def test_binary_calls(name, reference):
    a, b, out = np.array([0.5, 2, 3]), np.array([1.5, 2, -1]), CPU.Array(3)
    getattr(CPU, f"ewise_{name}")(buffer(a), buffer(b), out)
    assert_close(contents(out), reference(a, b).astype(float))
    getattr(CPU, f"scalar_{name}")(buffer(a), 2, out)
    assert_close(contents(out), reference(a, 2).astype(float))


@pytest.mark.parametrize("name", ["log", "exp", "tanh"])
def test_unary_calls(name):
    out = CPU.Array(2)
    getattr(CPU, f"ewise_{name}")(buffer([0.5, 2]), out)
    assert_close(contents(out), getattr(np, name)([0.5, 2]))


@pytest.mark.parametrize("name", ["sum", "max"])
def test_reduction_calls(name):
    a, out = randn(3, 5), CPU.Array(3)
    getattr(CPU, f"reduce_{name}")(buffer(a), out, 5)
    assert_close(contents(out), getattr(np, name)(a, axis=1))


def test_strided_calls():
    whole, part = buffer(np.arange(6)), CPU.Array(4)
    CPU.compact(whole, part, (2, 2), (1, 3), 1)
    assert contents(part).tolist() == [1, 4, 2, 5]
    CPU.fill(whole, -1)
    CPU.ewise_setitem(part, whole, (2, 2), (3, 1), 0)
    CPU.scalar_setitem(1, 9, whole, (1,), (1,), 5)
    assert contents(whole).tolist() == [1, 4, -1, 2, 5, 9]


def test_matmul_calls():
    def tiled(matrix):
        return matrix.reshape(len(matrix) // 8, 8, -1, 8).swapaxes(1, 2)

    a, b, out = randn(16, 24), randn(24, 32), buffer(np.full(16 * 32, np.nan))
    CPU.matmul_tiled(buffer(tiled(a)), buffer(tiled(b)), out, 16, 24, 32)
    assert_close(contents(out), tiled(a.astype(float) @ b).ravel())
    CPU.matmul(buffer(a), buffer(b), out, 16, 24, 32)
    assert_close(contents(out), (a.astype(float) @ b).ravel())


@pytest.mark.parametrize(
    "call",
    [
        lambda a, out: CPU.from_numpy(np.zeros(5), out),
        lambda a, out: CPU.to_numpy(a, (4,), (1,), 1),
        lambda a, out: CPU.compact(a, out, (4,), (2,), 0),
        lambda a, out: CPU.compact(a, out, (5,), (0,), 0),
        lambda a, out: CPU.ewise_setitem(a, out, (4,), (-1,), 2),
        lambda a, out: CPU.scalar_setitem(2, 0, out, (2,), (1,), 3),
        lambda a, out: CPU.scalar_setitem(3, 0, out, (2,), (1,), 0),
        lambda a, out: CPU.ewise_add(a, CPU.Array(3), out),
        lambda a, out: CPU.reduce_sum(a, out, 2),
        lambda a, out: CPU.reduce_sum(a, out, -1),
        lambda a, out: CPU.matmul(a, a, out, 2, 3, 2),
        lambda a, out: CPU.matmul_tiled(a, a, out, 2, 2, 2),
        lambda a, out: CPU.matmul_tiled(a, a, out, 8, 8, 8),
    ],
)
def test_calls_that_do_not_fit_their_buffers_are_refused(call):
    out = buffer([5, 6, 7, 8])
    with pytest.raises(ValueError):
        call(buffer([1, 2, 3, 4]), out)
    assert contents(out).tolist() == [5, 6, 7, 8]
