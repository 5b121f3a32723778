"""The training and test images behind `--data`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyneedle.data import CIFAR10Dataset, IDXDataset, ImageDataset, read_npz
from pyneedle.data.cifar import find_cifar10_batch
from pyneedle.data.reading import blaming


def _channels_first(images: NDArray[Any]) -> NDArray[Any]:
    is_last = images.ndim == 4 and images.shape[3] < images.shape[1]
    return np.moveaxis(images, 3, 1) if is_last else images


def _from_npz(path: str) -> list[ImageDataset]:
    arrays = read_npz(path, "x_train", "y_train", "x_test", "y_test")
    sets = []
    with blaming(path, "images and labels"):
        for name, array in arrays.items():
            if array.dtype.kind not in "biuf":
                raise ValueError(f"{name} holds {array.dtype}, and not numbers")
        for split in ("train", "test"):
            labels = arrays[f"y_{split}"]
            labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
            sets.append(ImageDataset(_channels_first(arrays[f"x_{split}"]), labels))
    return sets


def _read(source: str) -> list[ImageDataset]:
    if Path(source).is_file():
        return _from_npz(source)
    if find_cifar10_batch(source, "data_batch_1"):
        return [CIFAR10Dataset(source, train) for train in (True, False)]
    return [IDXDataset.from_folder(source, train) for train in (True, False)]


def load_image_sets(source: str) -> tuple[ImageDataset, ImageDataset, int]:
    """The training set, the test set and the number of classes."""
    train, test = _read(source)
    if not len(train) or not len(test) or train.images.shape[1:] != test.images.shape[1:]:
        raise ValueError(
            f"{source} must have training and test images of one size, but has shapes "
            f"{train.images.shape} and {test.images.shape}"
        )
    labels = np.concatenate([train.labels, test.labels]).astype(np.float64)
    bad = labels[(labels < 0) | (labels >= 2**16) | (labels != np.floor(labels))]
    if bad.size:
        raise ValueError(f"{source} has the label {bad[0]:g}; labels must be 0, 1, ... below 65536")
    for images in (train, test):
        if images.labels.dtype != np.uint8:
            images.labels = images.labels.astype(np.int64)
    return train, test, int(labels.max()) + 1
