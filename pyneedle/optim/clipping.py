"""Gradient clipping, without a read by the host."""

from __future__ import annotations

from collections.abc import Iterable

from pyneedle import _core, init
from pyneedle._core import Opcode, Reduction, Step
from pyneedle.autograd import no_grad
from pyneedle.autograd.value import wrap
from pyneedle.runtime.dtypes import computed_in, float32_if_narrow
from pyneedle.tensor import Tensor

# min(max_norm / (norm + 1e-6), 1), over the arguments norm, 1e-6, max_norm and 1.
_SCALE = (Step(Opcode.add, 0, 1), Step(Opcode.divide, 2, 4), Step(Opcode.minimum, 5, 3))


def _sum_of_squares(grad: Tensor) -> Tensor:
    axes, dtype = range(grad.ndim), float32_if_narrow(grad.dtype)
    return wrap(_core.reduce(Reduction.sum_of_squares, grad._array, axes, False, dtype))


def clip_grad_norm(params: Iterable[Tensor] | Tensor, max_norm: float) -> Tensor:
    """Scale the gradients so that their joint L2 norm is at most `max_norm`.

    Returns the norm before clipping, on the device. Each `.grad` becomes a new tensor, because
    gradients may share memory with each other, or with a graph.
    """
    if not max_norm >= 0:
        raise ValueError(f"max_norm must be at least 0, but is {max_norm}")
    owners = dict.fromkeys([params] if isinstance(params, Tensor) else params)
    with no_grad():
        grads = {owner: owner.grad for owner in owners if owner.grad is not None}
        squares = list(map(_sum_of_squares, grads.values()))
        if not squares:
            return init.zeros()
        total = sum((square.to(squares[0].device) for square in squares[1:]), squares[0])
        norm = _core.elementwise(Opcode.sqrt, [total._array])
        scale = wrap(_core.evaluate(_SCALE, [norm, 1e-6, float(max_norm), 1.0]))
        dtypes = {grad.dtype for grad in grads.values()}
        for owner in list(grads):
            grad = grads.pop(owner)  # so that each is freed as it is replaced
            factor = scale.to(grad.device, dtype=computed_in(grad.dtype))
            owner.grad = (grad * factor).astype(grad.dtype)
    return wrap(norm).astype(dtypes.pop()) if len(dtypes) == 1 else wrap(norm)
