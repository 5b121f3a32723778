"""Memory runs out at each allocation of a training step in turn."""

import itertools

import numpy as np
import pytest
from capture_support import MODELS, Trainer, batch, mlp

import pyneedle as ndl
from pyneedle._core import testing

WAYS = {"eager": None, "recording": {}, "replay": {}, "budget": {"memory_budget": "1MB"}}
WAYS["static"] = {"static": True}


def learnt(trainer):
    """Not running statistics: an eager forward pass has moved those before a later fault."""
    parts = [*trainer.model.parameters(), *trainer.optimizer.state_dict().values()]
    return [part.numpy() for part in parts if isinstance(part, ndl.Tensor)]


def runs_out(step, arguments, granted):
    testing.refuse_allocations_after(granted)
    try:
        step(*arguments)
    except ndl.OutOfMemoryError:
        return True
    finally:
        testing.refuse_allocations_after(-1)
    return False


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", ["mlp", *MODELS])
def test_a_failed_step_changes_no_parameter_leaks_nothing_and_the_next_works(
    name, way, no_gc, record_property, monkeypatch
):
    monkeypatch.setattr("gc.collect", lambda *_: 0)  # so that only reference counts free memory
    make_model, make_batch = MODELS.get(name, (mlp, batch))
    trainer, arguments = Trainer(WAYS[way], make_model), make_batch(0)

    def settle():
        trainer.optimizer.reset_grad()
        if way in ("recording", "budget"):
            trainer.step.reset()
        return ndl.memory.stats().live_bytes

    trainer.step(*arguments)
    for granted in itertools.count():
        live, before = settle(), learnt(trainer)
        if not runs_out(trainer.step, arguments, granted):
            break
        np.testing.assert_equal(learnt(trainer), before)
        assert settle() == live
        assert np.isfinite(trainer.step(*arguments).item())
    assert granted > (20 if way == "eager" else 0)
    assert not any(map(np.array_equal, learnt(trainer)[-1:], before[-1:]))
    record_property("faults", granted)
