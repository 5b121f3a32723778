"""Augmentations of one (H, W, C) image on the host. They draw from NumPy's global generator."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray


class Transform:
    def __call__(self, x: Any) -> Any:
        raise NotImplementedError


class RandomFlipHorizontal(Transform):
    """Mirrors the image with probability `p`."""

    def __init__(self, p: float = 0.5) -> None:
        if not 0 <= p <= 1:
            raise ValueError(f"a flip's probability must be between 0 and 1, but is {p}")
        self.p = p

    def __call__(self, img: NDArray[Any]) -> NDArray[Any]:
        return img[:, ::-1] if np.random.rand() < self.p else img


class RandomCrop(Transform):
    """Shifts the image by up to `padding` pixels along each axis, and fills the gap with zeros."""

    def __init__(self, padding: int = 3) -> None:
        if padding < 0:
            raise ValueError(f"a crop's padding must be at least 0, but is {padding}")
        self.padding = padding

    def __call__(self, img: NDArray[Any]) -> NDArray[Any]:
        pad = self.padding
        top, left = pad + np.random.randint(-pad, pad + 1, size=2)
        height, width, *channels = img.shape
        padded = np.zeros((height + 2 * pad, width + 2 * pad, *channels), img.dtype)
        padded[pad : pad + height, pad : pad + width] = img
        return padded[top : top + height, left : left + width]
