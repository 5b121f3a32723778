"""Threads that train, record, trace and set modes at the same time."""

import contextlib
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from capture_support import Trainer, assert_identical, mlp
from support import output_of, randn

import pyneedle as ndl
from pyneedle import data
from pyneedle._core import testing


@pytest.fixture
def frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    yield
    sys.setswitchinterval(interval)


WATCHERS = {"nothing": contextlib.nullcontext, "profile": ndl.profile, "trace": ndl.memory.trace}


@pytest.mark.parametrize("watcher", WATCHERS)
def test_threads_train_and_record_at_once(watcher, frequent_switches):
    dataset = data.NDArrayDataset(randn(24, 6), np.arange(24) % 4)

    def trainers():  # without dropout, whose generator they would share
        return [Trainer(options, lambda: mlp(dropout=0)) for options in (None, {}, {}, {})]

    def train(trainer):
        for size in (12, 8, 6, 4):  # each is recorded anew
            for batch in data.DataLoader(dataset, size):
                trainer.step(*batch)
        return trainer.state()

    alone = list(map(train, trainers()))
    with ThreadPoolExecutor(4) as pool:
        runs = [pool.submit(train, trainer) for trainer in trainers()]
        while not all(run.done() for run in runs):
            with WATCHERS[watcher]():
                time.sleep(0.005)
    assert_identical([run.result() for run in runs], alone)


def test_threads_that_are_the_first_to_use_a_device_share_it_and_its_generator():
    script = """
        import itertools, threading, time
        from concurrent.futures import ThreadPoolExecutor
        import pyneedle as ndl

        def ever_slower(function):
            calls = itertools.count(1)
            return lambda *arguments: time.sleep(0.3 * next(calls)) or function(*arguments)

        ndl._core.random_state = ever_slower(ndl._core.random_state)
        together = threading.Barrier(4)

        def first_use(_):
            together.wait()
            return ndl.dropout(ndl.ones(256), 0.5)

        with ThreadPoolExecutor(4) as pool:
            masks = list(pool.map(first_use, range(4)))
        print(len({mask.device for mask in masks}), len({tuple(mask.tolist()) for mask in masks}))
    """
    assert output_of(script) == "1 4"


def test_threads_that_are_the_first_to_list_the_devices_start_one_kernel_cache():
    script = """
        import os, time
        from concurrent.futures import ThreadPoolExecutor
        import pyneedle as ndl

        for name in ("SYCL_CACHE_PERSISTENT", "SYCL_CACHE_DIR"):
            os.environ.pop(name, None)
        starts = []
        ndl._core.devices = lambda listed=ndl._core.devices: [
            device for device in listed() if device.kind == "cpu" and "Intel" in device.platform
        ]
        ndl.runtime.kernel_cache._start = lambda devices: time.sleep(0.3) or starts.append(devices)
        with ThreadPoolExecutor(4) as pool:
            print(list(pool.map(lambda _: ndl.devices() and len(starts), range(4))))
    """
    assert output_of(script) == "[1, 1, 1, 1]"


def test_a_seed_set_during_another_threads_first_draw_holds():
    script = """
        import threading, time
        import pyneedle as ndl

        x, started = ndl.ones(256), threading.Event()

        def slow_restart(state, restart=ndl.runtime.generators._restart):
            restart(state)
            started.set()
            time.sleep(0.3)
            return state

        ndl.runtime.generators._restart = slow_restart
        thread = threading.Thread(target=ndl.dropout, args=(x, 0.5))
        thread.start()
        started.wait()
        ndl.manual_seed(7)
        thread.join()
        print(ndl.runtime.generators.get_state()["devices"][x.device.id][0])
    """
    assert output_of(script) == "7"


def test_tensors_graphs_and_plans_outlive_the_thread_that_made_them(no_gc):
    before = ndl.memory.stats().live_bytes

    def make():
        x, step = ndl.Tensor([3.0]), ndl.capture(lambda x: (x * 2).sum() + 1)
        step(x)
        return x, (x * x).sum(), step

    with ThreadPoolExecutor(1) as pool:
        x, loss, step = pool.submit(make).result()
    loss.backward()
    assert (x.grad.item(), step(x).item(), step.recordings) == (6, 7, 1)
    del x, loss, step
    assert ndl.memory.stats().live_bytes == before


def test_of_threads_that_wait_together_one_gets_an_asynchronous_error():
    testing.close_gate(ndl.device(), 0.2)
    testing.fail_later(ndl.device(), "planted fault")
    with ThreadPoolExecutor(4) as pool:
        waits = [pool.submit(ndl.device().synchronize) for _ in range(4)]
    (error,) = filter(None, (wait.exception() for wait in waits))
    assert isinstance(error, ndl.DeviceError) and "planted fault" in str(error)
    assert ndl.ones(3).sum().item() == 3


def test_one_no_grad_object_serves_two_threads():
    shared, meeting = ndl.no_grad(), threading.Barrier(2, timeout=60)

    def records():
        return (ndl.Tensor([1.0]) * 2).requires_grad

    def first_in_and_out():
        with shared:
            meeting.wait()
            meeting.wait()
        meeting.wait()
        return records()

    def inside_its_own():
        with ndl.no_grad():
            meeting.wait()
            with shared:
                meeting.wait()
                meeting.wait()
            return records()

    with ThreadPoolExecutor(2) as pool:
        runs = pool.submit(first_in_and_out), pool.submit(inside_its_own)
    assert [run.result() for run in runs] == [True, False]


def test_limits_that_overlap_in_two_threads_are_both_lifted():
    script = """
        import threading
        import pyneedle as ndl

        default, meeting = ndl.memory.stats().limit_bytes, threading.Barrier(2)

        def last_in_and_out():
            with ndl.memory.limit(4 << 20):
                meeting.wait()
                meeting.wait()

        with ndl.memory.limit(8 << 20):
            (thread := threading.Thread(target=last_in_and_out)).start()
            meeting.wait()
        print(ndl.memory.stats().limit_bytes >> 20)
        meeting.wait()
        thread.join()
        print(ndl.memory.stats().limit_bytes == default)
    """
    assert output_of(script, timeout=60).split() == ["4", "True"]
