"""What the file readers share: gzip by content, bounded reads, and errors that name the file."""

from __future__ import annotations

import contextlib
import gzip
import os
import zipfile
import zlib
from collections.abc import Iterator
from typing import Protocol

FilePath = str | os.PathLike[str]

_GZIP_MAGIC = b"\x1f\x8b"
_CHUNK_BYTES = 1 << 24


class Stream(Protocol):
    def read(self, size: int = ..., /) -> bytes: ...


@contextlib.contextmanager
def blaming(path: FilePath, kind: str) -> Iterator[None]:
    """Turns what a damaged file raises into a ValueError that names it."""
    try:
        yield
    except (ValueError, EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error) as error:
        cause = "it is cut short" if isinstance(error, EOFError) else error
        raise ValueError(f"cannot read {os.fspath(path)} as {kind}: {cause}") from None


@contextlib.contextmanager
def opened(path: FilePath, kind: str) -> Iterator[Stream]:
    """The file's bytes, unpacked if it is gzipped, whatever its name."""
    with open(path, "rb") as file, blaming(path, kind):
        yield gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == _GZIP_MAGIC else file


def read_exactly(stream: Stream, count: int, what: str) -> bytearray:
    # In chunks, so that memory follows the bytes that are there, and not the header's claim.
    data = bytearray()
    while len(data) < count:
        chunk = stream.read(min(count - len(data), _CHUNK_BYTES))
        if not chunk:
            raise ValueError(f"it is cut short: {what} needs {count} bytes, but has {len(data)}")
        data += chunk
    return data
