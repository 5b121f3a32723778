"""Each rank's part of every batch."""

from __future__ import annotations

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pyneedle.backend import DeviceLike
from pyneedle.data.dataset import Dataset
from pyneedle.data.loader import Collate, DataLoader
from pyneedle.distributed import world
from pyneedle.tensor import Tensor


class ShardedLoader(DataLoader):
    """Splits the batches of rank 0's DataLoader, so `batch_size` counts the items of all ranks.

    Every rank takes every step. If the last batch has no item left for a rank, that rank gets the
    whole of it, with a weight of 0.
    """

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int,
        shuffle: bool = False,
        device: DeviceLike = None,
        drop_last: bool = False,
        *,
        dtype: DTypeLike | None = None,
        collate_fn: Collate | None = None,
    ) -> None:
        super().__init__(
            dataset, batch_size, shuffle, device, drop_last, dtype=dtype, collate_fn=collate_fn
        )
        settings = f"{batch_size=}", f"shuffle={bool(shuffle)}", f"drop_last={bool(drop_last)}"
        world.current().require_same("loaders", [f"{len(dataset)} items", *settings])
        if batch_size < world.size():
            raise ValueError(
                f"a batch of {batch_size} cannot be split among {world.size()} ranks: the batch "
                "size counts the items of all ranks together"
            )
        self.own_items = 0
        """The items of the latest batch that are this rank's to count."""
        self.weight = Tensor(1.0, device, "float32", requires_grad=False)
        """Times a mean loss, it makes up for an uneven split. Each batch updates it in place."""

    def _shuffled(self) -> NDArray[np.int64]:
        # The ranks' generators drift apart as soon as their transforms draw different amounts.
        return world.current().broadcast("shuffling a loader", super()._shuffled())

    def _select(self, batch: NDArray[np.int64]) -> NDArray[np.int64]:
        own = np.array_split(batch, world.size())[world.rank()]
        self.own_items = len(own)
        self.weight.fill_(len(own) * world.size() / len(batch))
        return own if len(own) else batch
