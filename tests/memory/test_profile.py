"""ndl.profile()."""

import itertools
import json

import pytest
from memory_support import floats

import pyneedle as ndl
from pyneedle import nn


def test_kernels_are_listed_with_calls_shapes_and_work(tmp_path):
    a, b, row = floats(30, 40), floats(40, 50), floats(40)
    with ndl.profile() as p:
        for _ in range(3):
            a @ b
        a + row
    a @ b
    product, addition = sorted(p.kernels(), key=lambda kernel: -kernel.calls)
    assert (product.name, product.calls, product.flops) == ("matmul", 3, 2 * 30 * 40 * 50)
    assert product.shapes == ((30, 50), (30, 40), (40, 50))
    assert (addition.calls, addition.flops, addition.bytes) == (1, None, 4 * (2 * 1200 + 40))
    assert 0 < 3 * product.best_seconds <= product.seconds
    assert p.kernels()[0].seconds >= p.kernels()[1].seconds
    assert all(part in p.summary() for part in ("4 launches", "GFLOP/s  30x50 30x40 40x50", "GB/s"))
    assert "(1 more" in p.summary(rows=1)

    p.save(tmp_path / "profile.json")
    events = json.loads((tmp_path / "profile.json").read_text())["traceEvents"]
    spans = [event for event in events if event["ph"] == "X"]
    assert [span["name"] for span in spans] == [*["matmul"] * 3, addition.name]
    assert all(x["ts"] + x["dur"] <= y["ts"] for x, y in itertools.pairwise(spans))
    assert sum(span["dur"] for span in spans[:3]) == pytest.approx(product.seconds * 1e6)


def test_a_convolution_and_its_gradients_do_equal_work():
    conv = nn.Conv2d(4, 6, 3, stride=2, groups=2, bias=False)
    with ndl.profile() as p:
        conv(floats(5, 4, 9, 9, requires_grad=True)).sum().backward()
    work = [kernel.flops for kernel in p.kernels() if kernel.name.startswith("conv")]
    assert work == [2 * (5 * 6 * 4 * 4) * (2 * 3 * 3)] * 3


def test_profiles_nest_and_may_be_empty():
    with ndl.profile() as outer:
        floats(3)
        with ndl.profile() as inner, pytest.raises(RuntimeError, match="running already"):
            inner.__enter__()
        floats(3)
    assert [kernel.calls for kernel in outer.kernels()] == [2]
    assert inner.summary().startswith("0 launches")
