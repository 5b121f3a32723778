"""Text for language models, such as Penn Treebank."""

from __future__ import annotations

import io
import itertools
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from pyneedle.backend import DeviceLike
from pyneedle.data.reading import FilePath, opened
from pyneedle.runtime.dtypes import holds_floats
from pyneedle.runtime.habits import habits
from pyneedle.tensor import Tensor

_MARK = "\ufeff"
# The encodings that a byte-order mark declares. UTF-32's starts with UTF-16's, so it comes first.
_MARKED = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")


def _decoded(data: bytes, encoding: str) -> str:
    return io.StringIO(data.decode(encoding), newline=None).read().removeprefix(_MARK)


def read_text(path: FilePath, encoding: str = "utf-8") -> str:
    """A text file, plain or gzipped, with each line ending as a line feed.

    A byte-order mark is dropped, and overrides `encoding`.
    """
    with opened(path, "text") as stream:
        data = stream.read()
        encoding = next((each for each in _MARKED if data.startswith(_MARK.encode(each))), encoding)
        try:
            text = _decoded(data, encoding)
        except UnicodeDecodeError as error:
            line = _decoded(data[: error.start], encoding).count("\n") + 1
            raise ValueError(
                f"line {line} has the bytes {data[error.start : error.end].hex(' ')}, which are "
                f"not {encoding}. Save the file as UTF-8, or pass its encoding"
            ) from None
        if "\0" in text:
            raise ValueError("it has NUL bytes: it is binary, or UTF-16 without a byte-order mark")
    return text


class Dictionary:
    """Numbers words in the order in which they are first seen."""

    def __init__(self) -> None:
        self.word2idx: dict[str, int] = {}
        self.idx2word: list[str] = []

    def add_word(self, word: str) -> int:
        if word not in self.word2idx:
            self.word2idx[word] = len(self.idx2word)
            self.idx2word.append(word)
        return self.word2idx[word]

    def __len__(self) -> int:
        return len(self.idx2word)


class Corpus:
    """The word ids of a folder's train.txt and test.txt. Each line ends with `<eos>`."""

    def __init__(
        self, base_dir: FilePath, max_lines: int | None = None, encoding: str = "utf-8"
    ) -> None:
        self.dictionary, self.encoding = Dictionary(), encoding
        self.train = self.tokenize(Path(base_dir, "train.txt"), max_lines)
        if not self.train and max_lines != 0:
            raise ValueError(f"{Path(base_dir, 'train.txt')} is empty")
        self.test = self.tokenize(Path(base_dir, "test.txt"), max_lines)

    def tokenize(self, path: FilePath, max_lines: int | None = None) -> list[int]:
        """The ids of a file's words. New words join the dictionary."""
        if max_lines is not None and max_lines < 0:
            raise ValueError(f"max_lines must be at least 0, but is {max_lines}")
        lines = itertools.islice(io.StringIO(read_text(path, self.encoding)), max_lines)
        add = self.dictionary.add_word
        return [add(word) for line in lines for word in (*line.split(), "<eos>")]


def _converted(ids: NDArray[Any], dtype: DTypeLike | None) -> NDArray[Any]:
    result = np.asarray(ids, dtype)
    if ids.dtype.kind in "iu" and (lost := ids[result.astype(ids.dtype) != ids]).size:
        raise ValueError(f"the id {lost[0]} does not fit {result.dtype}: use int64")
    return result


def batchify(
    data: ArrayLike, batch_size: int, device: object = None, dtype: DTypeLike | None = None
) -> NDArray[Any]:
    """A host array of `batch_size` columns, each a consecutive run. The remainder is dropped.

    `device` is in needle's signature, and has no effect.
    """
    ids = _converted(np.asarray(data), dtype)
    if batch_size < 1 or ids.ndim != 1:
        raise ValueError(f"cannot cut data of shape {ids.shape} into {batch_size} columns")
    rows = len(ids) // batch_size
    return ids[: rows * batch_size].reshape(batch_size, rows).T.copy()


def get_batch(
    batches: NDArray[Any],
    i: int,
    bptt: int,
    device: DeviceLike = None,
    dtype: DTypeLike | None = None,
) -> tuple[Tensor, Tensor]:
    """Up to `bptt` rows from row `i`, and the rows one later, flattened. Ids stay integers."""
    if bptt < 1:
        raise ValueError(f"bptt must be at least 1, but is {bptt}")
    if not 0 <= i < len(batches):
        raise IndexError(f"row {i} is out of range for {len(batches)} rows")
    rows = np.asarray(batches[i : i + bptt + 1])
    if dtype is None:
        dtype = "float32" if habits.float_ids or holds_floats(rows.dtype) else "int64"
    rows = _converted(rows, dtype)
    inputs = Tensor(rows[:-1], device, dtype, requires_grad=habits.batches_need_grad)
    return inputs, Tensor(
        rows[1:].reshape(-1), device, dtype, requires_grad=habits.batches_need_grad
    )
