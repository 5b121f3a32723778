"""The models of workloads.py in PyTorch, with the same names, so that they take its weights."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from benchmarks.cases import VOCABULARY, WIDE_VOCABULARY
from benchmarks.shared_models import Toolkit, models_for


def _relu() -> nn.Module:
    return nn.ReLU(inplace=True)


class Residual(nn.Module):
    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.fn = nn.Sequential(*layers)

    def forward(self, x: torch.Tensor) -> Any:
        return self.fn(x) + x


def _mlp() -> nn.Module:
    def block() -> nn.Module:
        inner = nn.Linear(100, 50), nn.BatchNorm1d(50), _relu(), nn.Dropout(0.1)
        return nn.Sequential(Residual(*inner, nn.Linear(50, 100), nn.BatchNorm1d(100)), _relu())

    blocks = [block() for _ in range(3)]
    return nn.Sequential(nn.Linear(784, 100), _relu(), *blocks, nn.Linear(100, 10))


def _conv_norm(channels: int, filters: int, size: int, stride: int) -> list[nn.Module]:
    conv = nn.Conv2d(channels, filters, size, stride, size // 2, bias=False)
    return [conv, nn.BatchNorm2d(filters)]


def _unit(channels: int, filters: int, size: int, stride: int) -> nn.Module:
    return nn.Sequential(*_conv_norm(channels, filters, size, stride), _relu())


def _resnet9() -> nn.Module:
    def skip(width: int) -> nn.Module:
        return Residual(_unit(width, width, 3, 1), _unit(width, width, 3, 1))

    first = _unit(3, 16, 7, 4), _unit(16, 32, 3, 2), skip(32)
    second = _unit(32, 64, 3, 2), _unit(64, 128, 3, 2), skip(128)
    head = nn.Flatten(), nn.Linear(128, 128), _relu(), nn.Linear(128, 10)
    return nn.Sequential(*first, *second, *head)


class BasicBlock(nn.Module):
    def __init__(self, channels: int, filters: int) -> None:
        super().__init__()
        stride = filters // channels
        self.body = nn.Sequential(
            _unit(channels, filters, 3, stride), *_conv_norm(filters, filters, 3, 1)
        )
        projection = _conv_norm(channels, filters, 1, stride) if stride > 1 else []
        self.shortcut = nn.Sequential(*projection)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu_(self.body(x) + self.shortcut(x))


def _resnet18() -> nn.Module:
    widths = (64, 64, 64, 128, 128, 256, 256, 512, 512)
    blocks = [BasicBlock(*pair) for pair in itertools.pairwise(widths)]
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 10)
    return nn.Sequential(_unit(3, 64, 3, 1), *blocks, *head)


class Attention(nn.Module):
    """needle's: queries, keys and values each have a norm and a projection of their own."""

    def __init__(self) -> None:
        super().__init__()
        self.prenorm_q, self.prenorm_k, self.prenorm_v = (nn.LayerNorm(256) for _ in range(3))
        self.q_projection, self.k_projection, self.v_projection, self.out_projection = (
            nn.Linear(256, 256, bias=False) for _ in range(4)
        )

    def forward(self, x: torch.Tensor) -> Any:
        def heads(joined: torch.Tensor) -> torch.Tensor:
            return joined.view(*x.shape[:2], 8, 32).transpose(1, 2)

        attended = nn.functional.scaled_dot_product_attention(
            heads(self.q_projection(self.prenorm_q(x))),
            heads(self.k_projection(self.prenorm_k(x))),
            heads(self.v_projection(self.prenorm_v(x))),
            is_causal=True,
        )
        return self.out_projection(attended.transpose(1, 2).flatten(2))


class TransformerLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention = Attention()
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(256), nn.Linear(256, 1024), _relu(), nn.Identity(), nn.Linear(1024, 256)
        )

    def forward(self, x: torch.Tensor) -> Any:
        x = x + self.attention(x)
        # On a view, which a Linear makes of three axes, an in-place ReLU costs copies.
        return x + self.feed_forward(x.flatten(0, 1)).view_as(x)


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.positions = nn.Embedding(2048, 256)
        self.layers = nn.Sequential(*(TransformerLayer() for _ in range(4)))

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, None]:
        return self.layers(x + self.positions.weight[: x.shape[1]]), None


class LanguageModel(nn.Module):
    def __init__(self, body: nn.Module, words: int = VOCABULARY) -> None:
        super().__init__()
        self.embedding, self.body = nn.Embedding(words, 256), body
        self.head = nn.Linear(256, words)

    def forward(self, ids: torch.Tensor) -> Any:
        features, _ = self.body(self.embedding(ids))
        return self.head(features.flatten(0, 1))

    def chunked_loss(self, ids: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        features, _ = self.body(self.embedding(ids))
        return nn.functional.linear_cross_entropy(
            features.flatten(0, 1),
            self.head.weight,
            labels,
            linear_bias=self.head.bias,
            options=nn.LinearCrossEntropyOptions(),
        )


class Checkpointed(nn.Module):
    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        self.block = block

    def forward(self, x: torch.Tensor) -> Any:
        return checkpoint(self.block, x, use_reentrant=False)


def with_checkpoints(model: nn.Module) -> nn.Module:
    """A model on the same parameters, with each block or transformer layer checkpointed."""
    if isinstance(model, BasicBlock | TransformerLayer):
        return Checkpointed(model)
    twin = copy.copy(model)
    twin._modules = {name: with_checkpoints(child) for name, child in model.named_children()}
    return twin


def _attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """One mask for both, as transformers passes it: PyTorch refuses a mask beside `is_causal`."""
    earlier = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool, device=q.device).tril()
    return nn.functional.scaled_dot_product_attention(q, k, v, mask & earlier, enable_gqa=True)


_TOOLKIT = Toolkit(nn, torch.cat, _attend, constant=torch.tensor, in_place={"inplace": True})

MODELS: dict[str, Callable[[], nn.Module]] = {
    "mlp": _mlp,
    "resnet9": _resnet9,
    "resnet18": _resnet18,
    "transformer": lambda: LanguageModel(Transformer()),
    "wide-head": lambda: LanguageModel(Transformer(), WIDE_VOCABULARY),
    "lstm": lambda: LanguageModel(nn.LSTM(256, 256, 2)),
    **models_for(_TOOLKIT),
}
