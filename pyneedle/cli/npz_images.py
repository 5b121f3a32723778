"""Training and test images in an .npz file, under the names and in the shapes that people use."""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyneedle.data import ImageDataset, read_npz
from pyneedle.data.npz import array_names
from pyneedle.data.reading import blaming

_CONTENTS = {"x": "x|images?|imgs?|data|inputs?|features", "y": "y|labels?|targets?"}
# A validation set serves only where there is no test set.
_SPLITS = {"train": ("train(ing)?",), "test": ("test(ing)?", "val(id(ation)?)?")}


def _pair_of_names(stored: list[str], split: str) -> list[str]:
    for spelling in _SPLITS[split]:
        found = {
            content: [
                name
                for name in stored
                if re.fullmatch(
                    f"({words})[-_ ]?({spelling})|({spelling})[-_ ]?({words})", name, re.I
                )
            ]
            for content, words in _CONTENTS.items()
        }
        if any(found.values()):
            break
    for content, names in found.items():
        if not names:
            raise ValueError(f"it has no {content}_{split}; its arrays are {', '.join(stored)}")
        if len(names) > 1 and f"{content}_{split}" not in names:
            raise ValueError(f"{' and '.join(names)} could each be {content}_{split}")
    return [f"{key}_{split}" if len(names) > 1 else names[0] for key, names in found.items()]


def _as_images(array: NDArray[Any]) -> NDArray[Any]:
    """A flat image is square if it can be, and else one row."""
    if array.ndim == 2:
        count, pixels = array.shape
        side = math.isqrt(pixels)
        return array.reshape((count, side, side) if side * side == pixels else (count, 1, pixels))
    is_channels_last = array.ndim == 4 and array.shape[3] < array.shape[1]
    return np.moveaxis(array, 3, 1) if is_channels_last else array


def _as_labels(array: NDArray[Any], name: str) -> NDArray[Any]:
    if array.ndim != 2 or array.shape[1] == 0:
        return array
    if array.shape[1] == 1:
        return array[:, 0]
    is_one_hot = ((array == 1).sum(1) == 1) & ((array != 0).sum(1) == 1)
    if not is_one_hot.all():
        raise ValueError(
            f"{name} has shape {array.shape}, but its row {is_one_hot.argmin()} is not one-hot: "
            "each image needs exactly one class"
        )
    labels: NDArray[Any] = array.argmax(1)
    return labels


def read_image_sets(path: str) -> list[ImageDataset]:
    stored = array_names(path)
    with blaming(path, "images and labels"):
        pairs = [_pair_of_names(stored, split) for split in _SPLITS]
    arrays = read_npz(path, *pairs[0], *pairs[1])
    with blaming(path, "images and labels"):
        for name, array in arrays.items():
            if array.dtype.kind not in "biuf":
                raise ValueError(f"{name} holds {array.dtype}, and not numbers")
        return [ImageDataset(_as_images(arrays[x]), _as_labels(arrays[y], y)) for x, y in pairs]
