"""The op table on PyTorch."""

from __future__ import annotations

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from benchmarks.op_cases import Library


class _Functions:
    """PyTorch's functions, and the few whose arguments pyneedle orders in its own way."""

    def __getattr__(self, name: str) -> Any:
        return getattr(functional if hasattr(functional, name) else torch, name)

    def batch_norm(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return functional.batch_norm(x, None, None, weight, bias, training=True)

    def layer_norm(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return functional.layer_norm(x, weight.shape, weight, bias)

    def rms_norm(self, x: Tensor, weight: Tensor) -> Tensor:
        return functional.rms_norm(x, weight.shape, weight)

    def attention(
        self, q: Tensor, k: Tensor, v: Tensor, causal: bool = False, mask: Tensor | None = None
    ) -> Tensor:
        return functional.scaled_dot_product_attention(
            q, k, v, mask, is_causal=causal, enable_gqa=q.shape[1] != k.shape[1]
        )


class Torch(Library):
    functions = _Functions()

    def __init__(self, device: torch.device, dtype: torch.dtype = torch.float32) -> None:
        self.device, self.dtype = device, dtype

    def tensor(self, values: NDArray[Any], layout: str, requires_grad: bool) -> Tensor:
        dtype = self.dtype if values.dtype.kind == "f" else None
        tensor = torch.tensor(values, dtype=dtype, device=self.device)
        if layout != "plain":
            tensor = tensor.contiguous(memory_format=torch.channels_last)
        return tensor.requires_grad_(requires_grad)
