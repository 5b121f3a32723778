"""Named host arrays in a safetensors file. The library parses, checks and writes it."""

from __future__ import annotations

import math
import os
from typing import Any, BinaryIO

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from pyneedle.runtime.dtypes import BFLOAT16
from pyneedle.serialization.atomic import replacing

FilePath = str | os.PathLike[str]
Arrays = dict[str, NDArray[Any]]

METADATA_KEY = "__metadata__"
_DTYPES: dict[str, Any] = {
    "BF16": BFLOAT16,
    "BOOL": "?",
    **{f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)},
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
}
# Tensors lack these. float32 holds each of their values.
_FLOAT8 = {"F8_E5M2": ml_dtypes.float8_e5m2, "F8_E4M3": ml_dtypes.float8_e4m3fn}


def _read_tensor(data: BinaryIO, name: str, dtype: str, count: int) -> NDArray[Any]:
    if dtype in _DTYPES:
        return np.fromfile(data, _DTYPES[dtype], count)
    if dtype not in _FLOAT8:
        raise ValueError(f"tensor {name!r} has the dtype {dtype}, which is not supported")
    return np.fromfile(data, _FLOAT8[dtype], count).astype(np.float32)


def read_arrays(path: FilePath) -> tuple[Arrays, dict[str, str]]:
    """The file's arrays and its metadata."""
    import safetensors

    try:
        file: Any = safetensors.safe_open(os.fspath(path), "numpy")
    except safetensors.SafetensorError as error:
        size = os.path.getsize(path)
        raise ValueError(
            f"it has {size} bytes, and is cut short, damaged or in another format. {error}"
        ) from None
    arrays: Arrays = {}
    # The library hands no float8 to NumPy. It has checked that the tensors lie end to end after
    # the header, so they are read in that order.
    with file, open(path, "rb") as data:
        data.seek(int.from_bytes(data.read(8), "little"), os.SEEK_CUR)
        for name in file.offset_keys():
            entry = file.get_slice(name)
            dtype, shape = entry.get_dtype(), entry.get_shape()
            arrays[name] = _read_tensor(data, name, dtype, math.prod(shape)).reshape(shape)
        return arrays, file.metadata() or {}


def write_arrays(arrays: Arrays, metadata: dict[str, str], path: FilePath) -> None:
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    # The library writes an array's memory as it lies, whatever its strides.
    packed = {name: np.require(array, requirements="C") for name, array in arrays.items()}
    with replacing(path) as draft:
        try:
            save_file(packed, draft, metadata)
        except SafetensorError as error:
            raise OSError(f"cannot save {os.fspath(path)}: {error}") from None
