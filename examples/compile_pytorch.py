"""Train a PyTorch model through `torch.compile`, without a memory budget and then in half."""

from typing import Any

import torch
from torch import nn

from pyneedle.torch_backend import plans  # only to print them: the back end needs no import

WORDS, LENGTH = 32, 64


def make_model() -> nn.Module:
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(64, 4, 256, activation="gelu", batch_first=True)
    encoder = nn.TransformerEncoder(layer, 3, enable_nested_tensor=False)
    return nn.Sequential(nn.Embedding(WORDS, 64), encoder, nn.Linear(64, WORDS))


def train(memory_budget: int | None) -> int:
    """Teaches the model to name each word's successor, and returns the bytes of its step."""
    model = make_model()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3, fused=True)
    options: dict[str, Any] = {"memory_budget": memory_budget}

    @torch.compile(backend="pyneedle", options=options)
    def loss_of(ids: torch.Tensor) -> Any:
        return nn.functional.cross_entropy(model(ids).flatten(0, 1), (ids.flatten() + 1) % WORDS)

    for _ in range(20):
        loss = loss_of(torch.randint(WORDS, (16, LENGTH)))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    print(f"Budget {memory_budget}: loss {loss.item():.4f}\n{plans()[-1]}\n")
    return plans()[-1].step_bytes


if __name__ == "__main__":
    train(memory_budget=train(memory_budget=None) // 2)
