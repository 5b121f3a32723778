"""The casts that ops make of their operands, for 16-bit floats and under autocast."""

from __future__ import annotations

import functools
import weakref
from typing import TYPE_CHECKING

from numpy.typing import DTypeLike

from pyneedle._core import interop
from pyneedle.autograd import autocasting, modes
from pyneedle.autograd.value import require_tensors
from pyneedle.ops.ties import VIEW_OPS
from pyneedle.runtime.dtypes import FLOAT32, DType, as_dtype, is_narrow

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor


def widened(a: Tensor) -> Tensor:
    """16-bit floats as float32, for several steps of arithmetic that must round only once."""
    return a.astype(FLOAT32) if is_narrow(a.dtype) else a


def cast_for(op: str, a: Tensor) -> Tensor:
    """`a` in the dtype that autocast gives the op, if it gives one."""
    dtype = autocasting.dtype_for(op, a)
    return a if dtype is None else a.astype(dtype)


def with_result_dtype(op: str, a: Tensor, dtype: DTypeLike | None) -> tuple[Tensor, DType | None]:
    """For an op with PyTorch's `dtype=`: its operand, and the dtype to ask its kernel for.

    The kernel widens 16-bit floats as it reads them, so they need no copy.
    """
    if dtype is None:
        return a, autocasting.dtype_for(op, a)
    require_tensors(op, a)
    if as_dtype(dtype) is FLOAT32 and is_narrow(a.dtype):
        return a, FLOAT32
    return a.astype(dtype), None


def _state(a: Tensor, dtype: DType) -> tuple[object, ...]:
    """All that a cast of `a` depends on."""
    return dtype, a._array, a._array.version, a._node, a._requires_grad, modes.thread.grad_enabled


def lowered(a: Tensor, dtype: DType | None) -> Tensor:
    """An activation in autocast's dtype. Layers that read the same tensor share one cast.

    That is kept until `a` is dropped, the block ends, or backward begins.
    """
    if dtype is None or a.dtype is dtype:
        return a
    casts = modes.thread.casts
    _, state, cast = casts.get(id(a), (None, None, a))
    # Another library's writes do not show in the version.
    if state != _state(a, dtype) or interop.is_shared(a._array):
        cast = a.astype(dtype)
        # The callback is no Python function, inside which a Ctrl-C would be lost.
        casts[id(a)] = weakref.ref(a, functools.partial(casts.pop, id(a))), _state(a, dtype), cast
    return cast


def is_activation(a: Tensor) -> bool:
    """Whether an op of the graph computed it. Anything else may be a weight, or a view of one."""
    node = a._node
    while node is not None and isinstance(node.op, VIEW_OPS) and node.parents:
        node = node.parents[0]
    return node is not None and node.op is not None
