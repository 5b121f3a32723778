"""Running sums and counts."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING

from numpy.typing import DTypeLike

from pyneedle import _core
from pyneedle._core import Array
from pyneedle.autograd.node import Node
from pyneedle.autograd.op import Gradients, Op
from pyneedle.autograd.value import require_tensors
from pyneedle.ops.along_axis import UngatherAlong, with_an_axis
from pyneedle.ops.arguments import Ints, any_spelling, as_axis
from pyneedle.ops.casts import with_result_dtype
from pyneedle.ops.creation import full
from pyneedle.ops.reductions import amax, summation
from pyneedle.ops.selection import ne
from pyneedle.runtime.dtypes import DType, is_integer

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

__all__ = ["bincount", "count_nonzero", "cumsum"]


class CumSum(Op):
    def __init__(self, axis: int, from_end: bool = False, dtype: DType | None = None) -> None:
        self.axis, self.from_end, self.dtype = axis, from_end, dtype

    def compute(self, a: Array) -> Array:
        return _core.cumsum(a, self.axis, self.from_end, self.dtype)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (CumSum(self.axis, not self.from_end)(grad),)


@any_spelling
def cumsum(a: Tensor, axis: int, *, dtype: DTypeLike | None = None) -> Tensor:
    """The running sums along `axis`. Integers and bools give int64, unless `dtype` is given."""
    require_tensors("cumsum", a)
    terms, result = with_result_dtype("cumsum", with_an_axis(a), dtype)
    sums = CumSum(as_axis(axis, terms.ndim), dtype=result)(terms)
    sums = sums if dtype is None else sums.astype(dtype)
    return sums if a.ndim else sums.reshape(())


@any_spelling
def count_nonzero(a: Tensor, axes: Ints | None = None) -> Tensor:
    require_tensors("count_nonzero", a)
    return summation(a.detach() if a.dtype.kind == "b" else ne(a, 0), axes)


def bincount(a: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each of 0, 1, 2... occurs in `a`, or the sum of the `weights` of its places.

    It reads the largest value, to size the result. A captured step cannot, so there the result
    has `minlength` entries. A value outside the result raises IndexError at the next read.
    """
    require_tensors("bincount", a, *([] if weights is None else [weights]))
    if not is_integer(a.dtype):
        raise TypeError(f"bincount counts integers, not {a.dtype}")
    if a.ndim != 1 or (weights is not None and weights.shape != a.shape):
        shapes = a.shape if weights is None else f"{a.shape} and {weights.shape}"
        raise ValueError(f"bincount needs values, and as many weights, on one axis, not {shapes}")
    if (length := operator.index(minlength)) < 0:
        raise ValueError(f"minlength must not be negative, but is {minlength}")
    if a.size and not (length and _core.capture.is_recording()):
        length = max(length, amax(a.detach()).item() + 1)
    if weights is None:
        weights = full((), 1, device=a.device)
    elif weights.dtype != "float32":
        weights = weights.astype("float64")  # as in PyTorch
    return UngatherAlong(0, (length,))(weights, a.detach())
