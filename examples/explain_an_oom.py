"""A batch that does not fit: read the error, and halve the batch until it does."""

from __future__ import annotations

import pyneedle as ndl
from pyneedle import nn

LIMIT = 32 << 20


def train_step(model: nn.Module, batch_size: int) -> None:
    x = ndl.init.randn(batch_size, 256)
    model(x).mean().backward()


def main() -> None:
    with ndl.memory.limit(LIMIT), ndl.memory.trace():
        model = nn.Sequential(
            nn.Linear(256, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 10)
        )
        batch_size = 4096
        while True:
            try:
                train_step(model, batch_size)
                break
            except ndl.OutOfMemoryError as error:
                print(f"Batch {batch_size} failed ({error.cause}): {error}\n")
            # Out here the traceback is gone, and with it the failed step's tensors.
            batch_size //= 2
    print(f"Batch {batch_size} fits in {ndl.memory.format_bytes(LIMIT)}.")


if __name__ == "__main__":
    main()
