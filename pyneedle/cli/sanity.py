"""The checks that keep `pyneedle train` from ending well when it has learnt nothing."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from pyneedle.nn import Module

# Batch norm would turn a single image into zeros.
_LEAST_IMAGES_A_RANK = 2
# Below these, a sound run may well score no better than chance.
_LEAST_STEPS_JUDGED, _LEAST_IMAGES_JUDGED = 40, 200


def check_batch(batch_size: int, images: int, ranks: int) -> None:
    if min(batch_size, images) < (least := _LEAST_IMAGES_A_RANK * ranks):
        cause = f"--batch-size {batch_size}" if batch_size < least else f"a set of {images} images"
        each = f", {_LEAST_IMAGES_A_RANK} for each of the {ranks} ranks" if ranks > 1 else ""
        raise ValueError(f"{cause} is too small: batch norm needs at least {least} images{each}")


def drops_last(batch_size: int, images: int, ranks: int) -> bool:
    """Whether the last batch would leave a rank one image, on which batch norm cannot train."""
    return images % batch_size < _LEAST_IMAGES_A_RANK * ranks


def has_finite_state(model: Module) -> bool:
    return all(np.isfinite(tensor.numpy()).all() for tensor in model.state_dict().values())


def check_better_than_chance(counts: NDArray[np.int64], steps: int) -> None:
    """`counts` has three rows: each class's images, its predictions, and those that agree."""
    images = int(counts[0].sum())
    accuracy, chance = counts[2].sum() / images, float(counts[0] @ counts[1]) / images**2
    is_judged = steps >= _LEAST_STEPS_JUDGED and images >= _LEAST_IMAGES_JUDGED and chance < 1
    if is_judged and accuracy <= chance + 3 * math.sqrt(chance * (1 - chance) / images):
        raise ValueError(
            f"the test accuracy of {accuracy:.1%} is no better than guessing. Check that the "
            "labels are in the images' order, that both sets number and scale alike, and --lr"
        )
