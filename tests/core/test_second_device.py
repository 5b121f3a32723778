"""Another vendor's driver, PoCL, beside Intel's in one process."""

import pytest
from support import output_of, run_command, run_script


def test_tensors_move_between_devices_and_do_not_mix(with_pocl):
    script = """
        import pyneedle as ndl
        print([device.platform for device in ndl.devices() if device.kind == "cpu"])
        a = ndl.Tensor([1.0, 2.0], device="cpu:0")
        b = a.to("cpu:1")
        try:
            a + b
        except ValueError as error:
            print(error)
        (b * b).sum().backward()
        print(a.grad.device.id, a.grad.numpy())
    """
    platforms, error, gradient = output_of(script, env=with_pocl).splitlines()
    assert platforms.startswith("['Portable Computing Language'") and "Intel" in platforms
    assert "cpu:0 and cpu:1" in error
    assert gradient == "cpu:0 [2. 4.]"


def test_a_driver_that_skips_kernels_in_silence_is_refused(with_pocl, tmp_path):
    """PoCL does so when it cannot link them."""
    script = "import pyneedle as ndl; print((ndl.Tensor([1.0, 2.0]) * 3).numpy())"
    no_linker = {"POCL_PATH_CLANG": tmp_path / "gone/clang", "POCL_CACHE_DIR": tmp_path, "PATH": ""}
    result = run_script(script, env=with_pocl | no_linker)
    assert result.stdout == "" and "small known product" in result.stderr


def test_training_across_devices(with_pocl):
    result = run_command(
        *("-m", "pytest", "-p", "no:cacheprovider", "tests/conformance/two_devices.py"),
        *("--device", "cpu:1"),
        env=with_pocl,
    )
    assert result.returncode == 0 and "device: cpu:1" in result.stdout, result.stdout


@pytest.mark.full  # `make test-pocl` runs the same test
def test_training_matches_pytorch_on_pocl(with_pocl):
    test = "tests/core/test_training.py::test_ten_steps_match_pytorch"
    result = run_command("-m", "pytest", "-q", "-p", "no:cacheprovider", test, env=with_pocl)
    assert result.returncode == 0 and "4 passed" in result.stdout, result.stdout
