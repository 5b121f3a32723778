"""A table of learned vectors."""

from __future__ import annotations

from numpy.typing import DTypeLike

from pyneedle import init, ops
from pyneedle.backend import DeviceLike
from pyneedle.nn.module import Module, Parameter
from pyneedle.nn.sizes import check_positive
from pyneedle.ops.lookup import padding_row
from pyneedle.tensor import Tensor

__all__ = ["Embedding"]


class Embedding(Module):
    """Maps ids of any shape, integers or whole floats, to rows of `weight`.

    The row `padding_idx` starts as zeros, and gets no gradient.
    """

    padding_idx: int | None = None  # also for a layer from a pickle that lacks it

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        device: DeviceLike = None,
        dtype: DTypeLike = "float32",
        *,
        padding_idx: int | None = None,
    ) -> None:
        super().__init__()
        check_positive(self, num_embeddings=num_embeddings, embedding_dim=embedding_dim)
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = padding_row(padding_idx, num_embeddings)
        weight = init.randn(num_embeddings, embedding_dim, device=device, dtype=dtype)
        if self.padding_idx is not None:
            weight[self.padding_idx] = 0
        self.weight = Parameter(weight)

    def forward(self, x: Tensor) -> Tensor:
        return ops.embedding(self.weight, x, self.padding_idx)
