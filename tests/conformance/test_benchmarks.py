"""The benchmarks' two sides do the same work. Nothing here is timed."""

import pytest
from support import run_command

import pyneedle as ndl
from pyneedle._core import testing


@pytest.mark.parametrize(
    "cases", ["100x784x100 a|step mlp", pytest.param("", marks=pytest.mark.full, id="all")]
)
def test_the_sides_agree(cases):
    result = run_command("-m", "benchmarks", cases, "--rounds=0", timeout=1800)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "| matmul 100x784x100 a.T | agrees" in result.stdout
    for way in ("pyneedle eager", "pyneedle captured", "pyneedle static", "PyTorch eager"):
        assert f"\n| mlp | {way} | " in result.stdout  # only a way that agrees has a row


def test_the_sides_agree_in_bfloat16():
    cases = "100x784x100 b.T|step mlp"
    result = run_command("-m", "benchmarks", cases, "--precision=bfloat16", "--rounds=0")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "| matmul 100x784x100 b.T bfloat16 | agrees" in result.stdout
    for way in ("captured", "static", "captured in float32"):
        assert f"\n| mlp | pyneedle {way} | " in result.stdout


def test_the_kernel_that_finds_the_peak_does_all_its_rounds():
    values = ndl.zeros(3 * 192)
    testing.multiply_add(values._array, 2, 10)
    assert values.numpy().tolist() == [2**10 - 1] * 576
    with pytest.raises(ValueError, match="multiple of 192"):
        testing.multiply_add(ndl.zeros(100)._array, 2, 10)
