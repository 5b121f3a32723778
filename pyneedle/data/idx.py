"""The IDX file format, which MNIST and Fashion-MNIST come in."""

from __future__ import annotations

import gzip
import io
import math
import os
import struct
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_GZIP_MAGIC = b"\x1f\x8b"
_MAX_RANK = 8
_CHUNK_BYTES = 1 << 24


def _read_exactly(stream: io.BufferedIOBase, count: int, what: str) -> bytearray:
    # In chunks, so that memory follows the bytes that are there, and not the header's claim.
    data = bytearray()
    while len(data) < count:
        chunk = stream.read(min(count - len(data), _CHUNK_BYTES))
        if not chunk:
            raise ValueError(f"it is cut short: {what} needs {count} bytes, but has {len(data)}")
        data += chunk
    return data


def _parse(stream: io.BufferedIOBase) -> NDArray[Any]:
    magic = _read_exactly(stream, 4, "the header")
    if magic[:2] != b"\0\0" or magic[2] not in _DTYPES or not 1 <= magic[3] <= _MAX_RANK:
        raise ValueError(f"it starts with the bytes {magic.hex(' ')}, which are no IDX header")
    dtype, rank = np.dtype(_DTYPES[magic[2]]), magic[3]
    shape = struct.unpack(f">{rank}I", _read_exactly(stream, 4 * rank, "the shape"))
    data = _read_exactly(stream, math.prod(shape) * dtype.itemsize, f"data of shape {shape}")
    if stream.read(1):
        raise ValueError(f"it has more data than its shape {shape} accounts for")
    return np.frombuffer(data, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)


def read_idx(path: str | os.PathLike[str]) -> NDArray[Any]:
    """The array in an IDX file, plain or gzipped, whatever its name."""
    with open(path, "rb") as file:
        try:
            is_gzipped = file.peek(2)[:2] == _GZIP_MAGIC
            return _parse(gzip.GzipFile(fileobj=file) if is_gzipped else file)
        except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"cannot read {os.fspath(path)} as IDX: {error}") from None
