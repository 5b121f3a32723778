"""Attention layers."""

from __future__ import annotations

import numpy as np
from numpy.typing import DTypeLike

from pyneedle import backend, ops
from pyneedle.backend import DeviceLike
from pyneedle.nn.activations import Dropout
from pyneedle.nn.linear import Linear
from pyneedle.nn.module import Module
from pyneedle.nn.norm import LayerNorm1d
from pyneedle.nn.sizes import check_positive, check_shape
from pyneedle.ops.arguments import as_flag
from pyneedle.ops.attention import causal_mask, repeat_heads
from pyneedle.runtime.habits import habits
from pyneedle.tensor import Tensor

__all__ = ["AttentionLayer", "MultiHeadAttention"]


class MultiHeadAttention(Module):
    """Attention on (B, heads, T, D), with no weights. Returns the result and the probabilities.

    With `need_probs=False` the probabilities are None, and no T x T matrix is stored. `mask` is
    that of `attention`, and keys and values may have fewer heads than the queries.
    """

    def __init__(
        self,
        *,
        dropout: float = 0.0,
        causal: bool = False,
        device: DeviceLike = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__()
        self.causal = bool(causal)
        self.dropout = Dropout(dropout)

    def create_causal_mask(self, i: int, j: int, device: DeviceLike = None) -> Tensor:
        """(1, 1, i, j), to add to the scores of i queries and j keys."""
        return causal_mask(i, j, backend.device(device))[None, None]

    def matmul(self, a: Tensor, b_transpose: Tensor) -> Tensor:
        return a @ b_transpose.transpose()

    def softmax(self, logit: Tensor) -> Tensor:
        return ops.softmax(logit)

    def forward(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        need_probs: bool = True,
        *,
        mask: Tensor | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        if as_flag("need_probs", need_probs):
            probs = self.dropout(ops.attention_probabilities(q, k, self.causal, mask=mask))
            return probs @ repeat_heads(v, probs), probs
        p = self.dropout.p if self.dropout.training else 0.0
        result = ops.attention(q, k, v, self.causal, p, mask=mask)
        if habits.numpy_dropout and self.dropout.training and p == 0:
            # needle draws a mask even so, and seeded programs depend on the draws that follow.
            np.random.rand(*result.shape[:-1], k.shape[-2])
        return result, None


class AttentionLayer(Module):
    """Normalises and projects (B, T, features) inputs, attends, and projects the joined heads."""

    def __init__(
        self,
        q_features: int,
        num_head: int,
        dim_head: int,
        *,
        k_features: int | None = None,
        v_features: int | None = None,
        out_features: int | None = None,
        dropout: float = 0.0,
        causal: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__()
        check_positive(self, q_features=q_features, num_head=num_head, dim_head=dim_head)
        self.q_features, self.num_head, self.dim_head = q_features, num_head, dim_head
        self.k_features = q_features if k_features is None else k_features
        self.v_features = q_features if v_features is None else v_features
        self.out_features = q_features if out_features is None else out_features
        self.dropout, self.causal = dropout, causal

        width = num_head * dim_head
        self.prenorm_q = LayerNorm1d(q_features, device=device, dtype=dtype)
        self.prenorm_k = LayerNorm1d(self.k_features, device=device, dtype=dtype)
        self.prenorm_v = LayerNorm1d(self.v_features, device=device, dtype=dtype)
        self.q_projection = Linear(q_features, width, False, device, dtype)
        self.k_projection = Linear(self.k_features, width, False, device, dtype)
        self.v_projection = Linear(self.v_features, width, False, device, dtype)
        self.attn = MultiHeadAttention(dropout=dropout, causal=causal)
        self.out_projection = Linear(width, self.out_features, False, device, dtype)

    def forward(
        self,
        q: Tensor,
        k: Tensor | None = None,
        v: Tensor | None = None,
        *,
        mask: Tensor | None = None,
    ) -> Tensor:
        """Keys and values each default to the queries.

        `mask` is that of `attention`, of shape (Tq, Tk) or (B, heads, Tq, Tk). Any axis may be 1.
        """
        if isinstance(mask, Tensor) and mask.ndim == 3 and mask.shape[0] != 1:
            raise ValueError(
                f"the first axis of a mask of shape {mask.shape} could be the batch or the heads: "
                "pass mask[:, None] for the batch, or mask[None] for the heads"
            )
        batch, length, _ = check_shape(self, "queries", q, "B", "T", self.q_features).shape
        k = check_shape(self, "keys", q if k is None else k, batch, "T", self.k_features)
        v = check_shape(self, "values", q if v is None else v, batch, k.shape[1], self.v_features)
        heads, _ = self.attn(
            self._split_heads(self.q_projection(self.prenorm_q(q))),
            self._split_heads(self.k_projection(self.prenorm_k(k))),
            self._split_heads(self.v_projection(self.prenorm_v(v))),
            need_probs=False,
            mask=mask,
        )
        joined = heads.transpose((1, 2)).reshape((batch, length, self.num_head * self.dim_head))
        result: Tensor = self.out_projection(joined)
        return result

    def _split_heads(self, x: Tensor) -> Tensor:
        return x.reshape((*x.shape[:2], self.num_head, self.dim_head)).transpose((1, 2))
