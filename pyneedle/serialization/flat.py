"""Named host arrays in a safetensors file. The library parses, checks and writes it."""

from __future__ import annotations

import math
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyneedle.runtime.dtypes import BFLOAT16
from pyneedle.serialization import mapped
from pyneedle.serialization.atomic import replacing

FilePath = str | os.PathLike[str]
Arrays = dict[str, NDArray[Any]]

METADATA_KEY = "__metadata__"
_DTYPES: dict[str, Any] = {
    "BF16": BFLOAT16,
    "BOOL": "?",
    **{f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)},
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
    **mapped.FLOAT8,
}


def open_arrays(path: FilePath) -> tuple[Arrays, dict[str, str]]:
    """The file's arrays, which `mapped.read` reads, and its metadata."""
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
    # the header, so they are found in that order.
    with file:
        data = mapped.bytes_of(os.fspath(path))
        end = 8 + int.from_bytes(mapped.read(data[:8]).tobytes(), "little")
        for name in file.offset_keys():
            entry = file.get_slice(name)
            dtype, shape = entry.get_dtype(), entry.get_shape()
            if dtype not in _DTYPES:
                raise ValueError(f"tensor {name!r} has the dtype {dtype}, which is not supported")
            start, end = end, end + math.prod(shape) * np.dtype(_DTYPES[dtype]).itemsize
            arrays[name] = data[start:end].view(_DTYPES[dtype]).reshape(shape)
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
