"""The mock refuses what NVIDIA's driver refuses, so that passing on it means something."""

import signal

import pytest
from nvidia_support import (
    FILL_PTX,
    ILLEGAL_ADDRESS,
    INVALID_CONTEXT,
    INVALID_VALUE,
    NOT_INITIALIZED,
)
from support import run_script

# Each step is an expression, and the script prints its code. The last step is the one under test.
PRELUDE = f"""
from ctypes import *
cu = CDLL("libcuda.so.1")
context, module, function, memory = c_void_p(), c_void_p(), c_void_p(), c_size_t()
PTX = {FILL_PTX!r}

def launch(block=1, shared=4096, argument_bytes=20, offset=0):
    arguments = create_string_buffer((memory.value + offset).to_bytes(8, "little"), 32)
    size = c_size_t(argument_bytes)
    extra = (c_void_p * 5)(1, addressof(arguments), 2, addressof(size), 0)
    return cu.cuLaunchKernel(function, 1, 1, 1, block, 1, 1, shared, None, None, extra)
"""
SET_UP = [
    "cu.cuInit(0)",
    "cu.cuDevicePrimaryCtxRetain(byref(context), 0)",
    "cu.cuCtxSetCurrent(context)",
    "cu.cuMemAlloc_v2(byref(memory), c_size_t(32))",
    "cu.cuModuleLoadDataEx(byref(module), PTX, 0, None, None)",
    "cu.cuModuleGetFunction(byref(function), module, b'fill')",
]
WAIT = "cu.cuCtxSynchronize()"

WARP_PTX = b"""
.version 8.0
.target sm_80
.address_size 64
.extern .shared .align 16 .b8 local_memory[];
.visible .entry fill(.param .u64 out, .param .u32 value, .param .u32 first, .param .u32 second)
{
  .reg .b32 %r1;
  .reg .b64 %rd1;
  ld.param.u64 %rd1, [out];
  INSTRUCTIONS
  st.global.u32 [%rd1], %r1;
  ret;
}
"""


def run(*steps):
    return run_script(PRELUDE + "".join(f"print({step}, flush=True)\n" for step in steps))


@pytest.mark.parametrize(
    ("steps", "code"),
    [
        ([*SET_UP, "launch(block=2)", WAIT], 0),
        ([SET_UP[1]], NOT_INITIALIZED),
        ([*SET_UP[:2], SET_UP[3]], INVALID_CONTEXT),
        ([*SET_UP, "cu.cuCtxSetCurrent(None)", "launch()"], INVALID_CONTEXT),
        ([*SET_UP, "launch(block=513)"], INVALID_VALUE),
        ([*SET_UP, "launch(shared=(48 << 10) + 1)"], INVALID_VALUE),
        ([*SET_UP, "launch(argument_bytes=28)"], INVALID_VALUE),
        ([*SET_UP, "cu.cuMemFree_v2(c_size_t(memory.value + 8))"], INVALID_VALUE),
        ([*SET_UP, "cu.cuMemFreeHost(memory)"], INVALID_VALUE),
        ([*SET_UP, "cu.cuMemsetD8Async(memory, 0, c_size_t(33), None)"], INVALID_VALUE),
        ([*SET_UP, "launch(block=3)", WAIT], ILLEGAL_ADDRESS),
        ([*SET_UP, "launch(block=2, shared=4)", WAIT], ILLEGAL_ADDRESS),
        ([*SET_UP, "launch(offset=4)", WAIT], 716),
        ([*SET_UP[:4], SET_UP[4].replace("PTX", "PTX.replace(b'sm_80', b'sm_100')")], 209),
    ],
)
def test_a_rule(steps, code):
    *earlier, last = map(int, run(*steps).stdout.split())
    assert (earlier, last) == ([0] * (len(steps) - 1), code)


def test_a_fault_is_sticky():
    codes = run(*SET_UP, "launch(block=3)", WAIT, WAIT, SET_UP[3]).stdout.split()
    assert codes[-3:] == [str(ILLEGAL_ADDRESS)] * 3


def test_the_host_cannot_read_device_memory():
    assert run(*SET_UP, "c_int.from_address(memory.value).value").returncode == -signal.SIGSEGV


def word_stored_by(instructions, block=32):
    """What a kernel of these instructions leaves in %r1, or its error. Memory starts as sevens."""
    kernel = WARP_PTX.replace(b"INSTRUCTIONS", instructions.encode())
    steps = [
        *SET_UP[:4],
        SET_UP[4].replace("PTX", repr(kernel)),
        SET_UP[5],
        "cu.cuMemsetD8Async(memory, 7, c_size_t(32), None)",
        f"launch(block={block}) or {WAIT}",
        "cu.cuMemcpyAsync(byref(word := c_uint()), memory, c_size_t(4), None)",
        f"{WAIT} or word.value",
    ]
    result = run(*steps)
    return result.stderr or int(result.stdout.split()[-1])


COPY = "cp.async.cg.shared.global [local_memory], [%rd1], 16, {};"
COMMIT, READ = "cp.async.commit_group;", "ld.shared.u32 %r1, [local_memory];"


@pytest.mark.parametrize(
    ("instructions", "word"),
    [
        (f"{COPY.format(16)} {COMMIT} cp.async.wait_group 0; {READ}", 0x07070707),
        (f"{COPY.format(0)} {COMMIT} cp.async.wait_group 0; {READ}", 0),
        (f"{COPY.format(16)} {COMMIT} cp.async.wait_group 1; {READ}", 0xFFFFFFFF),
        (f"{COPY.format(16)} cp.async.wait_group 0; {READ}", 0xFFFFFFFF),
        ("cvt.rn.bf16x2.f32 %r1, 0f3F808000, 0fBF818000;", 0x3F80BF82),  # ties to even
        ("cvt.rn.f16x2.f32 %r1, 0f477FF000, 0f33C00000;", 0x7C000002),  # overflow, a subnormal
        ("cvt.rna.tf32.f32 %r1, 0f3F801000;", 0x3F802000),  # a tie away from zero
    ],
)
def test_an_instruction_for_tensor_cores(instructions, word):
    assert word_stored_by(instructions) == word


def test_an_instruction_of_a_whole_warp_needs_every_lane():
    load = "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r1}, [local_memory];"
    assert "only part of a warp" in word_stored_by(load, block=31)


def test_lanes_that_have_diverged_wait_for_each_other():
    instructions = """
        .reg .pred %p;
        setp.eq.u32 %p, %laneid, 0;
        @%p bra late;
        together: shfl.sync.bfly.b32 %r1, 5, 1, 31, -1;
        bra end;
        late: bra together;
        end:
    """
    assert word_stored_by(instructions) == 5


def test_an_unknown_instruction_is_never_skipped():
    changed = SET_UP[4].replace("PTX", "PTX.replace(b'mul.wide', b'mull.wide')")
    result = run(*SET_UP[:4], changed, SET_UP[5], f"launch() or {WAIT}")
    assert result.stdout.split()[-1] != "0" and "mull" in result.stderr
