"""Devices, the queue, launch records, and the life of the process."""

import sys
import threading

import numpy as np
import pytest
from support import assert_close, output_of, randn, run_script

import pyneedle as ndl
from pyneedle import nn
from pyneedle._core import testing


@pytest.mark.workstation
def test_devices_are_found_by_name():
    cpu = ndl.device("cpu")
    assert cpu is ndl.device("cpu:0") is ndl.device(cpu) and cpu in ndl.devices()
    assert cpu.name and cpu.backend == "opencl" and cpu.compute_units >= 1


@pytest.mark.parametrize("name", ["gpu:99", "cpu:99", "tpu", ""])
def test_a_missing_device_is_an_error_that_lists_the_real_ones(name):
    with pytest.raises(ValueError, match=f'no device "{name}".*{ndl.device().id}'):
        ndl.device(name)


@pytest.mark.workstation
def test_the_environment_picks_the_default_device():
    script = "import pyneedle as ndl; print(ndl.ones(1).device.id)"
    assert output_of(script, env={"PYNEEDLE_DEVICE": "cpu"}) == "cpu:0"
    assert "PYNEEDLE_DEVICE is set" in run_script(script, env={"PYNEEDLE_DEVICE": "gpu:9"}).stderr


@pytest.mark.default_allocator
def test_launches_return_before_the_device_has_run_them():
    x = ndl.ones(8) * 3
    testing.close_gate(ndl.device(), 30)
    y = x * 2
    assert testing.gate_is_closed()
    testing.open_gate()
    assert_close(y, np.full(8, 6))


def _flush(x):
    ndl.empty(2**20)
    ndl.memory.empty_cache()


def _run_far_ahead(x):
    for _ in range(1100):
        x + 1


WAITS = {
    "synchronize": lambda x: x.device.synchronize(),
    "item": lambda x: x.item(),
    "upload": lambda x: ndl.Tensor([1.0]),
    "empty_cache": _flush,
    "running_ahead": _run_far_ahead,
}


@pytest.mark.parametrize("wait", WAITS)
def test_every_wait_lets_other_threads_run(wait):
    x = ndl.ones(1)
    was_closed = []

    def open_gate():
        was_closed.append(testing.gate_is_closed())
        testing.open_gate()

    # Were the GIL held, the opener could run only after the gate had timed out.
    opener = threading.Timer(0.3, open_gate)
    testing.close_gate(x.device, 20)
    opener.start()
    WAITS[wait](x)
    assert not testing.gate_is_closed()
    opener.join()
    assert was_closed == [True]


def test_an_asynchronous_error_is_raised_once_and_the_device_goes_on():
    testing.fail_later(ndl.device(), "planted fault")
    with pytest.raises(ndl.DeviceError, match="planted fault"):
        ndl.device().synchronize()
    ndl.device().synchronize()
    assert ndl.ones(3).sum().item() == 3


def test_an_upload_has_read_its_source_when_it_returns():
    values = np.ones(1000, "float32")
    testing.close_gate(ndl.device(), 0.1)
    tensor = ndl.Tensor(values)
    values[:] = 0
    assert tensor.sum().item() == 1000


def test_threads_share_a_device():
    results = {}

    def work(number):
        x = ndl.Tensor(np.full(50_000, number, "float32"))
        for turn in range(100):
            (x * x).sum().backward(accumulate=False)
            if turn % 25 == 0:
                ndl.memory.empty_cache()
        results[number] = x.grad.numpy().mean()

    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {0: 0, 1: 2, 2: 4, 3: 6}


def test_a_capped_grid_still_covers_every_task():
    a, b = randn(300, 700), randn(700, 500)
    before = testing.set_max_work_groups(3)
    try:
        assert_close(ndl.Tensor(a) + 1, a + 1)
        assert_close(ndl.Tensor(a).sum(1), a.astype("float64").sum(1))
        testing.set_max_work_groups(1)
        assert_close(ndl.Tensor(a) @ ndl.Tensor(b), a.astype("float64") @ b)
    finally:
        testing.set_max_work_groups(before)


def make_step():
    ndl.manual_seed(1)
    features = nn.Conv(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
    model = nn.Sequential(*features, nn.Dropout(), nn.Linear(16, 8), nn.ReLU(), nn.Linear(8, 3))
    optimizer = ndl.optim.Adam(model.parameters())
    x, y = ndl.init.randn(5, 2, 4, 4), ndl.Tensor([0, 1, 2, 1, 0])
    ndl.runtime.generators.device_state(x.device)

    def step():
        nn.SoftmaxLoss()(model(x), y).backward()
        optimizer.step()
        optimizer.reset_grad()

    return step, optimizer


def test_a_recorded_step_runs_nothing_and_its_replays_equal_eager_steps():
    def train(run, optimizer):
        for rate in (0.1, 0.01, 0.05):
            optimizer.lr = rate
            run()
        return [p.numpy() for p in optimizer.params]

    eager = train(*make_step())
    step, optimizer = make_step()
    ndl.memory.reset_peak()
    before = ndl.memory.stats().peak_live_bytes
    records = testing.record(step)
    assert ndl.memory.stats().peak_live_bytes == before and optimizer.t == 0
    unrepeatable = {record.kernel for record in records if not record.repeatable}
    assert unrepeatable == {"adam", "batch_norm", "draw_key"}
    fused = [record.kernel for record in records if record.fuses_relu]
    assert fused == ["batch_norm", "matmul", "batch_norm_backward"]

    replayed = train(lambda: [record.submit() for record in records], optimizer)
    for got, expected in zip(replayed, eager, strict=True):
        np.testing.assert_array_equal(got, expected)


def test_a_host_step_runs_in_order_at_each_replay():
    x, seen = ndl.zeros(1), []

    def work():
        x._array.assign((x + 1)._array)
        ndl._core.capture.host_step([], [x._array], lambda _: seen.append(x.item()))

    records = testing.record(work)
    assert seen == []
    for record in records * 2:
        record.submit()
    assert seen == [1, 2]


def test_a_download_cannot_be_recorded():
    x = ndl.ones(1)
    with pytest.raises(ndl.CaptureError, match="read a tensor on the host"):
        testing.record(x.item)
    assert (x + 1).item() == 2


@pytest.mark.parametrize(("ending", "status"), [("pass", 0), ("sys.exit(3)", 3), ("1 / 0", 1)])
def test_exit_with_live_tensors_and_queued_work(ending, status):
    result = run_script(f"""
        import sys, pyneedle as ndl
        x = ndl.ones(500, 500)
        cycle = [x @ x]
        cycle.append(cycle)
        ndl._core.testing.close_gate(x.device, 0.3)
        pending = [x @ x for _ in range(5)]
        {ending}
    """)
    assert result.returncode == status
    assert (result.stderr == "") == (status != 1)


def test_fork_works_before_first_use_and_is_refused_after():
    script = """
        import os, pyneedle as ndl

        def in_child(work):
            if (pid := os.fork()) == 0:
                try:
                    print(work(), flush=True)
                except ndl.DeviceError as error:
                    print("spawn" in str(error), flush=True)
                os._exit(0)
            assert os.waitpid(pid, 0)[1] == 0

        in_child(lambda: ndl.ones(2).sum().item())
        kept = [ndl.ones(1)]
        in_child(lambda: ndl.ones(1).shape)
        in_child(lambda: kept[0].item())
        in_child(kept.clear)
        print(kept[0].item())
    """
    assert output_of(script).split() == ["2.0", "True", "True", "None", "1.0"]


def test_arithmetic_is_exact_and_keeps_nan():
    x = ndl.Tensor(np.array([41, 47, 55, 61], "float32"))
    assert (x / x).numpy().tolist() == [1, 1, 1, 1]
    squares = np.arange(1, 101, dtype="float32")
    root = ndl._core.elementwise(ndl._core.Opcode.sqrt, (ndl.Tensor(squares)._array,))
    np.testing.assert_array_equal(ndl.runtime.arrays.to_numpy(root), np.sqrt(squares))

    zero, infinity = ndl.zeros(1), ndl.init.constant(1, c=np.inf)
    for result in (zero / zero, infinity * zero, ndl.relu(zero / zero), (zero / zero).max()):
        assert np.isnan(result.item())
    assert ndl.exp(-infinity).item() == 0
    assert (ndl.init.constant(1, c=1e-38) / 8).item() > 0
    assert sys.float_info.min / 2 > 0


def test_exit_while_a_daemon_thread_waits_for_the_device():
    result = run_script("""
        import threading, time, numpy as np, pyneedle as ndl

        def upload_forever():
            while True:
                ndl.Tensor(np.ones(1000))

        ndl.Tensor([1.0])
        threading.Thread(target=upload_forever, daemon=True).start()
        time.sleep(0.3)
    """)
    assert (result.returncode, result.stderr) == (0, "")
