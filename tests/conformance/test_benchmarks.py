"""The benchmarks' two sides do the same work. Nothing here is timed."""

import pytest
from support import run_command


@pytest.mark.parametrize(
    "cases", ["100x784x100 a|step mlp", pytest.param("", marks=pytest.mark.full, id="all")]
)
def test_the_sides_agree(cases):
    result = run_command("-m", "benchmarks", cases, "--rounds=0", timeout=1800)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "| matmul 100x784x100 a.T | agrees" in result.stdout
    assert "| step mlp | agrees" in result.stdout and "\n| mlp | " in result.stdout
