"""When memory is released, on the real device and with the collector off."""

import os

import numpy as np
import pytest
from support import assert_close, output_of, randn

import pyneedle as ndl
from pyneedle import nn
from pyneedle._core import testing

MIB = 2**20
pytestmark = pytest.mark.usefixtures("no_gc")


def live():
    return ndl.memory.stats().live_bytes


def mebibytes(count):
    return ndl.ones(count * MIB // 4)


def room(n_bytes):
    return ndl.memory.limit(ndl.memory.stats().reserved_bytes + n_bytes)


@pytest.mark.default_allocator
def test_del_releases_at_once_and_a_view_keeps_its_buffer():
    before = live()
    tensor = mebibytes(1)
    view = tensor[-3:]
    assert live() == before + MIB
    del tensor
    assert live() == before + MIB
    assert_close(view, np.ones(3))
    del view
    assert live() == before


@pytest.mark.default_allocator
def test_a_buffer_is_released_and_reused_with_kernels_in_flight():
    x = mebibytes(1)
    (x + 1).numpy()
    address, before = x._array.buffer_address, live()
    y = ndl.empty(x.shape)
    testing.close_gate(ndl.device(), 30)
    ndl._core.elementwise(ndl._core.Opcode.add, (x._array, 1), y._array)
    del x
    assert live() == before
    reuse = ndl.init.constant(MIB // 4, c=9)
    assert testing.gate_is_closed() and reuse._array.buffer_address == address
    testing.open_gate()
    assert_close(y, np.full(MIB // 4, 2))


def test_empty_cache_waits_for_work_that_reads_a_dropped_buffer():
    x = mebibytes(4)
    testing.close_gate(ndl.device(), 0.2)
    y = x + 1
    del x
    ndl.memory.empty_cache()
    assert not testing.gate_is_closed()
    assert_close(y, np.full(MIB, 2))


def test_discarded_results_need_no_more_memory_while_the_device_lags():
    x = mebibytes(1)
    with room(2 * MIB):
        testing.close_gate(ndl.device(), 0.2)
        for _ in range(200):
            x + 1
        assert_close((x + 1)[:2], [2, 2])


@pytest.mark.default_allocator
def test_a_thousand_adam_steps_hold_steady():
    model = nn.Sequential(
        nn.Linear(3, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.1), nn.Linear(8, 2)
    )
    optimizer = ndl.optim.Adam(model.parameters(), lr=0.01)
    seen = {}
    for step in range(1, 1001):
        loss = nn.SoftmaxLoss()(model(ndl.Tensor(randn(4, 3))), ndl.Tensor([0, 1, 1, 0]))
        loss.backward()
        optimizer.step()
        if step in (5, 1000):
            seen[step] = live(), ndl.memory.live_tensors(), ndl.memory.stats().driver_allocs
    assert seen[5] == seen[1000]
    assert optimizer.t == 1000 and loss.item() < 0.1


@pytest.mark.parametrize("mode", ["plain", "create_graph", "course"])
def test_dropping_a_model_returns_every_byte_in_each_mode_of_the_tape(mode):
    ndl.set_course_mode(mode == "course")
    before = live(), ndl.memory.live_tensors()

    def train():
        model = nn.Sequential(nn.Conv(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2))
        optimizer = ndl.optim.Adam(model.parameters())
        for _ in range(3):
            optimizer.step()
            (model(ndl.Tensor(randn(2, 1, 4, 4))) ** 2).sum().backward(None, mode == "create_graph")
        assert live() > before[0]

    train()
    assert (live(), ndl.memory.live_tensors()) == before


@pytest.mark.default_allocator
def test_the_tape_keeps_only_what_gradients_read():
    x = ndl.Tensor(np.ones(MIB // 4, "float32"))
    before = live()
    y = ndl.relu((x + 1) * 2 - x)
    assert live() == before + MIB
    loss = y.sum()
    del y
    loss.backward()
    assert before + MIB <= live() <= before + MIB + 1024  # x.grad, and the loss


def test_backward_frees_as_it_goes():
    x = y = ndl.Tensor(np.zeros(MIB // 4, "float32"))
    weights = [ndl.Tensor(np.zeros(MIB // 4, "float32")) for _ in range(16)]
    for weight in weights:
        y = ndl.relu(y + weight)
    loss = y.sum()
    del y
    ndl.memory.reset_peak()
    before = live()
    loss.backward()
    assert ndl.memory.stats().peak_live_bytes <= before + 3 * MIB
    assert x.grad.shape == x.shape


def test_fifty_linear_layers_get_their_scratch_or_a_typed_error():
    layers = [nn.Linear(64, 64) for _ in range(50)]
    for layer in layers:
        layer.weight.data = ndl.Tensor(np.eye(64, dtype="float32"))
        layer.bias.data = ndl.zeros(1, 64)
    model = nn.Sequential(*[part for layer in layers for part in (layer, nn.ReLU())])
    x = ndl.ones(2048, 64)
    activations = 50 * 2048 * 64 * 4

    def step():
        model(x).sum().backward()

    before = live()
    for budget in (activations // 2, activations):  # fails in forward, and then in backward
        ndl.memory.empty_cache()
        with room(budget), pytest.raises(ndl.OutOfMemoryError) as caught:
            step()
        assert caught.value.cause in ("memory_limit", "fragmentation")
        del caught
        assert live() == before and all(p.grad is None for p in model.parameters())
    step()
    for parameter in model.parameters():
        assert_close(parameter.grad, np.full(parameter.shape, 2048))


@pytest.mark.default_allocator
def test_the_limit_raises_with_numbers_and_is_lifted_after_the_block():
    default = ndl.memory.stats().limit_bytes
    with room(8 * MIB):
        kept = [mebibytes(4), mebibytes(4)]
        with pytest.raises(ndl.OutOfMemoryError, match=r"4\.00 MiB") as caught:
            mebibytes(4)
    assert (caught.value.requested_bytes, caught.value.live_bytes) == (4 * MIB, live())
    assert ndl.memory.stats().limit_bytes == default
    assert mebibytes(4).shape == kept[0].shape


@pytest.mark.workstation
def test_the_default_limit_is_below_the_machines_memory():
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    assert 0 < ndl.memory.stats("cpu").limit_bytes <= 0.9 * machine


def test_garbage_in_cycles_is_collected_before_an_allocation_fails():
    with room(8 * MIB):
        for _ in range(50):
            cycle = [mebibytes(1)]
            cycle.append(cycle)
        assert_close(cycle[0][:1], [1])


def test_one_block_over_the_devices_limit_is_refused_as_such():
    before = ndl.memory.stats().reserved_bytes
    with pytest.raises(ndl.OutOfMemoryError) as caught:
        ndl.empty(ndl.device().max_block_bytes + 1, dtype="uint8")
    assert caught.value.cause == "block_limit" and ndl.memory.stats().reserved_bytes == before


@pytest.mark.parametrize("shape", [(2**62 - 1,), (2**32, 2**32), (-1,), (0, 2**62, 4), (2**70,)])
def test_impossible_sizes_are_refused(shape):
    with pytest.raises(ValueError, match=str(shape[-1])):
        ndl.empty(shape)


def test_zero_bytes_need_no_memory():
    with ndl.memory.limit(0):
        before = live()
        empty = ndl.Tensor(np.zeros((0, 3), "float32")) * 2
        assert empty.numpy().shape == (0, 3) and live() == before


def test_peaks_can_be_reset():
    mebibytes(8)
    assert ndl.memory.stats().peak_live_bytes >= live() + 8 * MIB
    ndl.memory.empty_cache()
    ndl.memory.reset_peak()
    stats = ndl.memory.stats()
    assert (stats.peak_live_bytes, stats.peak_reserved_bytes) == (live(), stats.reserved_bytes)


@pytest.mark.parametrize("source", ["device", "host", "shared"])
@pytest.mark.parametrize("target", ["device", "host", "shared"])
@pytest.mark.default_allocator
def test_every_kind_of_usm_computes_copies_and_is_counted(source, target):
    before, values = live(), randn(64)
    tensor = ndl.Tensor(values, usm=source)
    assert tensor.usm == source and live() == before + 256
    moved = tensor.to(tensor.device, target)
    assert moved.usm == target
    assert_close(moved + tensor, 2 * values)


def test_deep_graphs_neither_recurse_nor_leak():
    script = """
        import gc, pyneedle as ndl
        gc.disable()
        x = ndl.Tensor([0.0])
        start = ndl.memory.stats().live_bytes
        for depth in (5_000, 100_000):
            y = x
            for _ in range(depth):
                y = y + 1
            print(y.item())
            if depth == 5_000:
                y.backward()
                print(x.grad.item())
                x.grad = None
            del y
        print(ndl.memory.stats().live_bytes - start)
    """
    assert output_of(script).split() == ["5000.0", "1.0", "100000.0", "0"]
