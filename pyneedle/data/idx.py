"""The IDX file format, which MNIST and Fashion-MNIST come in."""

from __future__ import annotations

import math
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyneedle.data.reading import FilePath, opened, read_exactly
from pyneedle.runtime.arrays import MAX_RANK

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def _is_header(magic: bytes | bytearray) -> bool:
    return magic[:2] == b"\0\0" and magic[2] in _DTYPES and 1 <= magic[3] <= MAX_RANK


def is_idx(path: FilePath) -> bool:
    try:
        with opened(path, "IDX") as stream:
            return _is_header(read_exactly(stream, 4, "the header"))
    except ValueError:
        return False


def read_idx(path: FilePath) -> NDArray[Any]:
    """The array in an IDX file, plain or gzipped, whatever its name."""
    with opened(path, "IDX") as stream:
        magic = read_exactly(stream, 4, "the header")
        if not _is_header(magic):
            raise ValueError(f"it starts with the bytes {magic.hex(' ')}, which are no IDX header")
        dtype, rank = np.dtype(_DTYPES[magic[2]]), magic[3]
        shape = struct.unpack(f">{rank}I", read_exactly(stream, 4 * rank, "the shape"))
        data = read_exactly(stream, math.prod(shape) * dtype.itemsize, f"data of shape {shape}")
        if stream.read(1):
            raise ValueError(f"it has more data than its shape {shape} accounts for")
        return np.frombuffer(data, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)
