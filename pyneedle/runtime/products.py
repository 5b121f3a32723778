"""The matrix product of two device arrays of any dtypes, and the precision of float32 ones."""

from __future__ import annotations

from pyneedle import _core
from pyneedle._core import Array, Opcode, Precision, Reduction
from pyneedle.runtime import indexing, rollback
from pyneedle.runtime.dtypes import is_integer

_MOST_TERMS = 1 << 22

_FLOAT32_PRECISIONS = ("highest", "high", "medium")
_float32_precision = _FLOAT32_PRECISIONS[0]


def get_float32_matmul_precision() -> str:
    return _float32_precision


def set_float32_matmul_precision(precision: str) -> None:
    """With "high", tensor cores round the factors of float32 products and convs to TF32.

    It holds for the whole process. "highest" is the default, and "medium" acts as "high" does.
    """
    global _float32_precision
    if precision not in _FLOAT32_PRECISIONS:
        raise ValueError(f"the precision must be one of {_FLOAT32_PRECISIONS}, not {precision!r}")
    if rollback.thread.current is not None:
        rollback.thread.current.allow("set the precision of float32 products")
    _core.allow_tf32(precision != "highest")
    _float32_precision = precision


def matmul(a: Array, b: Array, precision: Precision | None = None) -> Array:
    """Integers are multiplied as integers, since a float would lose their last digits."""
    fit = min(a.ndim, b.ndim) >= 2 and a.shape[-1] == b.shape[-2]
    if not (fit and is_integer(a.dtype) and is_integer(b.dtype)):
        return _core.matmul(a, b, None, precision)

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
