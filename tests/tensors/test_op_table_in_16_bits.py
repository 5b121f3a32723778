"""Each row of the op table in bfloat16 and float16, in value and gradient, beside PyTorch's."""

from dataclasses import replace

import pytest
import torch
from precision_support import as_float64, assert_as_accurate, each_narrow, name_of, representable

import pyneedle as ndl
from benchmarks.op_cases import require_same_distribution
from benchmarks.op_table import OPS
from benchmarks.ops_pyneedle import Pyneedle
from benchmarks.ops_torch import Torch

WITH_FLOATS = [
    case for case in OPS if any(each.values not in ("ids", "mask") for each in case.operands)
]


class NarrowPyneedle(Pyneedle):
    def __init__(self, dtype):
        self.narrow = dtype

    def tensor(self, values, layout, requires_grad):
        tensor = super().tensor(values, layout, False)
        dtype = self.narrow if tensor.is_floating_point() else None
        return ndl.Tensor(tensor, dtype=dtype, requires_grad=requires_grad)


class RoundedTorch(Torch):
    """Computes in `dtype`, on values that were rounded to `narrow`."""

    def __init__(self, dtype, narrow):
        super().__init__(torch.device("cpu"), getattr(torch, dtype))
        self.narrow = narrow

    def tensor(self, values, layout, requires_grad):
        rounded = representable(values, self.narrow) if values.dtype.kind == "f" else values
        return super().tensor(rounded, layout, requires_grad)


@each_narrow
@pytest.mark.parametrize("case", WITH_FLOATS, ids=lambda case: f"{case.kind}: {case.name}")
@pytest.mark.slow_on_gpu_schedule
def test_with_short_axes(case, dtype):
    # Rounding makes ties, and PyTorch's topk gives their gradient to any of them.
    case = replace(case.small(), backward=case.has_gradient and "topk" not in case.code)
    sides = NarrowPyneedle(dtype), RoundedTorch(dtype, dtype), RoundedTorch("float64", dtype)
    for ours, theirs, exact in zip(*(side.prepare(case)() for side in sides), strict=True):
        assert name_of(ours) == name_of(theirs)
        if case.is_random:
            require_same_distribution(as_float64(ours), as_float64(exact))
        elif ours.is_floating_point():
            assert_as_accurate(ours, theirs, exact, dtype)
        else:
            assert ours.tolist() == exact.tolist()
