"""Reads pickles of plain values and numeric arrays. Nothing that a pickle names is ever called.

NumPy's few names resolve to the stand-ins below, which only take notes; any other is refused.
"""

from __future__ import annotations

import io
import pickle
import pickletools
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray


def as_text(value: object) -> str:
    """Python 2's strings arrive as bytes."""
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


class _DType:
    def __init__(self, code: object, *_flags: object) -> None:
        self.code, self.byte_order = as_text(code), "="

    def __setstate__(self, state: tuple[object, ...]) -> None:
        self.byte_order = as_text(state[1])

    def build(self) -> np.dtype[Any]:
        name = self.byte_order + self.code
        if not re.fullmatch("[<>=|][biuf][1248]", name):
            raise ValueError(f"it holds an array of {self.code!r}, and not of numbers")
        return np.dtype(name)


def _from_buffer(data: bytes, dtype: _DType, shape: Any, order: Any) -> NDArray[Any]:
    return np.frombuffer(data, dtype.build()).reshape(shape, order=order)


class _Array:
    """`np.asarray` gives its values."""

    def __init__(self, *_placeholder: object) -> None:
        self.values: NDArray[Any] = np.empty(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, is_fortran, data = state[-4:]
        self.values = _from_buffer(data, dtype, shape, "F" if is_fortran else "C")

    def __array__(self, dtype: None = None, copy: None = None) -> NDArray[Any]:
        return self.values


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # Lambdas, made anew, so that a pickle gets hold of no object that outlives it.
        match module.replace("._core", ".core"), name:
            case ("numpy.core.multiarray", "_reconstruct") | ("numpy", "ndarray"):
                return lambda *_: _Array()
            case "numpy", "dtype":
                return lambda *arguments: _DType(*arguments)
            case "numpy.core.numeric", "_frombuffer":
                return lambda *arguments: _from_buffer(*arguments)
            case "numpy.core.multiarray", "scalar":
                return lambda dtype, data: _from_buffer(data, dtype, (), "C").item()
            case "_codecs", "encode":  # how Python 3 writes bytes for Python 2
                return lambda text, _encoding: text.encode("latin-1")
        raise ValueError(f"it asks to run {module}.{name}, and only numbers and arrays are loaded")


def load_plain_pickle(data: bytes) -> Any:
    # The unpickler allocates whatever a length or a memo index claims, so check these first.
    try:
        for count, (opcode, argument, _) in enumerate(pickletools.genops(data)):
            if opcode.name.endswith("PUT") and int(argument or 0) > count + 1:
                raise ValueError(f"memo index {argument} is out of range")
    except ValueError as error:
        raise ValueError(f"it is cut short or is no pickle ({error})") from None
    try:
        return _Unpickler(io.BytesIO(data), encoding="bytes").load()
    except ValueError:
        raise
    except Exception as error:  # a damaged pickle can raise almost anything
        raise ValueError(f"the pickle is damaged ({error})") from None
