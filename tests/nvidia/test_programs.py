"""pyneedle, dpctl and the C++ example on the mock's cards."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from nvidia_support import ILLEGAL_ADDRESS, MOCK_FOLDER, OUT_OF_MEMORY, with_tests_on_path
from support import (
    BUILD,
    ROOT,
    assert_close,
    cmake,
    output_of,
    randn,
    run_command,
    run_script,
    sycl_compiler,
)

import pyneedle as ndl
from pyneedle import nn

TWO_CARDS = with_tests_on_path(MOCK_CUDA_DEVICES="9.0,8.6")


def losses_on(device, wrap):
    """A hundred parameters, which is more than one of the optimiser's kernels takes."""
    ndl.manual_seed(0)
    layers = [nn.Linear(4, 4, device="cpu") for _ in range(50)]
    for layer in layers:
        layer.weight.data = layer.weight.data / 50
        layer.bias.data = layer.bias.data / 50
    model = nn.Sequential(*(nn.Residual(layer) for layer in layers)).to(device)
    optimizer = ndl.optim.Adam(model.parameters(), lr=0.001)
    x, labels = ndl.Tensor(randn(6, 4), device), ndl.Tensor(np.arange(6) % 4, device)

    def step(x, labels):
        optimizer.reset_grad()
        loss = nn.SoftmaxLoss()(ndl.checkpoint(model, x), labels)
        loss.backward()
        optimizer.step()
        return loss

    step = wrap(step)
    return np.array([step(x, labels).item() for _ in range(3)])


@pytest.mark.parametrize("static", [False, True])
def test_captured_training_follows_the_cpu(static):
    on_card = losses_on("gpu", lambda step: ndl.capture(step, static=static))
    assert_close(on_card, losses_on("cpu", lambda step: step), 1e-4)
    assert on_card[2] < on_card[0] - 0.01


def test_a_steady_launch_costs_three_calls_of_the_driver(mock):
    x = ndl.ones(8)
    (x + x).numpy()
    before = mock.report()["calls"]
    for _ in range(100):
        x + x
    made = {name: count - before.get(name, 0) for name, count in mock.report()["calls"].items()}
    often = {name for name, count in made.items() if count > 5}
    assert often == {"cuCtxPushCurrent", "cuLaunchKernel", "cuCtxPopCurrent"}
    assert made["cuLaunchKernel"] == 100


def test_threads_share_the_card():
    def work(value):
        x = ndl.ones(5) * value
        return [(x + step).sum().item() for step in range(20)]

    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(work, range(8)))
    assert results == [[5.0 * (value + step) for step in range(20)] for value in range(8)]


def test_a_full_card_is_out_of_memory_and_recovers(mock):
    ndl.memory.empty_cache()
    mock.fail("cuMemAlloc", OUT_OF_MEMORY)
    with pytest.raises(ndl.OutOfMemoryError) as raised:
        ndl.empty(1 << 24)
    mock.fail()
    assert raised.value.cause == "driver_refusal" and ndl.ones(3).sum().item() == 3


@pytest.mark.parametrize("function", ["cuModuleLoadDataEx", "cuModuleGetFunction"])
def test_a_kernel_that_did_not_fit_the_card_loads_later(function):
    script = f"""
        import pyneedle as ndl
        from nvidia_support import Mock
        x = ndl.ones(4)
        Mock().fail({function!r}, {OUT_OF_MEMORY})
        try:
            x.sum()
        except ndl.DeviceError as error:
            print("OUT_OF_" in str(error))
        Mock().fail()
        print((x + x).sum().item(), Mock().report()["violations"])
    """
    assert output_of(script, env=with_tests_on_path()) == "True\n8.0 []"


@pytest.mark.parametrize(
    "next_call",
    [
        "x.numpy()",
        "x.device.synchronize()",
        "ndl.ones(1 << 26) if attempt else x.numpy()",
        "[x + 1 for _ in range(2000)]",
    ],
)
def test_a_kernels_fault_is_raised_by_cudas_name_and_the_cpu_lives_on(next_call):
    script = f"""
        import pyneedle as ndl
        from nvidia_support import Mock
        x = ndl.ones(3)
        Mock().fault_in_next_kernel({ILLEGAL_ADDRESS})
        for attempt in range(2):
            try:
                {next_call}
            except ndl.DeviceError as error:
                print("CUDA_ERROR_ILLEGAL_ADDRESS" in str(error))
        del x
        print(ndl.ones(3, device="cpu").sum().item())
    """
    result = run_script(script, env=with_tests_on_path())
    assert (result.stdout, result.returncode) == ("True\nTrue\n3.0\n", 0), result.stderr


def test_only_the_cards_in_use_get_a_context():
    script = """
        import pyneedle as ndl
        from nvidia_support import Mock
        contexts = lambda: Mock().report()["live"]["contexts"]
        ndl.ones(3, device="cpu").sum().item()
        print(contexts())
        second = ndl.ones(3, device="gpu:1") * 2
        print(contexts(), second.device.name[-5:])
        print((second.to("gpu:0") + 1).sum().item(), contexts(), Mock().report()["violations"])
    """
    assert output_of(script, env=TWO_CARDS).splitlines() == ["0", "1 sm_86", "9.0 2 []"]


@pytest.mark.parametrize(
    "variables",
    [
        {"ONEAPI_DEVICE_SELECTOR": "cuda:1"},  # the loader then calls its only adapter directly
        {"CUDA_VISIBLE_DEVICES": 1},
        {"PYNEEDLE_DEVICE": "cuda:gpu:1"},
        {"PMI_SIZE": 2, "MPI_LOCALRANKID": 1},
    ],
)
def test_the_ways_to_choose_a_card(variables):
    script = "import pyneedle as ndl; x = ndl.ones(3); print(x.sum().item(), x.device.name[-5:])"
    assert output_of(script, env={**TWO_CARDS, **variables}) == "3.0 sm_86"


def test_a_forked_child_is_refused_and_the_parent_goes_on():
    script = """
        import os, pyneedle as ndl
        x = ndl.ones(3)
        if os.fork() == 0:
            try:
                x.numpy()
            except ndl.DeviceError:
                raise SystemExit(7)
        print(os.waitstatus_to_exitcode(os.wait()[1]), x.sum().item())
    """
    assert output_of(script) == "7 3.0"


@pytest.mark.parametrize("card", ["gpu:0", "gpu:1"])
def test_dpctl_shares_each_kind_of_memory_both_ways(card):
    script = f"""
        import numpy as np, pyneedle as ndl, dpctl.tensor as dpt
        from nvidia_support import Mock
        device = ndl.device({card!r})
        ours = ndl.ones(4, device=device)
        theirs = dpt.from_dlpack(ours)
        ours *= 2
        device.synchronize()
        print(dpt.asnumpy(theirs).sum(), theirs.sycl_device == device.sycl_device)
        for kind in ("device", "shared", "host"):
            theirs = dpt.empty(4, dtype="f4", usm_type=kind, sycl_queue=device.sycl_queue)
            theirs.usm_data.copy_from_host(np.arange(4, dtype="f4").view("u1"))
            ours = ndl.from_dlpack(theirs)
            ours += 1
            device.synchronize()
            print(dpt.asnumpy(theirs).sum(), ours.device is device)
        print(Mock().report()["violations"])
    """
    expected = ["8.0 True", *["10.0 True"] * 3, "[]"]
    assert output_of(script, env=TWO_CARDS).splitlines() == expected


def test_dpctl_can_read_every_property_of_the_card():
    script = """
        import pyneedle as ndl
        card = ndl.device("gpu").sycl_device
        values = {name: getattr(card, name) for name in dir(card)}
        print(values["filter_string"], values["has_aspect_fp64"], values["sub_group_sizes"])
    """
    assert output_of(script) == "cuda:gpu:0 True [32]"


def test_the_dpnp_example_runs_beside_a_card():
    result = run_command(ROOT / "examples/share_with_dpnp.py")
    assert result.returncode == 0 and float(result.stdout.split()[-1]) < 1e-3, result.stderr


def test_the_cpu_keeps_its_kernel_cache_beside_a_card(tmp_path):
    script = """
        import pyneedle as ndl
        print([(ndl.ones(2, device=name) * 3).sum().item() for name in ("cpu", "gpu")])
    """
    unset = dict.fromkeys(("SYCL_CACHE_PERSISTENT", "SYCL_CACHE_DIR"))
    variables = {**unset, "PYNEEDLE_CACHE_DIR": tmp_path, "SYCL_CACHE_TRACE": 1}
    cold, warm = (run_script(script, env=variables) for _ in range(2))
    assert "[6.0, 6.0]" in cold.stdout and "[6.0, 6.0]" in warm.stdout
    assert "has been cached" in cold.stderr and "has been cached" not in warm.stderr


def test_the_cpp_example_and_its_own_kernel_train_on_the_card(tmp_path):
    prefix, build = tmp_path / "prefix", tmp_path / "build"
    options = f"-DCMAKE_CXX_COMPILER={sycl_compiler()}", f"-DCMAKE_PREFIX_PATH={prefix}"
    for arguments in (
        ("--install", BUILD, "--component", "cpp", "--prefix", prefix),
        (
            "-S",
            ROOT / "examples/cpp",
            "-B",
            build,
            "-GNinja",
            "-DCMAKE_BUILD_TYPE=Release",
            *options,
        ),
        ("--build", build),
    ):
        result = cmake(*arguments)
        assert result.returncode == 0, result.stdout + result.stderr
    folders = f"{prefix / 'lib'}:{Path(sys.prefix, 'lib')}:{MOCK_FOLDER}"
    environment = {**os.environ, "LD_LIBRARY_PATH": folders}
    text = subprocess.check_output([build / "spirals", "gpu"], env=environment, text=True)
    assert int(re.search(r"(\d+) of 600 points", text)[1]) > 590
    assert text.endswith("New and still live: 0 B in 0 blocks\n")
