"""`save` and `load`: nested state as flat tensors, with its structure in the metadata."""

from __future__ import annotations

import contextlib
import json
import os
import zlib
from collections.abc import Callable, Hashable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pyneedle import backend
from pyneedle.autograd.value import wrap
from pyneedle.backend import DeviceLike
from pyneedle.runtime import deferred, trees
from pyneedle.runtime.arrays import MAX_RANK
from pyneedle.runtime.dtypes import (
    as_dtype,
    float32_if_narrow,
    holds_floats,
    holds_numbers,
    is_floating,
    natural_dtype,
)
from pyneedle.serialization import mapped, shards
from pyneedle.serialization.flat import METADATA_KEY, Arrays, FilePath, open_arrays, write_arrays
from pyneedle.serialization.marks import Mark, mark_of, marked
from pyneedle.serialization.torch_files import is_torch_file, read_torch_file
from pyneedle.tensor import Tensor

FORMAT_VERSION = 1
_VERSION_KEY, _STRUCTURE_KEY = "pyneedle.format_version", "pyneedle.structure"
_NOTES_KEY = "pyneedle.tensors"
AS_STORED = "auto"


def identity(value: object) -> Hashable:
    """Equal for tied tensors: the same view of the same memory."""
    if not isinstance(value, Tensor):
        return id(value)
    array = value._array
    return array.buffer_id, array.offset, array.shape, array.strides


def _checksum(array: NDArray[Any]) -> int:
    """Of the bytes as the file has them: row-major and little-endian."""
    data = np.require(array, array.dtype.newbyteorder("<"), "C").reshape(-1).view(np.uint8)
    checksum = 0
    for index in mapped.blocks(data):
        checksum = zlib.crc32(mapped.read(data[index]).data, checksum)
    return checksum


class _Flattener:
    def __init__(self) -> None:
        self.arrays: Arrays = {}
        self.marks: dict[str, Mark | None] = {}
        # The value is kept, so that its identity cannot pass to another.
        self._first: dict[Hashable, tuple[str, object]] = {}

    def _add(self, value: Tensor | NDArray[Any], name: str) -> dict[str, str]:
        if name in self.arrays or name == METADATA_KEY:
            raise ValueError(f"cannot save a tensor as {name!r}: that name is taken")
        if not holds_numbers(value.dtype) or value.dtype.itemsize > 8:
            raise TypeError(f"cannot save {name!r}: its dtype is {value.dtype}")
        if isinstance(value, np.ndarray):
            _as_loadable(name, value)  # raises now, and not when the file is needed
        self.marks[name] = mark_of(value)
        first, _ = self._first.setdefault(identity(value), (name, value))
        if first != name:
            # Written under both names, so that every other reader finds every key.
            self.arrays[name] = self.arrays[first]
            return {"tensor": name, "tied_to": first}
        self.arrays[name] = value.numpy() if isinstance(value, Tensor) else value
        return {"tensor": name}

    def describe(self, value: object, path: trees.Path) -> object:
        name = "/".join(map(str, path))
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, Tensor | np.ndarray):
            return self._add(value, name)
        raise TypeError(
            f"cannot save {name or 'the state'!r}, a {type(value).__name__}: a state holds "
            "tensors, arrays, numbers, strings, None, lists, tuples, and dicts with str or int keys"
        )


def _described(container: object, items: dict[Any, Any]) -> object:
    if isinstance(container, Mapping):
        return {"dict": list(items.items())}
    return {"list" if isinstance(container, list) else "tuple": list(items.values())}


def save(state: Mapping[str, Any], path: FilePath) -> None:
    """Write a dict of tensors, arrays and plain values, which may be nested, as safetensors.

    If anything fails, or the process is killed, an earlier file at `path` stays as it was.
    """
    if not isinstance(state, Mapping):
        raise TypeError(
            f"save(state, path) takes a dict, such as model.state_dict(), not a "
            f"{type(state).__name__}"
        )
    flattener = _Flattener()
    try:
        structure = trees.fold(state, flattener.describe, trees.named_items, _described)
    except trees.TooDeepError as error:
        raise ValueError(f"cannot save {error.path[0]!r}: {error}") from None
    notes = {
        name: [_checksum(array), *(flattener.marks[name] or ())]
        for name, array in flattener.arrays.items()
    }
    metadata = {
        "format": "pt",  # transformers opens no file without it
        _VERSION_KEY: str(FORMAT_VERSION),
        _STRUCTURE_KEY: json.dumps(structure, separators=(",", ":")),
        _NOTES_KEY: json.dumps(notes, separators=(",", ":")),
    }
    write_arrays(flattener.arrays, metadata, path)


def _build(node: object, tensor_named: Callable[[str], object]) -> Any:
    match node:
        case None | str() | int() | float():
            return node
        case {"tied_to": str(name)} | {"tensor": str(name)}:
            return tensor_named(name)
        case {"list": list(items)}:
            return [_build(item, tensor_named) for item in items]
        case {"tuple": list(items)}:
            return tuple(_build(item, tensor_named) for item in items)
        case {"dict": list(pairs)}:
            return {key: _build(item, tensor_named) for key, item in pairs}
    raise ValueError(f"unknown entry {node!r:.60}")


def _structure(arrays: Arrays, metadata: dict[str, str]) -> object:
    if _VERSION_KEY not in metadata:
        return {"dict": [[name, {"tensor": name}] for name in arrays]}
    if metadata[_VERSION_KEY] != str(FORMAT_VERSION):
        raise ValueError(
            f"it has format version {metadata[_VERSION_KEY]}, and this pyneedle reads version "
            f"{FORMAT_VERSION}"
        )
    try:
        structure = json.loads(metadata[_STRUCTURE_KEY])
        if not isinstance(_build(structure, arrays.__getitem__), dict):
            raise TypeError("no dict")
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise ValueError(f"its metadata is damaged, or does not fit its tensors: {error}") from None
    return structure


def _as_loadable(name: str, array: NDArray[Any]) -> NDArray[Any]:
    """What a tensor can hold. uint64 is the one dtype that no tensor's dtype covers."""
    if array.ndim > MAX_RANK:
        raise ValueError(f"tensor {name!r} has {array.ndim} axes, and the limit is {MAX_RANK}")
    if (array.dtype.kind, array.itemsize) != ("u", 8):
        return array
    array = mapped.read(array)
    if array.max(initial=0) >= 2**63:
        raise ValueError(f"tensor {name!r} holds {array.max()}, which is too large for int64")
    return array.astype(np.int64)


def _checked_marks(arrays: Arrays, metadata: dict[str, str]) -> dict[str, Mark]:
    if _VERSION_KEY not in metadata:
        return {}
    if _NOTES_KEY not in metadata:  # version 0.1 wrote none
        return dict.fromkeys(arrays, Mark("needle"))
    try:
        notes = json.loads(metadata[_NOTES_KEY])
        damaged = [name for name, array in arrays.items() if notes[name][0] != _checksum(array)]
        marks = {name: Mark(*notes[name][1:]) for name in arrays if notes[name][1:]}
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise ValueError(f"its metadata is damaged, or does not fit its tensors: {error}") from None
    if damaged:
        raise ValueError(f"tensor {damaged[0]!r} is damaged: it has changed since it was saved")
    return marks


def _read_safetensors(path: FilePath) -> dict[str, Any]:
    arrays, metadata = open_arrays(path)
    structure, marks = _structure(arrays, metadata), _checked_marks(arrays, metadata)
    arrays = {name: marked(_as_loadable(name, arrays[name]), marks.get(name)) for name in arrays}
    state: dict[str, Any] = _build(structure, arrays.__getitem__)
    return state


@contextlib.contextmanager
def _blaming(path: FilePath, kind: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"cannot read {os.fspath(path)} as {kind}: {error}") from error.__cause__


def _read_file(path: FilePath) -> dict[str, Any]:
    if is_torch_file(path):
        with _blaming(path, "PyTorch's weights"):
            return read_torch_file(path)
    with _blaming(path, "safetensors"):
        return _read_safetensors(path)


def open_weights(path: FilePath) -> dict[str, Any]:
    """`load`, with read-only NumPy arrays that stay in their safetensors files.

    `load_state_dict` reads them a block at a time, also after they have been renamed, sliced or
    transposed. Headers and checksums are checked now. A file of `torch.save` is read whole.
    """
    if os.path.isdir(path):
        with _blaming(path, "a model's folder"):
            path = shards.weights_in(Path(path))
    if not os.fspath(path).endswith(".index.json"):
        return _read_file(path)
    with _blaming(path, "an index of shards"):
        return shards.read_shards(Path(path), _read_file)


def map_tensors(state: Any, convert: Callable[[Any], object]) -> Any:
    """A copy of nested state, with `convert` applied once to each tensor or array."""
    done: dict[int, tuple[object, object]] = {}

    def once(value: Any, _path: trees.Path) -> Any:
        if not isinstance(value, Tensor | np.ndarray):
            return value
        if id(value) not in done:
            done[id(value)] = convert(value), value
        return done[id(value)][0]

    return trees.fold(state, once)


def load_on_host(path: FilePath) -> dict[str, Any]:
    """`load`, with NumPy arrays for tensors."""
    state: dict[str, Any] = map_tensors(
        open_weights(path), lambda array: marked(mapped.read(array), mark_of(array))
    )
    return state


def copy_to_host(value: Tensor | NDArray[Any]) -> NDArray[Any]:
    if isinstance(value, Tensor):
        deferred.compute([value._array])
    return marked(value.numpy() if isinstance(value, Tensor) else value.copy(), mark_of(value))


def to_device(state: Any, device: DeviceLike, dtype: DTypeLike | None) -> Any:
    """`dtype` is that of `load`."""

    def upload(array: NDArray[Any]) -> Tensor:
        place, stored = backend.device(device), mapped.dtype_of(array)
        wanted = float32_if_narrow(stored) if dtype is None else dtype
        if wanted is None or wanted is AS_STORED or not holds_floats(stored):
            wanted = natural_dtype(stored, place)
        return marked(wrap(mapped.to_device(array, place, as_dtype(wanted))), mark_of(array))

    return map_tensors(state, upload)


def load(
    path: FilePath, device: DeviceLike = None, dtype: DTypeLike | None = None
) -> dict[str, Any]:
    """What `save` wrote, or the tensors of a safetensors or PyTorch file, of an index of shards, or
    of a model's folder. Narrow dtypes are widened.

    With a `dtype`, all floats get that one. With "auto", 16-bit floats stay as they are stored.
    """
    if isinstance(dtype, str) and dtype == AS_STORED:
        dtype = AS_STORED
    elif dtype is not None and not is_floating(dtype := as_dtype(dtype)):
        raise TypeError(
            f'load converts floats to other floats or leaves them "auto", not to {dtype}'
        )
    state: dict[str, Any] = to_device(open_weights(path), device, dtype)
    return state
