"""The base of datasets."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Item = tuple[Any, ...]
Transforms = Sequence[Callable[[Any], Any]] | None


class Dataset:
    """A sequence of items, each a tuple of NumPy values."""

    transforms: Transforms = None

    indexes_batches = False
    """Whether an array of positions gives a whole batch. Trusted only with its `__getitem__`."""

    def __init__(self, transforms: Transforms = None) -> None:
        self.transforms = transforms

    def __getitem__(self, index: Any) -> Item:
        raise NotImplementedError

    def __len__(self) -> int:
        raise NotImplementedError

    def apply_transforms(self, x: Any) -> Any:
        for transform in self.transforms or ():
            x = transform(x)
        return x


class NDArrayDataset(Dataset):
    """Arrays of one length, indexed together."""

    indexes_batches = True

    def __init__(self, *arrays: ArrayLike) -> None:
        super().__init__()
        self.arrays: tuple[NDArray[Any], ...] = tuple(np.asarray(array) for array in arrays)
        shapes = [array.shape for array in self.arrays]
        if len({shape[:1] for shape in shapes}) != 1 or shapes[0] == ():
            raise ValueError(f"a dataset needs arrays of one length, but got shapes {shapes}")

    def __len__(self) -> int:
        return len(self.arrays[0])

    def __getitem__(self, index: Any) -> Item:
        return tuple(array[index] for array in self.arrays)
