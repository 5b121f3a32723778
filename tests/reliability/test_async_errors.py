"""An error of queued work is raised once, whatever comes between it and the next read."""

import json
import subprocess
from pathlib import Path

import pytest
from support import host_compiler, output_of

import pyneedle as ndl
from pyneedle import nn
from pyneedle._core import testing


def fail_in_the_driver():
    testing.fail_later(ndl.device(), "planted fault")


def give_a_bad_label():
    nn.SoftmaxLoss()(ndl.ones(2, 3), ndl.ones(2, dtype="int64") * 9)


def inside(block):
    def work(x):
        with block():
            x + 1

    return work


FAULTS = {"driver": (fail_in_the_driver, "planted fault"), "label": (give_a_bad_label, "label 9")}
NEXT_CALLS = {
    "read": lambda x: x.numpy(),
    "upload": lambda x: ndl.Tensor([1.0]),
    "empty_cache": lambda x: (ndl.ones(2**20).shape, ndl.memory.empty_cache()),
    "running_ahead": lambda x: [(x + 1).shape for _ in range(1100)],
    "replay": lambda x: ndl.capture(lambda x: x + 1)(x),
    "host_step": lambda x: ndl.capture(lambda x: ndl.host_step(id, x + 1))(x),
    "export": lambda x: x.__dlpack__(),
    "trace": inside(ndl.memory.trace),
    "profile": inside(ndl.profile),
}


@pytest.mark.parametrize("call", NEXT_CALLS)
@pytest.mark.parametrize("fault", FAULTS)
def test_no_call_swallows_or_repeats_an_error(fault, call):
    x, (plant, text) = ndl.ones(3), FAULTS[fault]
    with pytest.raises((ndl.DeviceError, IndexError), match=text):
        plant()
        NEXT_CALLS[call](x)
        x.device.synchronize()
    assert x.sum().item() == 3


def test_a_checkpoint_is_not_written_over_an_unread_error(tmp_path):
    ndl.save({"x": ndl.ones(1)}, path := tmp_path / "weights")
    with pytest.raises(ndl.DeviceError, match="planted fault"):
        fail_in_the_driver()
        ndl.save({"x": ndl.zeros(1)}, path)
    assert ndl.load(path)["x"].item() == 1


def test_a_step_goes_on_replaying_after_an_error_in_one_replay():
    step, logits = ndl.capture(nn.SoftmaxLoss()), ndl.zeros(2, 3)
    with pytest.raises(IndexError, match="label 3 at position 1"):
        step(logits, ndl.asarray([0, 3])).item()
    assert step(logits, ndl.asarray([0, 2])).item() == pytest.approx(1.098612)
    assert step.recordings == 1


def test_an_error_that_is_still_queued_at_exit_does_not_abort():
    script = """
        import pyneedle as ndl
        ndl._core.testing.close_gate(ndl.device(), 0.2)
        ndl._core.testing.fail_later(ndl.device(), "planted fault")
        print("done")
    """
    assert output_of(script) == "done"


@pytest.mark.workstation
@pytest.mark.default_allocator
def test_an_error_that_the_wait_itself_throws_is_a_device_error(tmp_path):
    source, library = Path(__file__).with_name("faulting_waits.cpp"), tmp_path / "waits.so"
    subprocess.run([host_compiler(), "-shared", "-fPIC", source, "-o", library, "-ldl"], check=True)
    script = """
        import ctypes, json, types, pyneedle as ndl
        from pyneedle import _core
        waits_fail = ctypes.c_int.in_dll(ctypes.CDLL(None), "waits_fail")
        x, labels = ndl.ones(2, 3), ndl.zeros(2, dtype="int64")
        offer = types.SimpleNamespace(__sycl_usm_array_interface__=x.__sycl_usm_array_interface__)
        waits = {
            "synchronize": x.device.synchronize,
            "read": x.numpy,
            "upload": lambda: ndl.Tensor([1.0]),
            "empty_cache": lambda: (ndl.ones(2**24).shape, ndl.memory.empty_cache()),
            "running_ahead": lambda: [(x + 1).shape for _ in range(1100)],
            "checks": lambda: (ndl.nn.SoftmaxLoss()(x, labels), _core.await_checks(x.device)),
            "guards": lambda: _core.testing.read_bytes(x.device, x._array.buffer_address, 4),
            "export": x.__dlpack__,
            "import": lambda: ndl.asarray(offer),
            "exit": _core.drain_devices,
        }
        raised = dict.fromkeys(waits)
        for name, wait in waits.items():
            wait()
            waits_fail.value = 1
            try:
                x + 1
                wait()
            except Exception as error:
                raised[name] = type(error).__name__
            waits_fail.value = 0
        print(json.dumps(raised))
    """
    raised = json.loads(output_of(script, env={"LD_PRELOAD": library}))
    assert raised == dict.fromkeys(raised, "DeviceError")
