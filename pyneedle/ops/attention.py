"""Scaled dot-product attention."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike

from pyneedle import _core
from pyneedle._core import Array, Device, Opcode, elementwise
from pyneedle.autograd.node import OUTPUT, Node
from pyneedle.autograd.op import Gradients, Op, first_order
from pyneedle.autograd.value import require_tensors, wrap
from pyneedle.ops.arguments import as_flag
from pyneedle.ops.dropout import check_probability, dropout as drop
from pyneedle.ops.softmax import softmax
from pyneedle.runtime import arrays, generators
from pyneedle.runtime.dtypes import as_dtype
from pyneedle.runtime.habits import habits

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

__all__ = ["attention", "attention_probabilities"]

# Only a matrix product sums heads this wide without drift. The kernel refuses any that are wider.
_COMPOSED_HEADS = range(4097, 2**32 + 1)


class Attention(Op):
    """Its fourth input is dropout's key, from which backward draws the same mask again."""

    def __init__(self, scale: float, causal: bool, dropout: float) -> None:
        self.options = _core.AttentionOptions(scale, causal, dropout)
        self.drops = dropout > 0
        self.reads = ((0, 1, 2, 3, OUTPUT) if self.drops else (0, 1, 2, OUTPUT),) * 3

    def compute(
        self, q: Array, k: Array, v: Array, key: Array | None = None
    ) -> tuple[Array, Array]:
        return _core.attention(q, k, v, key, self.options)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        assert node.extra is not None
        q, k, v = map(node.array, range(3))
        key = node.array(3) if self.drops else None
        results = _core.attention_backward(
            grad._array, q, k, v, key, node.array(OUTPUT), node.extra, self.options
        )
        return [first_order(result, grad, node) for result in results]


def _scale_for(q: Tensor, k: Tensor, scale: float | None) -> float:
    require_tensors("attention", q, k)
    if isinstance(scale, bool):
        raise TypeError(f"attention's scale must be a number, not {scale}: pass causal= by name")
    if q.ndim < 2 or k.ndim < 2 or q.shape[-1] != k.shape[-1]:
        raise ValueError(
            "attention needs queries (..., Tq, D) and keys (..., Tk, D), but got "
            f"{q.shape} and {k.shape}"
        )
    return 1 / math.sqrt(max(q.shape[-1], 1)) if scale is None else float(scale)


def _is_causal(causal: object) -> bool:
    return as_flag("causal", causal, ". For another mask, write softmax(scores + mask) @ v")


def causal_mask(queries: int, keys: int, device: Device, dtype: DTypeLike = "float32") -> Tensor:
    """(queries, keys): zero where a key is seen, and the lowest finite number where it is not."""
    element = as_dtype(dtype)
    last_seen_and_key = np.arange(keys - queries, keys)[:, None], np.arange(keys)
    positions = [arrays.from_numpy(part, device) for part in last_seen_and_key]
    hidden = elementwise(Opcode.less, positions)
    lowest = _core.full(device, (), element, float(np.finfo(element).min))
    return wrap(elementwise(Opcode.multiply, (hidden, lowest)))


def attention_probabilities(
    q: Tensor, k: Tensor, causal: bool = False, scale: float | None = None
) -> Tensor:
    """The (..., Tq, Tk) weights that `attention` applies and never stores."""
    scores = (q * _scale_for(q, k, scale)) @ k.transpose()
    if not _is_causal(causal):
        return softmax(scores)
    queries, keys = scores.shape[-2:]
    mask = causal_mask(queries, keys, scores.device, scores.dtype)
    weights = softmax(scores + mask)
    if queries <= keys:
        return weights
    # The first queries see no key at all.
    return weights * wrap(elementwise(Opcode.equal, (mask._array, 0)))


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool = False,
    dropout: float = 0.0,
    scale: float | None = None,
) -> Tensor:
    """softmax(scale * q @ k^T) @ v over the last two axes, in memory that is linear in T.

    `scale` defaults to 1 / sqrt(D). With `causal`, the last query sees every key, and each query
    before it one fewer. `dropout` is the probability of dropping each weight.
    """
    op = Attention(_scale_for(q, k, scale), _is_causal(causal), check_probability(dropout))
    require_tensors("attention", v)
    is_wide = max(q.shape[-1:] + v.shape[-1:]) in _COMPOSED_HEADS
    if is_wide or (op.drops and habits.numpy_dropout):  # NumPy's mask is a whole matrix
        weights = attention_probabilities(q, k, causal, scale)
        return (drop(weights, dropout) if op.drops else weights) @ v
    return op(q, k, v, wrap(generators.draw_key(q.device))) if op.drops else op(q, k, v)
