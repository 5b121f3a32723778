"""needle's Transformer: pre-norm layers over learned positions."""

from __future__ import annotations

from numpy.typing import DTypeLike

from pyneedle import init
from pyneedle.backend import DeviceLike
from pyneedle.nn.activations import Dropout, ReLU
from pyneedle.nn.attention import AttentionLayer
from pyneedle.nn.containers import Sequential
from pyneedle.nn.embedding import Embedding
from pyneedle.nn.linear import Linear
from pyneedle.nn.module import Module
from pyneedle.nn.norm import LayerNorm1d
from pyneedle.nn.sizes import check_positive, check_shape
from pyneedle.tensor import Tensor

__all__ = ["Transformer", "TransformerLayer"]


class TransformerLayer(Module):
    """Two residual branches on (B, T, features): self-attention, then a two-layer network."""

    def __init__(
        self,
        q_features: int,
        num_head: int,
        dim_head: int,
        hidden_size: int,
        *,
        dropout: float = 0.0,
        causal: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__()
        self.q_features, self.num_head, self.dim_head = q_features, num_head, dim_head
        self.hidden_size, self.causal = hidden_size, causal
        self.attention = AttentionLayer(
            q_features,
            num_head,
            dim_head,
            dropout=dropout,
            causal=causal,
            device=device,
            dtype=dtype,
        )
        self.dropout = Dropout(dropout)
        self.feed_forward = Sequential(
            LayerNorm1d(q_features, device=device, dtype=dtype),
            Linear(q_features, hidden_size, device=device, dtype=dtype),
            ReLU(),
            Dropout(dropout),
            Linear(hidden_size, q_features, device=device, dtype=dtype),
            Dropout(dropout),
        )

    def forward(self, x: Tensor, *, mask: Tensor | None = None) -> Tensor:
        """`mask` is that of `AttentionLayer`."""
        x = x + self.dropout(self.attention(x, mask=mask))
        result: Tensor = x + self.feed_forward(x)
        return result


class Transformer(Module):
    """Takes (T, B, features), or (B, T, features) with `batch_first`. It has no final norm."""

    def __init__(
        self,
        embedding_size: int,
        hidden_size: int,
        num_layers: int,
        *,
        num_head: int = 8,
        dim_head: int = 32,
        dropout: float = 0.0,
        causal: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike = "float32",
        batch_first: bool = False,
        sequence_len: int = 2048,
    ) -> None:
        super().__init__()
        check_positive(self, num_layers=num_layers, sequence_len=sequence_len)
        self.embedding_size, self.hidden_size = embedding_size, hidden_size
        self.num_layers, self.num_head, self.dim_head = num_layers, num_head, dim_head
        self.dropout, self.causal = dropout, causal
        self.batch_first, self.sequence_len = batch_first, sequence_len
        self.positions = Embedding(sequence_len, embedding_size, device, dtype)
        sizes = embedding_size, num_head, dim_head, hidden_size
        self.layers = [
            TransformerLayer(*sizes, dropout=dropout, causal=causal, device=device, dtype=dtype)
            for _ in range(num_layers)
        ]

    def forward(
        self, x: Tensor, h: object = None, *, mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Returns the output and zeros like it, so that it can stand in for an RNN.

        `mask` is that of `AttentionLayer`, with the batch first even without `batch_first`.
        """
        axes = "BT" if self.batch_first else "TB"
        check_shape(self, "an input", x, *axes, self.embedding_size)
        if not self.batch_first:
            x = x.transpose((0, 1))
        batch, length, size = x.shape
        if length > self.sequence_len:
            raise ValueError(
                f"this Transformer has positions for {self.sequence_len} steps, but got {length}: "
                "raise sequence_len"
            )
        # Reshaping puts the batch first in memory too, once, or each layer would copy its input.
        x = x.reshape((batch * length, size)).reshape(x.shape) + self.positions.weight[:length]
        for layer in self.layers:
            x = layer(x, mask=mask)
        if not self.batch_first:
            x = x.transpose((0, 1))
        return x, init.zeros_like(x)
