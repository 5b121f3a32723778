"""An error of queued work is raised once, whatever comes between it and the next read."""

import pytest
from support import output_of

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
