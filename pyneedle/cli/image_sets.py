"""The training and test images behind `--data`, checked for what would train to nonsense."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyneedle.cli.npz_images import read_image_sets
from pyneedle.data import CIFAR10Dataset, IDXDataset, ImageDataset
from pyneedle.data.cifar import find_cifar10_batch
from pyneedle.data.images import scaled

_SAMPLED_IMAGES = 2000


def _read(source: str) -> list[ImageDataset]:
    if Path(source).is_file():
        return read_image_sets(source)
    if find_cifar10_batch(source, "data_batch_1"):
        return [CIFAR10Dataset(source, train) for train in (True, False)]
    return [IDXDataset.from_folder(source, train) for train in (True, False)]


def _check_finite(images: NDArray[Any], which: str) -> None:
    if images.dtype.kind != "f":
        return
    axes, limit = tuple(range(1, images.ndim)), np.finfo(np.float32).max
    is_finite = (images.max(axes) <= limit) & (images.min(axes) >= -limit)
    if not is_finite.all():
        raise ValueError(f"{which} image {is_finite.argmin()} has a pixel that is NaN or infinite")


def _holds_bytes(images: NDArray[Any]) -> bool:
    """Whether it has the range of bytes, though not their dtype, and so would not be scaled."""
    return bool(images.dtype != np.uint8 and images.min() >= 0 and 100 < images.max() <= 255)


def _match_scales(train: ImageDataset, test: ImageDataset) -> None:
    if test.images.dtype == np.uint8 and _holds_bytes(train.images):
        test.images = test.images.astype(np.float32)
    elif train.images.dtype == np.uint8 and _holds_bytes(test.images):
        test.images = test.images.astype(np.float32) / 255
    samples = [scaled(s.images[:: max(len(s) // _SAMPLED_IMAGES, 1)]) for s in (train, test)]
    means, spreads = ([float(f(x, dtype=np.float64)) for x in samples] for f in (np.mean, np.std))
    if spreads[0] == 0:
        raise ValueError("all pixels of the training images are the same")
    is_apart = max(spreads) > 2.5 * min(spreads) or abs(means[0] - means[1]) > min(spreads)
    # A few images may well differ from the rest.
    if is_apart and (min(len(train), len(test)) >= 100 or max(spreads) > 50 * min(spreads)):
        raise ValueError(
            f"the training pixels have mean {means[0]:.3g} and deviation {spreads[0]:.3g}, but the "
            f"test pixels {means[1]:.3g} and {spreads[1]:.3g}: scale both sets alike. Only "
            "uint8 is divided by 255"
        )


def _check_labels(train: ImageDataset, test: ImageDataset) -> None:
    labels = np.concatenate([train.labels, test.labels]).astype(np.float64)
    bad = labels[(labels < 0) | (labels >= 2**16) | (labels != np.floor(labels))]
    if bad.size:
        raise ValueError(f"it has the label {bad[0]:g}; labels must be 0, 1, ... below 65536")
    for images in (train, test):
        if images.labels.dtype != np.uint8:
            images.labels = images.labels.astype(np.int64)
    taught, tested = (np.unique(images.labels).astype(np.int64) for images in (train, test))
    if len(taught) < 2:
        raise ValueError(f"every training image has the label {taught[0]}")
    unseen = test.labels[~np.isin(test.labels, taught)]
    is_shifted = len(taught) == len(tested) and np.ptp(tested - taught) == 0
    # A rare class may be missing from the training set by chance.
    chance = (1 - unseen.size / len(test)) ** len(train)
    if unseen.size and (is_shifted or (chance < 1e-6 and unseen.size > len(test) / 50)):
        raise ValueError(
            f"{unseen.size} test images have a label that no training image has, such as "
            f"{unseen[0]}. The training labels run from {taught[0]} to {taught[-1]}, and the test "
            f"labels from {tested[0]} to {tested[-1]}: number both sets alike"
        )


def load_image_sets(source: str) -> tuple[ImageDataset, ImageDataset, int]:
    """The training set, the test set and the number of classes."""
    train, test = _read(source)
    shapes = train.images.shape, test.images.shape
    if 0 in shapes[0] + shapes[1] or shapes[0][1:] != shapes[1][1:]:
        raise ValueError(
            f"{source} must have training and test images of one size, but has shapes "
            f"{shapes[0]} and {shapes[1]}"
        )
    try:
        _check_labels(train, test)
        _check_finite(train.images, "training")
        _check_finite(test.images, "test")
        _match_scales(train, test)
    except ValueError as error:
        raise ValueError(f"cannot train on {source}: {error}") from None
    return train, test, int(max(train.labels.max(), test.labels.max())) + 1
