"""`pyneedle check` passes on both vendors' drivers, and fails on each planted fault."""

import json
import math
from types import SimpleNamespace

import numpy as np
import pytest
from support import run_command, run_script

import pyneedle as ndl
from pyneedle import _core
from pyneedle.check import FAMILIES, run_family
from pyneedle.check.probe import Probe, relative_error
from pyneedle.cli import main


def check(capsys, *families):
    options = [f"--family={family}" for family in families]
    status = main(["check", "--json", "--device", ndl.default_device().id, *options])
    *table, last = capsys.readouterr().out.splitlines()
    results = json.loads(last, parse_constant=pytest.fail)["results"]
    return status, "\n".join(table), {result["family"]: result for result in results}


def plant(monkeypatch, kernel, factor):
    """Scale the last element of the kernel's first result."""
    real = getattr(_core, kernel)

    def faulty(*arguments):
        result = real(*arguments)
        corner = result[0] if isinstance(result, tuple) else result
        for axis, length in enumerate(corner.shape):
            corner = corner.slice(axis, length - 1, 1, 1)
        _core.elementwise(_core.Opcode.multiply, [corner, factor], corner)
        return result

    monkeypatch.setattr(_core, kernel, faulty)


# PoCL takes minutes to compile every kernel, and CI runs the kernels' own tests on it.
@pytest.mark.parametrize("vendor", ["Intel", pytest.param("Portable", marks=pytest.mark.full)])
def test_every_family_passes_with_numpy_alone(with_pocl, vendor):
    script = f"""
        import sys
        sys.modules.update(dict.fromkeys(["torch", "pytest", "rich", "plotly", "safetensors"]))
        from pyneedle.cli import main
        from pyneedle import devices
        device = next(each for each in devices() if each.platform.startswith({vendor!r}))
        sys.exit(main(["check", "--json", "--device", device.id]))
    """
    result = run_script(script, env=with_pocl, timeout=900)
    assert result.returncode == 0, result.stdout + result.stderr
    report = json.loads(result.stdout.splitlines()[-1])
    assert len(report["results"]) == len(FAMILIES)
    for outcome in report["results"]:
        assert outcome["passed"] and outcome["checks"] > 0 and outcome["schedule"] == "cpu"
        if outcome["family"] not in ("memory", "random"):  # these have no reference values
            assert outcome["worst_errors"].keys() == {"float32", "float64", "bfloat16"}


@pytest.mark.gpu_schedule
def test_every_family_passes_on_its_gpu_schedule(capsys):
    status, table, results = check(capsys)
    assert status == 0, table
    assert {family: r["schedule"] for family, r in results.items()} == dict.fromkeys(
        FAMILIES, "gpu"
    )


def test_all_devices_are_checked_unless_one_is_named(with_pocl):
    result = run_command("-m", "pyneedle", "check", "--family=layer_norm", env=with_pocl)
    (row,) = (line.split() for line in result.stdout.splitlines() if line.startswith("layer_norm"))
    assert row.count("ok") >= 2


@pytest.mark.parametrize(
    ("kernel", "family", "complaint"),
    [
        ("matmul", "matmul", "the value"),
        ("conv_input_gradient", "conv", "the gradient of input 0"),
        ("conv_weight_gradient", "conv", "the gradient of input 1"),
        ("attention_backward", "attention", "the gradient of input 0"),
    ],
)
def test_one_wrong_element_fails_its_family(monkeypatch, capsys, kernel, family, complaint):
    plant(monkeypatch, kernel, 1.01)
    status, table, results = check(capsys, family, "layer_norm")
    assert status == 1 and not results[family]["passed"] and results["layer_norm"]["passed"]
    assert results[family]["worst_errors"]["float32"] > 2e-5
    assert f"{family:<15}FAIL" in table and f"{complaint} is off by" in table


def test_a_nan_fails_and_leaves_valid_json(monkeypatch, capsys):
    plant(monkeypatch, "softmax", math.nan)
    status, _, results = check(capsys, "softmax")
    assert status == 1 and results["softmax"]["worst_errors"]["float32"] is None


def test_an_exception_hides_no_other_family(monkeypatch, capsys):
    monkeypatch.setitem(FAMILIES, "conv", lambda probe: 1 / 0)
    status, table, results = check(capsys, "conv", "layer_norm")
    assert status == 1 and "ZeroDivisionError" in table and results["layer_norm"]["passed"]


def test_a_leak_fails_the_memory_promises(monkeypatch, capsys):
    real, leaked = _core.empty, []
    monkeypatch.setattr(_core, "empty", lambda *given: leaked.append(real(*given)) or leaked[-1])
    status, table, _ = check(capsys, "memory")
    assert status == 1 and "bytes are held after both are dropped" in table


def test_a_device_without_float64_is_not_asked_for_it(monkeypatch):
    asked = []
    monkeypatch.setitem(FAMILIES, "conv", lambda probe: asked.append(probe.dtype))
    run_family("conv", SimpleNamespace(id="gpu:0", has_float64=False, synchronize=lambda: None))
    assert asked == ["float32", "bfloat16"]


@pytest.mark.full  # test_without_float64.py runs every family where such a tensor is an error
@pytest.mark.parametrize("family", FAMILIES)
def test_the_float32_pass_makes_no_float64_tensor(monkeypatch, family):
    real, seen = ndl.runtime.arrays.from_numpy, set()

    def upload(*arguments, **options):
        array = real(*arguments, **options)
        seen.add(array.dtype.name)
        return array

    monkeypatch.setattr(ndl.runtime.arrays, "from_numpy", upload)
    probe = Probe(ndl.default_device(), "float32")
    FAMILIES[family](probe)
    assert not probe.failures and "float32" in seen and "float64" not in seen


def test_special_values_must_match_exactly():
    expected = np.array([np.inf, np.nan, 4.0])
    assert relative_error(np.array([np.inf, np.nan, 5.0]), expected) == 0.25
    for wrong in ([-np.inf, np.nan, 4.0], [np.inf, 0.0, 4.0], [np.inf, np.nan, np.nan]):
        assert relative_error(np.array(wrong), expected) == math.inf


def test_a_missing_device_is_an_error(capsys):
    assert main(["check", "--device", "gpu:9"]) == 1
    assert 'no device "gpu:9"' in capsys.readouterr().err
    result = run_command("-m", "pytest", "--device", "gpu:9", "--collect-only", __file__)
    assert result.returncode == pytest.ExitCode.USAGE_ERROR and "gpu:9" in result.stderr
