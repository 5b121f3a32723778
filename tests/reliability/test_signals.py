"""Ctrl-C while Python is running: in backward, a recording, the loader, a trace and a release."""

import ctypes
import functools
import itertools
import operator
import signal
import sys

import numpy as np
import pytest
from capture_support import Trainer, assert_identical, batch
from support import output_of, randn

import pyneedle as ndl
from pyneedle import data, nn


@pytest.fixture(autouse=True)
def _sigint_raises():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_an_interrupt_in_a_wait_of_backward_changes_no_leaf_and_leaks_nothing():
    script = """
        import os, signal, threading
        import pyneedle as ndl
        from pyneedle._core import testing

        signal.signal(signal.SIGINT, signal.default_int_handler)
        early, late = ndl.Tensor([1.0]), ndl.Tensor([1.0])

        def forward():  # deeper than the host may run ahead
            y = early
            for _ in range(3000):
                y = y * 1
            return y + late

        def interrupt():
            os.kill(os.getpid(), signal.SIGINT)
            testing.open_gate()

        live = ndl.memory.stats().live_bytes
        loss, seed = forward(), ndl.Tensor([1.0])
        testing.close_gate(loss.device, 60)
        threading.Timer(0.5, interrupt).start()
        try:
            loss.backward(seed)
        except KeyboardInterrupt:
            print(early.grad, late.grad)
        del loss, seed
        print(ndl.memory.stats().live_bytes - live)
        forward().backward()
        print(early.grad.item(), late.grad.item())
    """
    assert output_of(script, timeout=100).split() == ["None", "None", "0", "1.0", "1.0"]


def test_an_interrupted_recording_changes_no_state_and_the_next_call_trains():
    trainer, twin, signals = Trainer(None), Trainer(None), iter([True])

    def train(x, y):
        loss = trainer.step(x, y)
        trainer.model.eval()
        if next(signals, False):
            signal.raise_signal(signal.SIGINT)
        return loss

    step = ndl.capture(train, rewrites=False)
    with pytest.raises(KeyboardInterrupt):
        step(*batch())
    assert trainer.model.training and step.recordings == 0
    assert_identical(trainer.state(), twin.state())
    for run in (step, twin.step):
        ndl.manual_seed(0)
        run(*batch())
    assert_identical(trainer.state(), twin.state())


def test_a_batch_whose_loading_was_interrupted_comes_next():
    reads = itertools.count()

    class Slow(data.NDArrayDataset):
        def __getitem__(self, position):
            if next(reads) == 3:
                signal.raise_signal(signal.SIGINT)
            return super().__getitem__(position)

    loader, seen = data.DataLoader(Slow(np.arange(6)), 2), []
    with pytest.raises(KeyboardInterrupt):
        for (x,) in loader:
            seen.append(x.tolist())
    assert seen == [[0, 1]] and loader.state_dict()["positions"].tolist() == [2, 3, 4, 5]
    assert next(loader)[0].tolist() == [2, 3]


def test_an_interrupted_save_keeps_the_old_file(tmp_path):
    class Interrupting(ndl.Tensor):
        def numpy(self):
            signal.raise_signal(signal.SIGINT)

    ndl.save({"x": ndl.ones(1)}, path := tmp_path / "weights")
    with pytest.raises(KeyboardInterrupt):
        ndl.save({"x": ndl.zeros(1), "y": Interrupting([2.0])}, path)
    assert ndl.load(path)["x"].item() == 1 and list(tmp_path.iterdir()) == [path]


def test_an_interrupt_is_not_lost_while_tensors_are_freed():
    # No Python runs between these two calls, so the signal is pending as the tensor goes.
    tensors = [ndl.Tensor([1.0]) * 2]
    calls = functools.partial(ctypes.CDLL(None)["raise"], signal.SIGINT), tensors.clear
    with pytest.raises(KeyboardInterrupt):
        list(map(operator.call, calls))


def interrupts_at_each_line(step, package="pyneedle"):
    """Runs `step` once for each line of `package` in it, and yields the interrupt raised there."""
    done = set()

    def interrupt_at_a_new_line(frame, event, _):
        code = frame.f_code
        if package not in frame.f_globals["__name__"]:
            return None
        if event == "line" and (code, frame.f_lineno) not in done:
            done.add((code, frame.f_lineno))
            raise KeyboardInterrupt
        return interrupt_at_a_new_line

    while True:
        before = sys.gettrace()
        sys.settrace(interrupt_at_a_new_line)
        try:
            step()
        except KeyboardInterrupt as interrupt:
            sys.settrace(before)
            yield interrupt
        else:
            sys.settrace(before)
            return


def test_a_trace_ends_properly_after_an_interrupt_at_any_line_of_a_step():
    layer, x = nn.Linear(3, 2), ndl.Tensor(randn(4, 3))
    with ndl.memory.trace() as trace:
        # Their tracebacks keep whatever was half built.
        interrupts = list(interrupts_at_each_line(lambda: layer(x).tanh().sum()))
        kept = ndl.ones(1000)
    assert len(interrupts) > 50
    assert any(leak.bytes >= 4 * kept.size for leak in trace.leaks())


@pytest.mark.parametrize("part", ["module", "op", "source", "backward", "optimiser"])
def test_an_interrupt_in_a_traced_call_does_not_mislabel_what_comes_later(part):
    layer, x = nn.Linear(3, 2), ndl.Tensor(randn(4, 3))
    optimiser = ndl.optim.SGD(layer.parameters(), lr=0.1)
    step = {
        "module": lambda: layer(x),
        "op": x.tanh,
        "source": lambda: ndl.init.empty(4),
        "backward": lambda: layer(x).sum().backward(),
        "optimiser": optimiser.step,
    }[part]

    def origin_of_a_new_tensor():
        with ndl.memory.trace() as later:
            kept = ndl.ones(1000)
        (leak,) = later.leaks()
        assert leak.bytes >= 4 * kept.size
        return leak.module, leak.op, leak.role, leak.stack[0]

    expected = origin_of_a_new_tensor()
    with ndl.memory.trace(watch=True):
        packages = {"source": "pyneedle", "optimiser": "pyneedle.optim"}
        package = packages.get(part, "pyneedle.autograd.scopes")
        assert len(list(interrupts_at_each_line(step, package))) >= 5
    assert origin_of_a_new_tensor() == expected
