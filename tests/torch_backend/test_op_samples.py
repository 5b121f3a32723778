"""PyTorch's own sample inputs, for every op that is lowered. `op_samples.py` runs them."""

import json
from pathlib import Path

import pytest
import torch
from support import run_command

from pyneedle.torch_backend import lowering

# They arise only where sizes are symbolic, as in the tests of changing sizes.
SIZES = ["sym_numel.default", "sym_size.int"]


def outcome(*arguments):
    result = run_command(Path(__file__).with_name("op_samples.py"), *arguments, timeout=3600)
    assert result.returncode == 0, result.stderr
    summary = json.loads(result.stdout.splitlines()[-1])
    assert not summary["failures"], "\n".join(summary["failures"])
    return summary


def test_every_row_names_an_op():
    for name in lowering.TABLE:
        packet, overload = name.split(".")
        assert overload in getattr(torch.ops.aten, packet).overloads()


def test_a_few_samples_of_each_op():
    assert outcome("--most", 3)["entries"] >= 300


@pytest.mark.full
def test_all_samples_pass_and_reach_every_row():
    summary = outcome()
    assert summary["entries"] >= 350 and summary["unreached"] == SIZES


@pytest.mark.full
def test_other_dtypes():
    assert (
        outcome("--most", 8, "--dtypes", "int64", "bool", "bfloat16", "float64")["entries"] >= 330
    )
