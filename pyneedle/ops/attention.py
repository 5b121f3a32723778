"""Scaled dot-product attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from pyneedle import _core
from pyneedle._core import Array, Device, Opcode, elementwise
from pyneedle.autograd import autocasting, modes
from pyneedle.autograd.gradients import gradients_of
from pyneedle.autograd.node import OUTPUT, Node
from pyneedle.autograd.op import Gradients, Op
from pyneedle.autograd.value import require_tensors, wrap
from pyneedle.ops.arguments import as_flag
from pyneedle.ops.casts import lowered, widened
from pyneedle.ops.dropout import check_probability, dropout as drop
from pyneedle.ops.selection import where
from pyneedle.ops.softmax import softmax
from pyneedle.ops.tuples import TensorTuple, TupleOp
from pyneedle.runtime import arrays, generators
from pyneedle.runtime.dtypes import as_dtype, float_info, is_floating, is_narrow
from pyneedle.runtime.habits import habits

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

__all__ = ["attention", "attention_probabilities"]

# Only a matrix product sums heads this wide without drift. The kernel refuses any that are wider.
_COMPOSED_HEADS = range(4097, 2**32 + 1)

_Input = TypeVar("_Input", Array, "Tensor")


class Attention(Op):
    """Its inputs are q, k and v, then the mask if it has one, and then dropout's key if it drops.

    Backward draws the same dropout again from that key.
    """

    def __init__(self, scale: float, causal: bool, dropout: float, is_masked: bool = False) -> None:
        self.scale, self.causal, self.dropout, self.is_masked = scale, causal, dropout, is_masked
        self.options = _core.AttentionOptions(scale, causal, dropout)
        self.input_count = 3 + is_masked + (dropout > 0)
        self.reads = ((*range(self.input_count), OUTPUT),) * (3 + is_masked)

    def _mask_and_key(self, rest: Sequence[_Input]) -> tuple[_Input | None, _Input | None]:
        return rest[0] if self.is_masked else None, rest[-1] if self.dropout > 0 else None

    def compute(self, q: Array, k: Array, v: Array, *rest: Array) -> tuple[Array, Array]:
        mask, key = self._mask_and_key(rest)
        return _core.attention(q, k, v, key, self.options, mask)

    def composed(self, q: Tensor, k: Tensor, v: Tensor, *rest: Tensor) -> Tensor:
        """The same result from ordinary ops, which store the whole matrix of weights."""
        mask, key = self._mask_and_key(rest)
        weights = _weights_for(q, k, v, self.causal, self.scale, mask)
        if key is not None:
            factors = _core.attention_dropout_factors(
                key._array, weights.shape, weights.dtype, self.dropout
            )
            weights = weights * wrap(factors)
        return _weighted_sums(weights, q, k, v)

    def backward(self, inputs: Sequence[Array], for_mask: bool) -> list[Array]:
        """From the gradient, the inputs and both of `compute`'s results: the gradients of q, k and
        v, and if asked of the mask."""
        grad, q, k, v, *rest, output, statistics = inputs
        mask, key = self._mask_and_key(rest)
        results = _core.attention_backward(
            grad, q, k, v, key, output, statistics, self.options, mask, for_mask
        )
        return [result for result in results if result is not None]

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        assert node.extra is not None
        positions, results = range(self.input_count), (node.array(OUTPUT), node.extra)
        for_mask = self.is_masked and node.needs(3) and is_floating(node.array(3).dtype)
        if modes.thread.grad_enabled:
            inputs = grad, *map(node.input, positions), *map(wrap, results)
            return AttentionGradient(self, for_mask)(*inputs)
        held = grad._array, *map(node.array, positions), *results
        return list(map(wrap, self.backward(held, for_mask)))


class AttentionGradient(TupleOp):
    """The fused backward pass. Only a second derivative pays for the composed twin."""

    def __init__(self, forward: Attention, for_mask: bool) -> None:
        self.forward, self.for_mask = forward, for_mask
        self.positions = tuple(range(1 + forward.input_count))
        self.reads = (self.positions,) * len(self.positions)

    def compute_parts(self, *inputs: Array) -> Sequence[Array]:
        return self.forward.backward(inputs, self.for_mask)

    def gradient_of_parts(self, grads: TensorTuple, node: Node) -> Gradients:
        with modes.set_grad_enabled(True):
            inputs = list(map(node.input, self.positions))
            # Copies are independent of one another, so the derivatives by them are partial ones.
            copies = [x.clone() for x in inputs[: 1 + len(grads)]]
            for copy in copies:
                copy._requires_grad = True
            # The kernel's gradients are those of its inputs as it broadcast and promoted them.
            operands = [
                x.astype(like.dtype).broadcast_to(like.shape)
                for x, like in zip(copies[1:], grads, strict=True)
            ]
            output = self.forward.composed(*operands, *inputs[len(copies) :])
            first = gradients_of([(output, copies[0])], operands, keep_graph=True)
        seeded = [(each, seed) for each, seed in zip(first, grads, strict=True) if each is not None]
        return gradients_of(seeded, copies, keep_graph=modes.thread.grad_enabled)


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
    return as_flag("causal", causal, ". Pass a mask by name, as mask=")


def causal_mask(queries: int, keys: int, device: Device, dtype: DTypeLike = "float32") -> Tensor:
    """(queries, keys): zero where a key is seen, and the lowest finite number where it is not."""
    element = as_dtype(dtype)
    last_seen_and_key = np.arange(keys - queries, keys)[:, None], np.arange(keys)
    positions = [arrays.from_numpy(part, device) for part in last_seen_and_key]
    hidden = elementwise(Opcode.less, positions)
    lowest = _core.full(device, (), element, float(float_info(element).min))
    return wrap(elementwise(Opcode.multiply, (hidden, lowest)))


def repeat_heads(x: Tensor, like: Tensor) -> Tensor:
    """Keys or values with each head repeated for its group of the heads of `like`."""
    if min(x.ndim, like.ndim) < 3 or not 1 < x.shape[-3] < like.shape[-3]:
        return x
    *batch, key_heads, length, size = x.shape
    group, left_over = divmod(like.shape[-3], key_heads)
    if left_over:
        raise ValueError(
            f"attention has {like.shape[-3]} heads of queries, which is not a multiple of the "
            f"{key_heads} heads of keys and values"
        )
    heads = math.prod(batch) * key_heads
    repeated = x.reshape((heads, 1, length, size)).broadcast_to((heads, group, length, size))
    return repeated.reshape((*batch, key_heads * group, length, size))


def attention_probabilities(
    q: Tensor,
    k: Tensor,
    causal: bool = False,
    scale: float | None = None,
    *,
    mask: Tensor | None = None,
) -> Tensor:
    """The (..., Tq, Tk) weights that `attention` applies and never stores."""
    scale = _scale_for(q, k, scale)
    q, k = _autocast(q, k)
    with autocasting.suspended():
        return _rounded_like(_probabilities(q, k, causal, scale, mask), q, k)


def _autocast(*operands: Tensor) -> Sequence[Tensor]:
    dtype = autocasting.dtype_for("attention", *operands)
    return operands if dtype is None else [lowered(operand, dtype) for operand in operands]


def _rounded_like(result: Tensor, first: Tensor, *others: Tensor) -> Tensor:
    """A composed result in the operands' dtype, if they all have the same 16-bit one."""
    is_rounded = is_narrow(first.dtype) and all(other.dtype is first.dtype for other in others)
    return result.astype(first.dtype) if is_rounded else result


def _weighted_sums(weights: Tensor, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return _rounded_like(weights @ repeat_heads(v, weights), q, k, v)


def _probabilities(q: Tensor, k: Tensor, causal: bool, scale: float, mask: Tensor | None) -> Tensor:
    """In float32 or wider."""
    scores = (widened(q) * scale) @ repeat_heads(k, q).transpose()
    queries, keys = scores.shape[-2:]
    seen = None
    if _is_causal(causal):
        causal_bias = causal_mask(queries, keys, scores.device, scores.dtype)
        if mask is None and queries <= keys:  # every query sees a key
            return softmax(scores + causal_bias)
        seen = _equals(causal_bias, 0)
    if mask is not None:
        require_tensors("attention", mask)
        _core.check_attention_mask(mask._array, scores.shape)
        if is_floating(mask.dtype):
            bias = mask.astype(scores.dtype)
            scores, mask = scores + bias, ~_equals(bias, -math.inf)
        seen = mask if seen is None else seen & mask
    return softmax(scores) if seen is None else _softmax_of_seen(scores, seen)


def _equals(x: Tensor, value: float) -> Tensor:
    """Elementwise even in course mode, where `==` is identity."""
    return wrap(elementwise(Opcode.equal, (x._array, value)))


def _softmax_of_seen(scores: Tensor, seen: Tensor) -> Tensor:
    """A row that sees nothing is given finite scores and then zeros, so that no NaN arises."""
    sees_any = seen.reshape(seen.shape or (1,)).any(-1, keepdims=True)
    return softmax(where(seen, scores, where(sees_any, -math.inf, 0.0))) * sees_any


def _weights_for(
    q: Tensor, k: Tensor, v: Tensor, causal: bool, scale: float, mask: Tensor | None
) -> Tensor:
    """The probabilities with the kernel's precision and leading axes, in which `v` has a say."""
    batch = np.broadcast_shapes(q.shape[:-2], *(repeat_heads(x, q).shape[:-2] for x in (k, v)))
    if v.dtype == np.float64:
        q = q.astype(v.dtype)
    q = q.broadcast_to((*batch, *q.shape[-2:]))
    return _probabilities(q, k, causal, scale, mask)


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool = False,
    dropout: float = 0.0,
    scale: float | None = None,
    *,
    mask: Tensor | None = None,
) -> Tensor:
    """softmax(scale * q @ k^T + mask) @ v over the last two axes, in memory that is linear in T.

    `scale` defaults to 1 / sqrt(D). With `causal`, the last query sees every key, and each query
    before it one fewer. `dropout` is the probability of dropping each weight.

    `mask` broadcasts to (..., Tq, Tk). It is bool, True where a key may be seen, or floats that are
    added to the scores and may be learned. A query that sees no key gives zeros.

    The third axis from the end counts heads. Keys and values may have fewer than the queries: with
    6 heads of queries and 2 of keys, the first three read the first.
    """
    masks = () if mask is None else (mask,)
    op = Attention(
        _scale_for(q, k, scale), _is_causal(causal), check_probability(dropout), mask is not None
    )
    require_tensors("attention", v, *masks)
    q, k, v = _autocast(q, k, v)
    is_wide = max(q.shape[-1:] + v.shape[-1:]) in _COMPOSED_HEADS
    if is_wide or (dropout > 0 and habits.numpy_dropout):  # NumPy's mask is a whole matrix
        with autocasting.suspended():
            weights = _weights_for(q, k, v, op.causal, op.scale, mask)
            return _weighted_sums(drop(weights, dropout) if dropout > 0 else weights, q, k, v)
    if dropout > 0:
        return op(q, k, v, *masks, wrap(generators.draw_key(q.device)))
    return op(q, k, v, *masks)
