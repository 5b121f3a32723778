"""Named host arrays in a safetensors file. The library reads, writes and checks it."""

from __future__ import annotations

import json
import math
import os
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyneedle.serialization.atomic import replacing

FilePath = str | os.PathLike[str]
Arrays = dict[str, NDArray[Any]]

METADATA_KEY = "__metadata__"
_MAX_HEADER_BYTES = 100_000_000
_NUMPY_DTYPES = re.compile("BOOL|[IU](8|16|32|64)|F(16|32|64)")


def _from_bfloat16(data: bytes) -> NDArray[Any]:
    return (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32)


def _from_e5m2(data: bytes) -> NDArray[Any]:
    return (np.frombuffer(data, np.uint8).astype(np.uint16) << 8).view(np.float16)


def _from_e4m3(data: bytes) -> NDArray[Any]:
    exponent, fraction = np.divmod(np.arange(128), 8)
    sizes = np.ldexp(fraction + 8.0 * (exponent > 0), np.maximum(exponent, 1) - 10)
    sizes[-1] = np.nan
    return np.concatenate([sizes, -sizes]).astype(np.float32)[np.frombuffer(data, np.uint8)]


# NumPy lacks these, so the library cannot hand them over. Each is widened without loss.
_DECODERS = {"BF16": _from_bfloat16, "F8_E5M2": _from_e5m2, "F8_E4M3": _from_e4m3}


def _read_header(path: FilePath) -> tuple[dict[str, Any], int, int]:
    """Each tensor's entry, and where the data starts and how long it is."""
    with open(path, "rb") as file:
        size, start = os.fstat(file.fileno()).st_size, file.read(8)
        length = int.from_bytes(start, "little")
        if size < 8 or length > min(size - 8, _MAX_HEADER_BYTES):
            raise ValueError(
                f"it is cut short or in another format: it has {size} bytes, but its header "
                f"needs {8 + length}"
            )
        try:
            header = json.loads(file.read(length))
        except (ValueError, RecursionError):
            header = None
    if not isinstance(header, dict):
        raise ValueError("its header is no JSON object")
    header.pop(METADATA_KEY, None)
    return header, 8 + length, size - 8 - length


def _check_entry(name: str, entry: Any, data_bytes: int) -> None:
    """The library refuses these faults too, but without naming the tensor."""
    match entry:
        case {"dtype": str(dtype), "shape": [*shape], "data_offsets": [int(begin), int(end)]} if (
            all(isinstance(extent, int) and extent >= 0 for extent in shape)
        ):
            pass
        case _:
            raise ValueError(f"tensor {name!r} lacks a proper dtype, shape or offsets")
    if dtype not in _DECODERS and not _NUMPY_DTYPES.fullmatch(dtype):
        raise ValueError(f"tensor {name!r} has the dtype {dtype}, which is not supported")
    bits = re.search(r"\d+", dtype)
    needed = math.prod(shape) * (int(bits[0]) // 8 if bits else 1)
    if end - begin != needed:
        raise ValueError(
            f"tensor {name!r}, {dtype} of shape {tuple(shape)}, needs {needed} bytes, but its "
            f"offsets are {begin} and {end}"
        )
    if end > data_bytes:
        raise ValueError(
            f"it is cut short: tensor {name!r} ends at byte {end} of {data_bytes} bytes of data"
        )


def read_arrays(path: FilePath) -> tuple[Arrays, dict[str, str]]:
    """The file's arrays and its metadata."""
    import safetensors

    header, data_start, data_bytes = _read_header(path)
    for name, entry in header.items():
        _check_entry(name, entry, data_bytes)
    arrays: Arrays = {}
    library: Any = safetensors  # it has no annotations
    try:
        with library.safe_open(os.fspath(path), "numpy") as file, open(path, "rb") as raw:
            for name, entry in header.items():
                if decode := _DECODERS.get(entry["dtype"]):
                    begin, end = entry["data_offsets"]
                    raw.seek(data_start + begin)
                    arrays[name] = decode(raw.read(end - begin)).reshape(entry["shape"])
                else:
                    arrays[name] = file.get_tensor(name)
            return arrays, file.metadata() or {}
    except safetensors.SafetensorError as error:
        raise ValueError(error) from None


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
