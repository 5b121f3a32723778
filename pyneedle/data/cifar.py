"""CIFAR-10, in its binary or its Python version."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyneedle.data.dataset import Transforms
from pyneedle.data.images import ImageDataset, scaled
from pyneedle.data.pickles import as_text, load_plain_pickle
from pyneedle.data.reading import FilePath, opened

_SHAPE = (3, 32, 32)
_PIXELS = math.prod(_SHAPE)
_CLASSES = 10
_BATCH_IMAGES = 10_000
# The official archives unpack into the last two.
_SUBFOLDERS = (".", "cifar-10-batches-bin", "cifar-10-batches-py")
_PICKLE_STARTS = (b"\x80", b"(", b"}")

Batch = tuple[NDArray[np.uint8], NDArray[Any]]


def _parse_binary(data: bytes) -> Batch:
    if len(data) % (1 + _PIXELS):
        raise ValueError(
            f"it is cut short: its {len(data)} bytes are no whole number of records of "
            f"{1 + _PIXELS} bytes"
        )
    records = np.frombuffer(data, np.uint8).reshape(-1, 1 + _PIXELS)
    return records[:, 1:], records[:, 0]


def _parse_pickle(data: bytes) -> Batch:
    content = load_plain_pickle(data)
    if not isinstance(content, dict):
        raise ValueError(f"it holds a {type(content).__name__}, and not a dict")
    fields = {as_text(key): value for key, value in content.items() if isinstance(key, str | bytes)}
    if "data" not in fields or "labels" not in fields:
        raise ValueError(f"it needs the keys data and labels, but has {', '.join(fields)}")
    for name in ("data", "labels"):
        # Nested lists can share their items, and so stand for an array of any size.
        value = fields[name]
        if isinstance(value, list | tuple) and not all(isinstance(item, int) for item in value):
            raise ValueError(f"its {name} must be an array, or a list of whole numbers")
    pixels, labels = np.asarray(fields["data"]), np.asarray(fields["labels"])
    if pixels.dtype != np.uint8 or pixels.shape[1:] != (_PIXELS,):
        raise ValueError(
            f"its data must be uint8 of shape (N, {_PIXELS}), not {pixels.dtype} of {pixels.shape}"
        )
    if labels.dtype.kind not in "iu" or labels.shape != pixels.shape[:1]:
        raise ValueError(
            f"it has {len(pixels)} images, but labels of shape {labels.shape} and {labels.dtype}"
        )
    return pixels, labels


def read_cifar10_batch(path: FilePath) -> Batch:
    """The (N, 3, 32, 32) bytes and the int64 labels of one file. Its content tells its version."""
    with opened(path, "CIFAR-10") as stream:
        start = stream.read(1)
        if not start:
            raise ValueError("it is empty")
        if start[0] >= _CLASSES and start not in _PICKLE_STARTS:
            raise ValueError(f"it starts with the byte {start.hex()}: neither a label nor a pickle")
        parse = _parse_binary if start[0] < _CLASSES else _parse_pickle
        pixels, labels = parse(start + stream.read())
        bad = np.flatnonzero((labels < 0) | (labels >= _CLASSES))
        if bad.size:
            raise ValueError(f"image {bad[0]} has the label {labels[bad[0]]}, and not 0 to 9")
    return pixels.reshape(-1, *_SHAPE), labels.astype(np.int64)


def find_cifar10_batch(folder: FilePath, name: str) -> Path | None:
    endings = (".bin", "", ".bin.gz", ".gz")
    paths = (Path(folder, inner, name + ending) for inner in _SUBFOLDERS for ending in endings)
    return next((path for path in paths if path.is_file()), None)


class CIFAR10Dataset(ImageDataset):
    """Items are a float32 image of shape (3, 32, 32) in [0, 1], and its label.

    Transforms see each image as (32, 32, 3). `p` is in needle's signature, and has no effect.
    """

    def __init__(
        self, base_folder: FilePath, train: bool, p: float = 0.5, transforms: Transforms = None
    ) -> None:
        names = [f"data_batch_{number}" for number in range(1, 6)] if train else ["test_batch"]
        paths = []
        for name in names:
            if (path := find_cifar10_batch(base_folder, name)) is None:
                raise FileNotFoundError(f"{base_folder} has no CIFAR-10 file {name} or {name}.bin")
            paths.append(path)
        images, labels = zip(*map(read_cifar10_batch, paths), strict=True)
        # The binary version has no header, so only its neighbours show that a file was cut.
        first = find_cifar10_batch(base_folder, "data_batch_1")
        is_official = first is not None and first.stat().st_size == _BATCH_IMAGES * (1 + _PIXELS)
        for path, batch in zip(paths, images, strict=True):
            if len(batch) < _BATCH_IMAGES and (is_official or _BATCH_IMAGES in map(len, images)):
                raise ValueError(
                    f"{path} is cut short: it has {len(batch)} of {_BATCH_IMAGES} images"
                )
        super().__init__(np.concatenate(images), np.concatenate(labels), transforms)

    @property
    def X(self) -> NDArray[Any]:
        """All images as float32. Until this is read, they stay bytes: a quarter of the memory."""
        if self.images.dtype == np.uint8:
            self.images = scaled(self.images)
        return self.images

    @X.setter
    def X(self, images: NDArray[Any]) -> None:
        self.images = images

    @property
    def y(self) -> NDArray[Any]:
        return self.labels

    @y.setter
    def y(self, labels: NDArray[Any]) -> None:
        self.labels = labels
