"""Labelled images, in arrays or in IDX files."""

from __future__ import annotations

import math
import re
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pyneedle.data.dataset import Dataset, Item, Transforms
from pyneedle.data.idx import is_idx, read_idx
from pyneedle.data.reading import FilePath

FASHION_MNIST_SAMPLE = Path(__file__).parent / "fashion_mnist_sample"
"""A folder with the first 3,300 training and 1,000 test images of Fashion-MNIST."""


def _find(folder: Path, split: str, content: str) -> Path:
    pattern = re.compile(rf"(.*[-_])?({split})[-_]{content}\b.*", re.IGNORECASE)
    files = sorted(p for p in folder.iterdir() if p.is_file() and not p.name.startswith("."))
    found = [path for path in files if pattern.fullmatch(path.name)]
    # Checksums, macOS's ._ files and Windows's zone marks are named after the file beside them.
    found = [path for path in found if is_idx(path)] or found[:1]
    if len(found) > 1 and not all(
        np.array_equal(read_idx(found[0]), read_idx(p)) for p in found[1:]
    ):
        names = ", ".join(path.name for path in found)
        raise ValueError(f"{folder} has several files that could be the {content}: {names}")
    if not found:
        example = f"{split.split('|')[0]}-{content}-idx{3 if content == 'images' else 1}-ubyte"
        raise FileNotFoundError(f"{folder} has no file named like {example} or {example}.gz")
    return found[0]


def scaled(images: NDArray[Any]) -> NDArray[np.float32]:
    """A float32 copy, in which bytes become [0, 1]."""
    result = images.astype(np.float32)
    if images.dtype == np.uint8:
        result /= 255
    return result


class ImageDataset(Dataset):
    """Items are a float32 image of shape (C, H, W), and its label. Bytes are scaled to [0, 1].

    `images` is (N, H, W) or (N, C, H, W). Transforms see each image as (H, W, C), as in needle.
    """

    indexes_batches = True
    _flat = False

    def __init__(self, images: ArrayLike, labels: ArrayLike, transforms: Transforms = None) -> None:
        super().__init__(transforms)
        self.images: NDArray[Any] = np.asarray(images)
        self.labels: NDArray[Any] = np.asarray(labels)
        if self.images.ndim not in (3, 4) or self.labels.shape != self.images.shape[:1]:
            raise ValueError(
                "images must have shape (N, H, W) or (N, C, H, W) and labels (N,), but they have "
                f"{self.images.shape} and {self.labels.shape}"
            )

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: Any) -> Item:
        images = scaled(self.images[index])
        images = images[..., None] if self.images.ndim == 3 else np.moveaxis(images, -3, -1)
        if self.transforms and images.ndim == 3:
            images = self.apply_transforms(images)
        elif self.transforms and len(images):
            images = np.stack([self.apply_transforms(image) for image in images])
        labels = self.labels[index]
        if self._flat:
            leading = np.shape(labels)
            return images.reshape(*leading, math.prod(images.shape[len(leading) :])), labels
        return np.moveaxis(images, -1, -3), labels


class IDXDataset(ImageDataset):
    """Grey images and their labels, from two IDX files."""

    def __init__(
        self, image_filename: FilePath, label_filename: FilePath, transforms: Transforms = None
    ) -> None:
        images, labels = read_idx(image_filename), read_idx(label_filename)
        if images.ndim != 3 or labels.shape != images.shape[:1]:
            raise ValueError(
                f"images must have shape (N, H, W) and labels (N,), but {image_filename} "
                f"has {images.shape} and {label_filename} has {labels.shape}"
            )
        super().__init__(images, labels, transforms)

    @classmethod
    def from_folder(cls, folder: FilePath, train: bool, transforms: Transforms = None) -> Self:
        """The training or the test set of a folder that has MNIST's file names."""
        split = "train" if train else "t10k|test"
        images, labels = (_find(Path(folder), split, content) for content in ("images", "labels"))
        return cls(images, labels, transforms)


class MNISTDataset(IDXDataset):
    """needle's: the same, with each image flat."""

    _flat = True
