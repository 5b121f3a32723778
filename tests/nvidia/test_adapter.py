"""The adapter's entry points, called through the real loader."""

import ctypes
import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path

import numpy as np
import pytest
from nvidia_support import FILL_PTX, INVALID_VALUE, OUT_OF_MEMORY, with_tests_on_path
from support import ROOT, output_of
from unified_runtime import CONSTANTS, PARAMETERS, Cuda, Error

KINDS = ("Device", "Host", "Shared")


@pytest.fixture
def cuda(mock):
    """Once all its handles are released, the driver holds nothing more than before."""
    before = mock.report()["live"]
    cuda = Cuda()
    yield cuda
    mock.fail()
    cuda.close()
    assert mock.report()["live"] == before and mock.report()["reclaimed"] == 0


def fill_kernel(cuda, out, value=7, local_bytes=(2048, 64)):
    kernel = cuda.kernel(FILL_PTX, b"fill")
    cuda.call("urKernelSetArgPointer", kernel, 0, None, out)
    cuda.call("urKernelSetArgValue", kernel, 1, 4, None, np.array([value], "uint32"))
    for index, size in enumerate(local_bytes, 2):
        cuda.call("urKernelSetArgLocal", kernel, index, size, None)
    return kernel


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_usm_is_known_by_any_of_its_addresses(cuda, kind):
    base = cuda.allocate(kind, 1000, align=256)

    def ask(what, address=base + 999):
        return cuda.ask("urUSMGetMemAllocInfo", cuda.context, address, f"USM_ALLOC_INFO_{what}")

    assert ask("TYPE") == CONSTANTS[f"USM_TYPE_{kind.upper()}"]
    assert (ask("BASE_PTR"), ask("SIZE"), ask("DEVICE")) == (base, 1000, cuda.device)
    assert base % 256 == 0 and ask("TYPE", id(cuda)) == CONSTANTS["USM_TYPE_UNKNOWN"]


@pytest.mark.parametrize("kind", KINDS)
def test_an_allocation_that_cannot_be_made(cuda, mock, kind):
    with pytest.raises(Error, match="UNSUPPORTED_ALIGNMENT"):
        cuda.allocate(kind, 8, align=512)
    with pytest.raises(Error, match="INVALID_USM_SIZE"):
        cuda.allocate(kind, 0)
    function = {"Device": "cuMemAlloc", "Host": "cuMemHostAlloc", "Shared": "cuMemAllocManaged"}
    mock.fail(function[kind], OUT_OF_MEMORY)
    with pytest.raises(Error, match="OUT_OF_DEVICE_MEMORY"):
        cuda.allocate(kind, 8)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("start", [0, 1, 4])
@pytest.mark.parametrize("pattern", [b"a", b"zzzz", b"ab", b"abc", b"abcd", b"abcdefghijkl"])
def test_a_fill_repeats_its_pattern_and_touches_nothing_else(cuda, kind, start, pattern):
    queue, base = cuda.queue(), cuda.allocate(kind, 100)
    for at, text, times in ((0, b".", 100), (start, pattern, 5), (start, pattern, 0)):
        fill = base + at, len(text), text, len(text) * times
        cuda.call("urEnqueueUSMFill", queue, *fill, 0, None, None)
    expected = (b"." * start + pattern * 5).ljust(100, b".")
    assert cuda.read(queue, base, 100, "uint8").tobytes() == expected


@pytest.mark.parametrize(
    ("local_bytes", "second"), [((256, 64), 256), ((258, 24), 264), ((260, 4096), 384)]
)
def test_local_arguments_lie_apart_and_aligned(cuda, local_bytes, second):
    queue, out = cuda.queue(), cuda.allocate("Device", 128 * 16)
    cuda.launch(queue, fill_kernel(cuda, out, 7, local_bytes), [128], [64])
    words = cuda.read(queue, out, 128 * 4).reshape(128, 4)
    assert words.tolist() == [[7, thread + 1, 0, second] for thread in range(128)]


def test_local_memory_beyond_48_kb_is_asked_for(cuda):
    queue, out = cuda.queue(), cuda.allocate("Device", 16)
    cuda.launch(queue, fill_kernel(cuda, out, 7, (100 << 10, 4)), [1], [1])
    assert cuda.read(queue, out, 4).tolist() == [7, 1, 0, 100 << 10]
    with pytest.raises(Error, match="1048580 bytes of local memory are more than the card's"):
        cuda.launch(queue, fill_kernel(cuda, out, 7, (1 << 20, 4)), [1], [1])


def test_a_plain_range_gets_the_largest_block_that_divides_it(tmp_path):
    script = """
        from nvidia_support import FILL_PTX
        from unified_runtime import Cuda
        import pyneedle
        pyneedle.devices()
        cuda = Cuda()
        queue, kernel = cuda.queue(), cuda.kernel(FILL_PTX, b"fill")
        for index, size in enumerate((8, 4, 4, 4)):
            cuda.call("urKernelSetArgValue", kernel, index, size, None, bytes(8))
        for size in ([600], [257], [0], [8, 100], [1, 1, 1024]):
            cuda.launch(queue, kernel, size)
    """
    log = tmp_path / "log"
    output_of(script, env=with_tests_on_path(MOCK_CUDA_LOG=log, MOCK_CUDA_EXECUTE=0))
    launches = map(json.loads, log.read_text().splitlines())
    assert [(each["grid"], each["block"]) for each in launches] == [
        ([3, 1, 1], [200, 1, 1]),
        ([257, 1, 1], [1, 1, 1]),
        ([1, 4, 1], [8, 25, 1]),
        ([1, 1, 16], [1, 1, 64]),
    ]


@pytest.mark.parametrize(
    ("geometry", "error"),
    [
        (([100], [64]), "INVALID_WORK_GROUP_SIZE"),
        (([1024], [1024]), "INVALID_WORK_GROUP_SIZE"),  # the kernel's own limit is 512
        (([2**32 + 1], [1]), "4294967297 work-groups along one axis"),
        (([1, 70_000], [1, 1]), "70000 work-groups along one axis"),
        (([64], [64], [1]), "UNSUPPORTED_FEATURE"),
    ],
)
def test_a_launch_that_the_card_cannot_take(cuda, geometry, error):
    with pytest.raises(Error, match=error):
        cuda.launch(cuda.queue(), fill_kernel(cuda, 0), *geometry)


@pytest.mark.parametrize(
    ("sizes", "error"),
    [
        ((8, 4, 4, 4, 8), "arguments of (8, 4, 4, 4, 8) bytes, but the kernel takes (8, 4, 4, 4)"),
        ((8, 4, 4), "arguments of (8, 4, 4) bytes"),
        ((8, 8, 4, 4), "arguments of (8, 8, 4, 4) bytes"),
        ((8, 0, 4, 4), "argument 1 was never set"),
    ],
)
def test_arguments_that_are_not_the_kernels_never_reach_it(cuda, mock, sizes, error):
    kernel, launches = cuda.kernel(FILL_PTX, b"fill"), mock.calls("cuLaunchKernel")
    for index, size in enumerate(sizes):
        if size:
            cuda.call("urKernelSetArgValue", kernel, index, size, None, bytes(size))
    with pytest.raises(Error, match=re.escape(error)):
        cuda.launch(cuda.queue(), kernel, [1], [1])
    assert mock.calls("cuLaunchKernel") == launches


def test_an_event_orders_another_queue(cuda):
    def status():
        return cuda.ask("urEventGetInfo", event, "EVENT_INFO_COMMAND_EXECUTION_STATUS")

    first, second, out = cuda.queue(), cuda.queue(), cuda.allocate("Device", 16)
    event = cuda.launch(first, fill_kernel(cuda, out), [1], [1])
    assert cuda.read(second, out, 1)[0] != 7, "the mock runs a kernel only when it must"
    assert cuda.read(second, out, 1, after=[event])[0] == 7
    assert status() == CONSTANTS["EVENT_STATUS_COMPLETE"]


@pytest.mark.parametrize("wait", ["event", "queue", "barrier"])
def test_each_wait_finishes_the_work(cuda, wait):
    queue, out = cuda.queue(), cuda.allocate("Host", 16)
    word = ctypes.c_uint32.from_address(out)
    event = cuda.launch(queue, fill_kernel(cuda, out), [1], [1])
    assert word.value != 7
    if wait == "barrier":
        event = cuda.make("Event", "urEnqueueEventsWaitWithBarrier", cuda.queue(), 1, [event])
    if wait == "queue":
        cuda.call("urQueueFinish", queue)
    else:
        cuda.call("urEventWait", 1, [event])
    assert word.value == 7 and cuda.ask("urQueueGetInfo", queue, "QUEUE_INFO_EMPTY")


def test_an_object_keeps_what_it_needs_whatever_the_order_of_release(cuda, mock):
    before = mock.report()["live"]
    context, queue, event = c_size_t(), c_size_t(), c_size_t()
    cuda.call("urContextCreate", 1, [cuda.device], None, byref(context))
    assert mock.report()["live"] == before, "an unused context takes nothing on the card"
    cuda.call("urQueueCreate", context, cuda.device, None, byref(queue))
    cuda.call("urContextRelease", context)
    cuda.call("urEnqueueEventsWait", queue, 0, None, byref(event))
    cuda.call("urQueueRelease", queue)
    cuda.call("urEventWait", 1, byref(event))
    assert mock.report()["live"]["contexts"] == before["contexts"] + 1
    cuda.call("urEventRelease", event)
    assert mock.report()["live"] == before


@pytest.mark.parametrize(
    "function",
    [
        *("cuDevicePrimaryCtxRetain", "cuCtxPushCurrent", "cuStreamCreate", "cuMemAlloc"),
        *("cuModuleGetFunction", "cuFuncGetAttribute", "cuFuncSetAttribute", "cuLaunchKernel"),
        *("cuEventCreate", "cuEventRecord", "cuStreamWaitEvent", "cuMemcpyAsync"),
        "cuStreamSynchronize",
    ],
)
def test_a_failure_of_the_driver_has_cudas_name_and_leaks_nothing(cuda, mock, function):
    mock.fail(function, 999)
    with pytest.raises(Error, match=rf"^{function} failed with CUDA_ERROR_UNKNOWN: .+\[999\]"):
        queue, out = cuda.queue(), cuda.allocate("Device", 16)
        event = cuda.launch(queue, fill_kernel(cuda, out, 7, (64 << 10, 4)), [1], [1])
        cuda.read(queue, out, 1, after=[event])


def test_a_module_that_does_not_load_has_the_reason_in_its_log(cuda, mock):
    program, log = cuda.program(FILL_PTX), ctypes.create_string_buffer(4096)
    mock.fail("cuModuleLoadDataEx", 222)
    with pytest.raises(Error, match="PROGRAM_BUILD_FAILURE"):
        cuda.call("urProgramBuild", cuda.context, program, b"")
    query = program, cuda.device, "PROGRAM_BUILD_INFO_LOG"
    cuda.call("urProgramGetBuildInfo", *query, len(log), log, None)
    assert b"CUDA_ERROR_UNSUPPORTED_PTX_VERSION" in log.value
    with pytest.raises(Error, match="INVALID_PROGRAM_EXECUTABLE"):
        cuda.make("Kernel", "urKernelCreate", program, b"fill")


def test_the_threads_current_context_is_left_as_it_was(cuda, mock):
    def current_after_work(fails):
        mock.fail(*(("cuStreamSynchronize", INVALID_VALUE) if fails else ()))
        try:
            cuda.call("urQueueFinish", queue)
        except Error:
            assert fails
        current = c_void_p(1)
        assert mock.library.cuCtxGetCurrent(byref(current)) == 0
        return current.value

    queue = cuda.queue()
    with ThreadPoolExecutor(1) as thread:
        assert list(thread.map(current_after_work, [False, True])) == [None, None]


def test_threads_share_a_context_and_a_queue(cuda, mock):
    def work(value):
        out = cuda.allocate("Device", 16)  # the first use of the context, on all threads at once
        kernel = fill_kernel(cuda, out, value)
        queues.append(cuda.queue())
        for _ in range(50):
            event = cuda.launch(queues[0], kernel, [1], [1])
            assert cuda.read(queues[-1], out, 1, after=[event])[0] == value

    queues, retains = [], mock.calls("cuDevicePrimaryCtxRetain")
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(8)))
    assert mock.calls("cuDevicePrimaryCtxRetain") == retains + 1


def test_every_other_function_answers_unsupported(cuda):
    sources = "".join(path.read_text() for path in ROOT.glob("sycl_src/cuda_adapter/*.cpp"))
    implemented = set(re.findall(r"(?:IMPLEMENT\(table, |set<decltype\()(ur\w+)", sources))
    listed = re.findall(
        r"_UR_API\((ur\w+)\)", Path(sys.prefix, "include/ur_api_funcs.def").read_text()
    )
    others = [name for name in listed if name not in implemented and "Loader" not in name]
    assert 40 < len(implemented) < 70 and len(others) > 100
    for name in others:
        # The loader reads only a handle's first word, so any of ours finds the adapter.
        arguments = [
            cuda.device if "_handle_t " in each and "*" not in each else 0
            for each in PARAMETERS[name]
        ]
        with pytest.raises(Error, match="UNSUPPORTED_FEATURE"):
            cuda.call(name, *arguments)


def test_what_is_not_offered_is_refused(cuda):
    with pytest.raises(Error, match="UNSUPPORTED_FEATURE"):
        cuda.queue("QUEUE_FLAG_PROFILING_ENABLE")
    with pytest.raises(Error, match="UNSUPPORTED_ENUMERATION"):
        cuda.ask("urDeviceGetInfo", cuda.device, "DEVICE_INFO_FAN_SPEED")
    with pytest.raises(Error, match="INVALID_SIZE"):
        cuda.call("urDeviceGetInfo", cuda.device, "DEVICE_INFO_NAME", 2, bytes(2), None)


def test_each_answer_about_the_device_has_the_size_of_its_type(cuda):
    header = Path(sys.prefix, "include/ur_api.h").read_text()
    queries = re.findall(r"/// \[([\w:]+)\] .*\n(?: *///.*\n)* *UR_(DEVICE_INFO_\w+) =", header)
    required = [each for each in queries if not each[1].endswith(("_EXP", "REFERENCE_COUNT"))]
    assert len(required) > 80
    for kind, query in required:
        size = c_size_t()
        cuda.call("urDeviceGetInfo", cuda.device, query, 0, None, byref(size))
        is_wide = kind in ("size_t", "uint64_t") or kind.endswith("handle_t")
        assert size.value == (1 if kind == "::ur_bool_t" else 8 if is_wide else 4), query
