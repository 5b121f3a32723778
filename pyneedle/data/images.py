"""Labelled grey images in IDX files."""

from __future__ import annotations

import math
import os
import re
from pathlib import Path
from typing import Any, Self

import numpy as np

from pyneedle.data.dataset import Dataset, Item, Transforms
from pyneedle.data.idx import read_idx

FilePath = str | os.PathLike[str]

FASHION_MNIST_SAMPLE = Path(__file__).parent / "fashion_mnist_sample"
"""A folder with the first 3,300 training and 1,000 test images of Fashion-MNIST."""


def _find(folder: Path, split: str, content: str) -> Path:
    pattern = re.compile(rf"(.*[-_])?({split})[-_]{content}\b.*", re.IGNORECASE)
    found = sorted(p for p in folder.iterdir() if p.is_file() and pattern.fullmatch(p.name))
    # A file beside its own unpacked copy is no ambiguity.
    if len({path.name.removesuffix(".gz") for path in found}) > 1:
        names = ", ".join(path.name for path in found)
        raise ValueError(f"{folder} has several files that could be the {content}: {names}")
    if not found:
        example = f"{split.split('|')[0]}-{content}-idx{3 if content == 'images' else 1}-ubyte"
        raise FileNotFoundError(f"{folder} has no file named like {example} or {example}.gz")
    return found[0]


class IDXDataset(Dataset):
    """Items are a float32 image of shape (1, H, W), and its label. Bytes are scaled to [0, 1].

    Transforms see each image as (H, W, 1), as in needle.
    """

    indexes_batches = True
    _flat = False

    def __init__(
        self, image_filename: FilePath, label_filename: FilePath, transforms: Transforms = None
    ) -> None:
        super().__init__(transforms)
        self.images, self.labels = read_idx(image_filename), read_idx(label_filename)
        if self.images.ndim != 3 or self.labels.shape != self.images.shape[:1]:
            raise ValueError(
                f"images must have shape (N, H, W) and labels (N,), but {image_filename} "
                f"has {self.images.shape} and {label_filename} has {self.labels.shape}"
            )

    @classmethod
    def from_folder(cls, folder: FilePath, train: bool, transforms: Transforms = None) -> Self:
        """The training or the test set of a folder that has MNIST's file names."""
        split = "train" if train else "t10k|test"
        images, labels = (_find(Path(folder), split, content) for content in ("images", "labels"))
        return cls(images, labels, transforms)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: Any) -> Item:
        images = self.images[index].astype(np.float32)[..., None]
        if self.images.dtype == np.uint8:
            images /= 255
        if self.transforms and images.ndim == 3:
            images = self.apply_transforms(images)
        elif self.transforms and len(images):
            images = np.stack([self.apply_transforms(image) for image in images])
        if self._flat:
            return images.reshape(*images.shape[:-3], math.prod(images.shape[-3:])), self.labels[
                index
            ]
        return np.moveaxis(images, -1, -3), self.labels[index]


class MNISTDataset(IDXDataset):
    """needle's: the same, with each image flat."""

    _flat = True
