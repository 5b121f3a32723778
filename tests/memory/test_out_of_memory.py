"""The out-of-memory error says who asked, who holds the memory, and only the advice that fits."""

import pickle

import pytest
from memory_support import MIB, floats, line_of

import pyneedle as ndl
from pyneedle import nn
from pyneedle._core import testing

ADVICE = {
    "block_limit": "Split the tensor",
    "memory_limit": "smaller batch",
    "fragmentation": "long-lived tensors first",
    "driver_refusal": "Other programs",
}


def room(n_bytes):
    return ndl.memory.limit(ndl.memory.stats().reserved_bytes + n_bytes)


@pytest.mark.parametrize("cause", ADVICE)
def test_each_cause_has_its_own_advice(cause):
    device = testing.FakeDevice(2**40)
    pool = device.make_pool(8 * MIB, 7 * MIB)
    testing.allocate(pool, 6 * MIB)
    blocks = [testing.allocate(pool, 2 * MIB) for _ in range(3)]
    del blocks[1]
    device.refusals = 10 * (cause == "driver_refusal")
    size = {"block_limit": 8 * MIB, "memory_limit": 5 * MIB, "fragmentation": 3 * MIB}
    with pytest.raises(ndl.OutOfMemoryError) as caught:
        testing.allocate(pool, size.get(cause, MIB), ndl._core.UsmKind.host)
    error = caught.value
    assert (error.cause, error.requested_bytes) == (cause, size.get(cause, MIB))
    assert (error.live_bytes, error.cached_bytes) == (4 * MIB, 2 * MIB)
    assert (error.limit_bytes, error.largest_free_block) == (8 * MIB, 2 * MIB)
    assert [name for name, advice in ADVICE.items() if advice in str(error)] == [cause]


@pytest.mark.default_allocator
def test_without_a_trace_it_has_the_asking_line_and_the_holders_sizes_and_ops(no_gc):
    square = floats(512, 512)
    kept = [square @ square for _ in range(8)] + [floats(n, MIB // 4) for n in range(2, 7)]
    with room(MIB), pytest.raises(ndl.OutOfMemoryError) as caught:
        floats(3, MIB)  # too much
    error = caught.value
    assert (error.file, error.line) == (__file__, line_of("too much"))
    assert (error.shape, error.dtype) == ((3, MIB), "float32")
    assert [holder.bytes // MIB for holder in error.holders] == [8, 6, 5, 4, 3]
    assert error.holders[0][:5] == (8 * MIB, 8, kept[0].shape, "float32", "matmul")
    assert "8 x float32 (512, 512) from matmul" in str(error)
    assert "floats(3, MIB)" in str(error)
    assert "pyneedle trace" in str(error)
    copy = pickle.loads(pickle.dumps(error))
    assert (str(copy), vars(copy)) == (str(error), vars(error))


@pytest.mark.default_allocator
def test_with_a_trace_it_has_their_lines_modules_and_roles(no_gc):
    model, outputs = nn.Sequential(nn.Linear(4, 1024)), []
    with ndl.memory.trace() as tr, room(8 * MIB), pytest.raises(ndl.OutOfMemoryError) as caught:
        while True:
            outputs.append(model(floats(256, 4)))  # piles up
    largest = caught.value.holders[0]
    assert (largest.module, largest.role, largest.line) == ("0", "activation", line_of("piles up"))
    assert largest.blocks == len(outputs)
    assert "pyneedle trace" not in str(caught.value)
    failure, growth = tr.findings()
    assert (failure.kind, failure.cause) == ("out_of_memory", "memory_limit")
    assert (growth.holder, growth.line) == ("outputs[*]", line_of("piles up"))


@pytest.mark.default_allocator
def test_neither_the_error_nor_the_trace_keeps_a_tensor_alive(no_gc):
    def step():
        x = floats(MIB)
        return x + x + x

    before = ndl.memory.stats().live_bytes
    with ndl.memory.trace() as tr, room(9 * MIB):
        try:
            step()
        except ndl.OutOfMemoryError as error:
            kept = error.with_traceback(None)
        assert ndl.memory.stats().live_bytes == before
    assert kept.live_bytes == before + 8 * MIB
    assert [finding.kind for finding in tr.findings()] == ["out_of_memory"]
