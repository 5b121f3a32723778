"""NumPy's .npz archives."""

from __future__ import annotations

import contextlib
import math
import tokenize
import zipfile
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from pyneedle.data.dataset import NDArrayDataset
from pyneedle.data.reading import FilePath, blaming, read_exactly


def _parse_npy(stream: IO[bytes]) -> NDArray[Any]:
    # np.load would allocate whatever the header claims.
    is_first_version = npy.read_magic(stream) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, is_fortran, dtype = read_header(stream)
    if dtype.hasobject:
        raise ValueError("it holds pickled Python objects, which are never loaded")
    data = read_exactly(stream, math.prod(shape) * dtype.itemsize, f"data of shape {shape}")
    if stream.read(1):
        raise ValueError(f"it has more data than its shape {shape} accounts for")
    array = np.frombuffer(data, dtype).reshape(shape, order="F" if is_fortran else "C")
    return array.astype(dtype.newbyteorder("="), copy=False)


def _read_member(archive: zipfile.ZipFile, name: str) -> NDArray[Any]:
    try:
        with archive.open(f"{name}.npy") as stream:
            return _parse_npy(stream)
    # zipfile and NumPy's header parser raise all of these for damaged bytes.
    except (
        ValueError,
        RuntimeError,
        OSError,
        SyntaxError,
        TypeError,
        tokenize.TokenError,
    ) as error:
        raise ValueError(f"array {name!r}: {error}") from None


@contextlib.contextmanager
def _opened(path: FilePath) -> Iterator[tuple[zipfile.ZipFile, list[str]]]:
    with open(path, "rb") as file, blaming(path, ".npz"):
        try:
            archive = zipfile.ZipFile(file)
        except (zipfile.BadZipFile, NotImplementedError):
            raise ValueError("it is cut short, or is no zip archive") from None
        stored = [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
        if not stored:
            raise ValueError("it holds no arrays")
        yield archive, stored


def array_names(path: FilePath) -> list[str]:
    with _opened(path) as (_, stored):
        return stored


def read_npz(path: FilePath, *names: str) -> dict[str, NDArray[Any]]:
    """The named arrays of an .npz file; with no names, all of them, in the file's order."""
    with _opened(path) as (archive, stored):
        if missing := [name for name in names if name not in stored]:
            raise ValueError(f"it has no {', '.join(missing)}; its arrays are {', '.join(stored)}")
        return {name: _read_member(archive, name) for name in names or stored}


class NPZDataset(NDArrayDataset):
    """The named arrays of an .npz file, indexed together; with no names, all of them."""

    def __init__(self, path: FilePath, *names: str) -> None:
        arrays = read_npz(path, *names)
        with blaming(path, f"a dataset of {', '.join(arrays)}"):
            super().__init__(*(arrays[name] for name in names or arrays))
