"""In-place forms that compute a result and then write it back: `//=`, `%=`, `clamp_` and so on."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from pyneedle.autograd import modes
from pyneedle.ops.inplace import copy_into
from pyneedle.runtime.dtypes import TABLE
from pyneedle.runtime.habits import habits

if TYPE_CHECKING:
    from pyneedle.ops.operands import Operand
    from pyneedle.tensor import Tensor


def in_place(name: str, op: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A method that stores the result of `op` in its first argument."""

    def apply(a: Tensor, *others: object, **options: object) -> Tensor:
        operands = (a, *others, *options.values())
        is_recorded = modes.thread.grad_enabled and any(
            getattr(operand, "requires_grad", False) for operand in operands
        )
        # The gradient may need the values that are about to be overwritten.
        result = op(a.clone() if is_recorded else a, *others, **options)
        if TABLE[result.dtype].kind > TABLE[a.dtype].kind:
            raise TypeError(f"the {result.dtype} result of {name} does not fit {a.dtype}")
        if result.shape != a.shape:
            raise ValueError(f"the result of {name} has shape {result.shape}, and not {a.shape}")
        return copy_into(a, result)

    return apply


def augmented(
    symbol: str, operator: Callable[[Tensor, Operand], Tensor]
) -> Callable[[Tensor, Operand], Tensor]:
    """The same for an operator, which in course mode makes a new tensor."""
    write = in_place(symbol, operator)
    return lambda a, other: operator(a, other) if habits.rebound_storage else write(a, other)
