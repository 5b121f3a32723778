"""The tensors of a file that `torch.save` wrote. PyTorch reads it, and runs none of its code."""

from __future__ import annotations

import os
import sys
from collections.abc import Hashable
from typing import Any

from numpy.typing import NDArray

from pyneedle.runtime import trees
from pyneedle.runtime.dtypes import BFLOAT16
from pyneedle.serialization.flat import FilePath


def is_torch_file(path: FilePath) -> bool:
    """A zip archive or a pickle. A safetensors header starts at byte 8, with a brace."""
    with open(path, "rb") as file:
        start = file.read(9)
    return start.startswith((b"PK\3\4", b"\x80")) and start[8:] != b"{"


def to_numpy(tensor: Any) -> NDArray[Any]:
    """Floats of 8 bits become float32, exactly."""
    torch, tensor = sys.modules["torch"], tensor.detach().cpu()
    if tensor.dtype == torch.bfloat16:  # which PyTorch does not hand to NumPy
        bits: NDArray[Any] = tensor.view(torch.int16).numpy()
        return bits.view(BFLOAT16)
    is_float8 = tensor.is_floating_point() and tensor.element_size() == 1
    array: NDArray[Any] = (tensor.float() if is_float8 else tensor).numpy()
    return array


def read_torch_file(path: FilePath) -> dict[str, Any]:
    try:
        import torch
    except ImportError:
        raise ValueError(
            "it is a zip archive or a pickle, as torch.save writes, and PyTorch is not installed. "
            "Install it, or save the weights with safetensors.torch.save_file"
        ) from None
    tied: dict[Hashable, NDArray[Any]] = {}

    def convert(value: Any, _path: trees.Path) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        place = value.data_ptr(), value.dtype, value.shape, value.stride()
        if place not in tied:
            tied[place] = to_numpy(value)
        return tied[place]

    try:
        loaded = torch.load(os.fspath(path), map_location="cpu", weights_only=True)
        state = trees.fold(loaded, convert)
    except Exception as error:  # its unpickler raises anything for damaged bytes
        raise ValueError(
            f"torch.load(weights_only=True) raised {type(error).__name__}. It is damaged, or holds "
            "more than tensors and plain values: save the model's state_dict() alone"
        ) from error
    if not isinstance(state, dict):
        raise ValueError(f"it holds a {type(state).__name__}, and not a dict")
    return state
