"""Traces and limits under interruptions, half-built objects and odd names."""

import contextlib
import typing

import numpy as np
import pytest
from memory_support import MIB, floats

import pyneedle as ndl
from pyneedle import nn
from pyneedle.autograd import scopes
from pyneedle.memory import tracer
from pyneedle.runtime import arrays


def test_limits_may_end_in_another_order_than_they_began():
    def limit():
        return ndl.memory.stats().limit_bytes

    default = limit()
    with contextlib.ExitStack() as one_thread, contextlib.ExitStack() as another:
        one_thread.enter_context(ndl.memory.limit(512 * MIB))
        another.enter_context(ndl.memory.limit(256 * MIB))
        one_thread.close()
        assert limit() == 256 * MIB
    assert limit() == default


@pytest.mark.parametrize(("owner", "name"), [(scopes, "observed"), (tracer, "Tally")])
def test_a_trace_that_is_interrupted_as_it_starts_leaves_no_observer(monkeypatch, owner, name):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(owner, name, interrupt)
        ndl.memory.trace(watch=True).__enter__()
    assert not scopes.active and not arrays.run_listeners


def test_a_constructors_error_passes_through_a_trace():
    with pytest.raises(TypeError), ndl.memory.trace() as tr:
        layer = nn.Linear(2, 3, bias=False)
        nn.Sequential(layer, 3)
    assert [(leak.module, leak.shape) for leak in tr.leaks()] == [("Linear", (2, 3))]


def test_an_optimisers_other_bases_see_it_defined():
    class Named:
        def __init_subclass__(cls, name):
            super().__init_subclass__()
            cls.name = name

    with ndl.memory.trace():

        class Mine(ndl.optim.Optimizer, Named, typing.Generic[typing.AnyStr], name="mine"):
            pass

    assert (Mine.name, typing.get_args(Mine[str])) == ("mine", (str,))


def test_max_events_may_be_a_numpy_integer():
    with ndl.memory.trace(max_events=np.int64(2)) as tr:
        for _ in range(4):
            floats(1)
    assert tr.dropped_events > 0


def test_names_cannot_steer_a_terminal():
    name, model = "a\x1b[2J\udcff", nn.Module()
    with pytest.raises(AssertionError) as leaked, ndl.memory.assert_no_leaks() as tr:
        setattr(model, name, nn.Linear(2048, 2048))
        tr.summary()  # names the modules that have not run
        with pytest.raises(ndl.OutOfMemoryError) as refused:
            ndl.empty(2**50)
    for text in (tr.summary(), str(leaked.value), str(refused.value)):
        assert "a\\x1b[2J\\udcff" in text and "\x1b" not in text
