"""Batches on a device."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pyneedle.autograd import course_mode
from pyneedle.backend import DeviceLike
from pyneedle.data.dataset import Dataset
from pyneedle.tensor import Tensor


def _fetch(dataset: Dataset, positions: NDArray[np.int64]) -> Sequence[Any]:
    indexer = next(cls for cls in type(dataset).__mro__ if "__getitem__" in vars(cls))
    if vars(indexer).get("indexes_batches"):
        return dataset[positions]
    items = [dataset[position] for position in positions.tolist()]
    rows = [item if isinstance(item, tuple | list) else (item,) for item in items]
    return [np.stack(column) for column in zip(*rows, strict=True)]


class DataLoader:
    """Yields a tuple of Tensors for each batch. `iter()` starts it over, and shuffles anew."""

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int = 1,
        shuffle: bool = False,
        device: DeviceLike = None,
        drop_last: bool = False,
    ) -> None:
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, but is {batch_size}")
        self.dataset, self.batch_size, self.shuffle = dataset, batch_size, shuffle
        self.device, self.drop_last = device, drop_last
        self.ordering = self._batches(np.arange(len(dataset)))
        self._next = 0
        self._in_pass = self._resumes = False

    def _batches(self, positions: NDArray[np.int64]) -> list[NDArray[np.int64]]:
        size = self.batch_size
        return [positions[start : start + size] for start in range(0, len(self) * size, size)]

    def _select(self, batch: NDArray[np.int64]) -> NDArray[np.int64]:
        """The positions of a batch that this process loads."""
        return batch

    def __len__(self) -> int:
        whole, rest = divmod(len(self.dataset), self.batch_size)
        return whole + (rest > 0 and not self.drop_last)

    def __iter__(self) -> Self:
        if self._resumes:
            return self
        if self.shuffle:
            self.ordering = self._batches(np.random.permutation(len(self.dataset)))
        self._next, self._in_pass = 0, True
        return self

    def __next__(self) -> tuple[Tensor, ...]:
        self._resumes = False
        if self._next >= len(self.ordering):
            self._in_pass = False
            raise StopIteration
        columns = _fetch(self.dataset, self._select(self.ordering[self._next]))
        batch = tuple(Tensor(part, self.device, requires_grad=course_mode()) for part in columns)
        self._next += 1
        return batch

    def end_pass(self) -> None:
        """Say that a loop which was left early is over, so that a restored run starts a new one."""
        self._next, self._in_pass, self._resumes = len(self.ordering), False, False

    def state_dict(self) -> dict[str, Any]:
        """What is left of the pass under way; None between passes."""
        left = np.concatenate([np.empty(0, np.int64), *self.ordering[self._next :]])
        sizes = [len(self.dataset), self.batch_size]
        return {"sizes": sizes, "positions": left if self._in_pass else None}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """If the state is from within a pass, the next loop finishes that pass."""
        sizes = [len(self.dataset), self.batch_size]
        if state.get("sizes") != sizes or "positions" not in state:
            raise ValueError(
                f"the loader's items and batch size are {sizes}, but the state's "
                f"{state.get('sizes')}"
            )
        left = state["positions"]
        if left is not None:
            left = left.numpy() if isinstance(left, Tensor) else np.asarray(left)
            is_list = left.ndim == 1 and (left.dtype.kind in "iu" or not left.size)
            if not is_list or len(left) > sizes[0] or ((left < 0) | (left >= sizes[0])).any():
                raise ValueError(f"the state's positions are no list of the {sizes[0]} items")
        self._in_pass = self._resumes = left is not None
        if left is not None:
            batches = [batch for batch in self._batches(left) if len(batch)]
            self._next = len(self) - len(batches)
            self.ordering = [*self.ordering[: self._next], *batches]
