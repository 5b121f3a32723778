"""For tests/nvidia, which `make test-nvidia` runs with the mock libcuda.so.1 on its path."""

import ctypes
import json
import os
from pathlib import Path

# Scripts import this module too, and support.py would cost each of them PyTorch's import.
TESTS = Path(__file__).resolve().parent
MOCK_FOLDER = TESTS.parent / "build/Release/mock_cuda"
ADAPTER = "libur_adapter_cuda.so.0"

# CUDA's own codes.
INVALID_VALUE = 1
OUT_OF_MEMORY = 2
NOT_INITIALIZED = 3
INVALID_CONTEXT = 201
ILLEGAL_ADDRESS = 700

# fill(out, value, first, second) stores four words for each thread: `value`, the thread's number
# plus one after a trip through the first local array, and the offsets of the two local arrays.
FILL_PTX = b"""
.version 8.0
.target sm_80
.address_size 64
.extern .shared .align 4 .b8 local_memory[];
.visible .entry fill(.param .u64 out, .param .u32 value, .param .u32 first, .param .u32 second)
.maxntid 512, 1, 1
{
  .reg .b32 %r<10>;
  .reg .b64 %rd<7>;
  ld.param.u64 %rd1, [out];
  ld.param.u32 %r1, [value];
  ld.param.u32 %r2, [first];
  ld.param.u32 %r3, [second];
  mov.u32 %r4, %ctaid.x;
  mov.u32 %r5, %ntid.x;
  mov.u32 %r6, %tid.x;
  mad.lo.s32 %r7, %r4, %r5, %r6;
  add.s32 %r8, %r7, 1;
  mad.lo.s32 %r9, %r6, 4, %r2;
  cvt.u64.u32 %rd2, %r9;
  mov.u64 %rd3, local_memory;
  add.s64 %rd4, %rd3, %rd2;
  st.shared.u32 [%rd4], %r8;
  ld.shared.u32 %r9, [%rd4];
  mul.wide.u32 %rd5, %r7, 16;
  add.s64 %rd6, %rd1, %rd5;
  st.global.v4.u32 [%rd6], {%r1, %r9, %r2, %r3};
  ret;
}
"""


class Mock:
    """The mock driver of this process, and its controls."""

    def __init__(self):
        self.library = ctypes.CDLL("libcuda.so.1")
        self.library.mock_cuda_report.restype = ctypes.c_char_p
        self.library.mock_cuda_entries.restype = ctypes.c_char_p

    def report(self):
        return json.loads(self.library.mock_cuda_report())

    def calls(self, function):
        return self.report()["calls"].get(function, 0)

    def fail(self, function="", code=0):
        """It fails until the next call of this."""
        self.library.mock_cuda_fail(f"{function}:{code}".encode() if function else b"")

    def fault_in_next_kernel(self, code):
        self.library.mock_cuda_fault(code)

    def kernels_in(self, path):
        return set(json.loads(self.library.mock_cuda_entries(os.fsencode(path))))


def with_tests_on_path(**variables):
    """The environment of a script that uses this module."""
    return {"PYTHONPATH": f"{TESTS.parent}:{TESTS}", **variables}
