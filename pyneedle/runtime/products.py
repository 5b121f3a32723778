"""The matrix product of two device arrays of any dtypes."""

from __future__ import annotations

from pyneedle import _core
from pyneedle._core import Array, Opcode, Reduction
from pyneedle.runtime import indexing
from pyneedle.runtime.dtypes import is_integer

_MOST_TERMS = 1 << 22


def matmul(a: Array, b: Array) -> Array:
    """Integers are multiplied as integers, since a float would lose their last digits."""
    fit = min(a.ndim, b.ndim) >= 2 and a.shape[-1] == b.shape[-2]
    if not (fit and is_integer(a.dtype) and is_integer(b.dtype)):
        return _core.matmul(a, b)

    def partial(start: int, stop: int) -> Array:
        left = indexing.view(a, (..., slice(start, stop), None))
        right = indexing.view(b, (..., None, slice(start, stop), slice(None)))
        terms = _core.elementwise(Opcode.multiply, (left, right))
        return _core.reduce(Reduction.sum, terms, (-2,), False)

    total = partial(0, 0)
    step = max(_MOST_TERMS // max(total.size, 1), 1)
    for start in range(0, a.shape[-1], step):
        _core.elementwise(Opcode.add, (total, partial(start, start + step)), total)
    return total.copy(_core.promote(a.dtype, b.dtype, a.device))
