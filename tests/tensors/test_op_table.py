"""Each row of the benchmark's op table, in value and gradient, against PyTorch in float64."""

from dataclasses import replace

import pytest
import torch
from support import assert_close

from benchmarks.op_cases import require_same_distribution
from benchmarks.op_table import OPS
from benchmarks.ops import FURTHER_ROUNDS, timed_rounds
from benchmarks.ops_pyneedle import Pyneedle
from benchmarks.ops_torch import Torch

each_row = pytest.mark.parametrize("case", OPS, ids=lambda case: f"{case.kind}: {case.name}")


def check(case):
    case = replace(case, backward=case.has_gradient)
    results = Pyneedle().prepare(case)()
    references = Torch(torch.device("cpu"), torch.float64).prepare(case)()
    for result, reference in zip(results, references, strict=True):
        expected = reference.numpy(force=True)
        assert result.dtype == ("float32" if expected.dtype.kind == "f" else expected.dtype)
        if case.is_random:
            require_same_distribution(result.numpy(), expected)
        else:
            assert_close(result, expected)


@each_row
def test_with_short_axes(case):
    check(case.small())


@pytest.mark.full
@each_row
def test_at_the_size_that_is_timed(case):
    check(case)


def test_a_row_that_falls_short_gets_more_rounds_and_keeps_its_first():
    slow, fast = [2.0, 1.0], [1.0, 1.0]

    def rounds(case, first):
        return timed_rounds(case, iter([first] * 3 + [fast] * 99).__next__, 3)

    assert rounds(OPS[0], fast) == [fast] * 3
    assert rounds(OPS[0], slow) == [slow] * 3 + [fast] * FURTHER_ROUNDS
    assert rounds(replace(OPS[0], launch_bound=(True, True)), slow) == [slow] * 3


def test_no_two_rows_have_one_name():
    assert len({case.name for case in OPS}) == len(OPS) >= 150
