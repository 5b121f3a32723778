"""No call crashes the process or writes outside a buffer, however wrong its arguments."""

from pathlib import Path

import pytest
from support import ROOT, run_command


@pytest.mark.parametrize("calls", [10_000, pytest.param(300_000, marks=pytest.mark.full)])
def test_wrong_arguments_give_exceptions(calls):
    script = Path(__file__).with_name("wrong_calls.py")
    variables = {"PYNEEDLE_DEBUG": "1", "PYTHONPATH": f"{ROOT}:{ROOT / 'tests'}"}
    result = run_command(script, 0, calls, env=variables, timeout=3000)
    assert result.returncode == 0, result.stderr[-3000:]
    ran = set(result.stdout.split())
    assert ran >= {"as_strided", "conv_input_gradient", "attention_backward", "lstm", "adam_step"}
