"""A table of learned vectors."""

from __future__ import annotations

from numpy.typing import DTypeLike

from pyneedle import init, ops
from pyneedle.backend import DeviceLike
from pyneedle.nn.module import Module, Parameter
from pyneedle.nn.sizes import check_positive
from pyneedle.tensor import Tensor

__all__ = ["Embedding"]


class Embedding(Module):
    """Maps ids of any shape, integers or whole floats, to rows of `weight`."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        device: DeviceLike = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__()
        check_positive(self, num_embeddings=num_embeddings, embedding_dim=embedding_dim)
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.weight = Parameter(
            init.randn(num_embeddings, embedding_dim, device=device, dtype=dtype)
        )

    def forward(self, x: Tensor) -> Tensor:
        return ops.embedding(self.weight, x)
