"""NDArray: needle's strided array, on the runtime's."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from pyneedle import _core, backend
from pyneedle._core import Array, Opcode, Reduction
from pyneedle.backend import DeviceLike
from pyneedle.ndarray.calls import Handle
from pyneedle.ndarray.devices import BackendDevice
from pyneedle.runtime import arrays, indexing, products
from pyneedle.runtime.arrays import Shape
from pyneedle.runtime.dtypes import DType, dtype_or_float32, is_floating

Ints = int | Sequence[int]
HostArray = np.ndarray[Any, DType]
_Unary = Callable[["NDArray"], "NDArray"]
_Binary = Callable[["NDArray", Any], "NDArray"]
_NUMBERS = (int, float, np.generic)


def _ints(first: Ints, *more: int) -> Shape:
    values = (first, *more) if isinstance(first, int | np.integer) else (*first, *more)
    return tuple(map(operator.index, values))


def _as_slice(part: Any) -> Any:
    return slice(part, operator.index(part) + 1 or None) if hasattr(part, "__index__") else part


def apply(op: Opcode, *operands: Array | float) -> NDArray:
    # The runtime keeps its inputs' memory order, but needle programs count on compact results.
    return NDArray.wrap(_core.elementwise(op, operands).contiguous())


def _unary(op: Opcode) -> _Unary:
    return lambda self: apply(op, self._array)


def _binary(op: Opcode, reflected: bool = False) -> _Binary:
    def method(self: NDArray, other: Any) -> NDArray:
        if not isinstance(other, (NDArray, np.ndarray, list, tuple, *_NUMBERS)):
            return NotImplemented  # type: ignore[no-any-return]
        operands = (self._array, self._operand(other))
        return apply(op, *(operands[::-1] if reflected else operands))

    return method


def _float_result(method: _Binary, default: DTypeLike | None) -> _Binary:
    """`method`, with its result in its array's dtype if that is a float; else in `default`."""

    def converted(self: NDArray, other: Any) -> NDArray:
        result = method(self, other)
        dtype = self.dtype if is_floating(self.dtype) else default
        if result is NotImplemented or dtype is None or result.dtype == dtype:
            return result
        return result.astype(dtype)

    return converted


def _comparison(op: Opcode) -> _Binary:
    return _float_result(_binary(op), "float32")


def _augmented(op: Opcode) -> _Binary:
    """`a += b` makes a new array, as in needle, and keeps a's precision, as in NumPy."""
    return _float_result(_binary(op), None)


class NDArray(arrays.BareArray):
    """An array on a device, outside any graph: what `Tensor.cached_data` is.

    The constructor copies `other`, as float32 unless `dtype` is given. Unlike in NumPy, an integer
    index keeps its axis, comparisons give floats, and strides count elements.
    """

    __slots__ = ()
    # Makes NumPy's operators defer to ours.
    __array_priority__ = 1000

    def __init__(
        self, other: object, device: DeviceLike = None, dtype: DTypeLike | None = None
    ) -> None:
        dtype = dtype_or_float32(dtype)
        if isinstance(other, NDArray):
            source = other._array if other.dtype is dtype else other._array.copy(dtype)
            target = source.device if device is None else backend.device(device)
            self._array = source.transfer(target, _core.UsmKind.device)
        else:
            self._array = arrays.from_numpy(other, backend.device(device), dtype)

    compact_strides = staticmethod(arrays.compact_strides)

    @staticmethod
    def make(
        shape: Ints,
        strides: Sequence[int] | None = None,
        device: DeviceLike = None,
        handle: Handle | None = None,
        offset: int = 0,
        dtype: DTypeLike | None = None,
    ) -> NDArray:
        """A view of `handle`; without one, of a new, uninitialised buffer."""
        shape = _ints(shape)
        if handle is None:
            element = dtype_or_float32(dtype)
            handle = Handle(_core.empty(backend.device(device), shape, element))
        strides = NDArray.compact_strides(shape) if strides is None else _ints(strides)
        view = handle.view(shape, strides, offset)
        if device is not None and backend.device(device) is not view.device:
            raise ValueError(f"the handle is on {view.device.id}, not on {device}")
        return NDArray.wrap(view)

    # What it is

    @property
    def device(self) -> BackendDevice:
        return BackendDevice.of(self._array.device)

    @property
    def _offset(self) -> int:
        return self._array.offset

    @property
    def _handle(self) -> Handle:
        return Handle(self._array)

    _shape, _strides, _device = arrays.ArrayOwner.shape, arrays.ArrayOwner.strides, device

    def is_compact(self) -> bool:
        """Whether it is row-major, and spans its whole buffer."""
        return self._array.is_contiguous and self.size == self._handle.size

    def __len__(self) -> int:
        if self.ndim == 0:
            raise TypeError("an array with no axes has no length")
        return self.shape[0]

    # Reading and moving

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __str__(self) -> str:
        return str(self.numpy())

    def __repr__(self) -> str:
        return f"NDArray({self}, device={self.device})"

    def __reduce__(self) -> tuple[type[NDArray], tuple[HostArray, BackendDevice, DType]]:
        return NDArray, (self.numpy(), self.device, self.dtype)

    def to(self, device: DeviceLike) -> NDArray:
        """This array if it is there already; else a copy."""
        target = backend.device(device)
        return self if target is self._array.device else NDArray(self, target, self.dtype)

    def astype(self, dtype: DTypeLike) -> NDArray:
        """A compact copy."""
        result = NDArray.make(self.shape, device=self._array.device, dtype=dtype)
        result._array.assign(self._array)
        return result

    def copy(self) -> NDArray:
        return self.astype(self.dtype)

    def compact(self) -> NDArray:
        return self if self.is_compact() else self.copy()

    # Views

    def as_strided(self, shape: Sequence[int], strides: Sequence[int]) -> NDArray:
        return NDArray.make(shape, strides, handle=self._handle, offset=self._offset)

    def reshape(self, new_shape: Ints, *more: int) -> NDArray:
        """A view where the strides allow one, as they do in a compact array; else a copy."""
        return NDArray.wrap(self._array.reshape(_ints(new_shape, *more)))

    def permute(self, new_axes: Sequence[int]) -> NDArray:
        return NDArray.wrap(self._array.permute(_ints(new_axes)))

    def swapaxes(self, axis1: int, axis2: int) -> NDArray:
        return NDArray.wrap(self._array.swap_axes(axis1, axis2))

    def transpose(self, axes: Ints | None = None, *more: int) -> NDArray:
        """NumPy's: a permutation, which by default reverses the axes."""
        return self.permute(range(self.ndim)[::-1] if axes is None else _ints(axes, *more))

    @property
    def T(self) -> NDArray:
        return self.transpose()

    def broadcast_to(self, new_shape: Ints) -> NDArray:
        return NDArray.wrap(self._array.broadcast_to(_ints(new_shape)))

    @property
    def flat(self) -> NDArray:
        """The elements along one axis. Assigning to them writes to this array."""
        return self.reshape(self.size) if self._array.is_contiguous else _Flattened(self)

    def process_slice(self, sl: slice, dim: int) -> slice:
        """`sl` with its defaults filled in, and its ends counted from the start of axis `dim`."""
        start, stop, step = sl.indices(self.shape[dim])
        if step < 0:
            raise ValueError(f"the step must be positive, but is {step}")
        return slice(start, stop, step)

    def _view(self, index: Any) -> Array:
        parts = index if isinstance(index, tuple) else (index,)
        if any(isinstance(part, NDArray | np.ndarray | list) for part in parts):
            raise TypeError("an NDArray's index holds integers and slices; a Tensor's takes arrays")
        if self.ndim == 0 and any(part is not None and part is not Ellipsis for part in parts):
            return self.reshape(1)._view(index)  # needle's sum over all axes has one axis
        view = indexing.view(self._array, parts)
        # That checked every integer's range. Now each becomes a slice, which keeps its axis.
        if any(hasattr(part, "__index__") for part in parts):
            return indexing.view(self._array, tuple(map(_as_slice, parts)))
        return view

    def __getitem__(self, index: Any) -> NDArray:
        return NDArray.wrap(self._view(index))

    def __setitem__(self, index: Any, value: object) -> None:
        """From a number, from as many elements in any shape, or from an array that broadcasts.

        `index` may also be a mask of this array's shape, such as `a > 0`, if `value` is a number.
        """
        if isinstance(index, NDArray) and index.shape == self.shape and isinstance(value, _NUMBERS):
            choice = (index._array, self._operand(value), self._array)
            _core.elementwise(Opcode.where, choice, self._array)
            return
        target, source = self._view(index), self._operand(value)
        if isinstance(source, Array) and source.size == target.size:
            source = source.reshape(target.shape)
        target.assign(source)

    def fill(self, value: float) -> None:
        self[...] = value

    def flip(self, axes: Ints | None = None) -> NDArray:
        """A compact copy, reversed along `axes`."""
        view = self._array
        for axis in range(self.ndim) if axes is None else _ints(axes):
            if not -self.ndim <= axis < self.ndim:
                raise ValueError(f"axis {axis} is out of range for shape {self.shape}")
            view = view.slice(axis, self.shape[axis] - 1, self.shape[axis], -1)
        return NDArray.wrap(view).copy()

    def pad(self, axes: Sequence[Sequence[int]]) -> NDArray:
        """A copy with zeros around it. `axes` holds a (before, after) pair for each axis."""
        if len(axes) != self.ndim or any(len(pair) != 2 or min(pair) < 0 for pair in axes):
            raise ValueError(f"pad needs two counts >= 0 for each axis of {self.shape}, not {axes}")
        margins = list(zip(axes, self.shape, strict=True))
        result = self.device.full(tuple(n + sum(pair) for pair, n in margins), 0, self.dtype)
        result[tuple(slice(pair[0], pair[0] + n) for pair, n in margins)] = self
        return result

    # Arithmetic

    def _operand(self, value: object) -> Array | float:
        if isinstance(value, NDArray):
            return value._array
        if isinstance(value, _NUMBERS):
            number = value.item() if isinstance(value, np.generic) else value
            if not isinstance(number, int | float):
                raise TypeError(f"an array holds real numbers, not {value!r}")
            return number
        return arrays.to_meet(value, self._array)

    __add__ = __radd__ = _binary(Opcode.add)
    __mul__ = __rmul__ = _binary(Opcode.multiply)
    __sub__, __rsub__ = _binary(Opcode.subtract), _binary(Opcode.subtract, reflected=True)
    __truediv__, __rtruediv__ = _binary(Opcode.divide), _binary(Opcode.divide, reflected=True)
    __pow__, __rpow__ = _binary(Opcode.power), _binary(Opcode.power, reflected=True)
    __iadd__, __isub__ = _augmented(Opcode.add), _augmented(Opcode.subtract)
    __imul__, __itruediv__ = _augmented(Opcode.multiply), _augmented(Opcode.divide)
    __eq__ = _comparison(Opcode.equal)  # type: ignore[assignment]
    __ne__ = _comparison(Opcode.not_equal)  # type: ignore[assignment]
    __lt__, __le__ = _comparison(Opcode.less), _comparison(Opcode.less_equal)
    __gt__, __ge__ = _comparison(Opcode.greater), _comparison(Opcode.greater_equal)
    __neg__, __abs__ = _unary(Opcode.negative), _unary(Opcode.absolute)
    log, exp = _unary(Opcode.log), _unary(Opcode.exp)
    tanh, sqrt = _unary(Opcode.tanh), _unary(Opcode.sqrt)

    def maximum(self, other: object) -> NDArray:
        return apply(Opcode.maximum, self._array, self._operand(other))

    def minimum(self, other: object) -> NDArray:
        return apply(Opcode.minimum, self._array, self._operand(other))

    def __matmul__(self, other: object) -> NDArray:
        right = self._operand(other)
        if not isinstance(right, Array):
            raise ValueError(f"@ needs two arrays, but got the number {other}")
        return NDArray.wrap(products.matmul(self._array, right).contiguous())

    def __rmatmul__(self, other: object) -> NDArray:
        return NDArray.wrap(arrays.to_meet(other, self._array)) @ self

    def _reduce(self, op: Reduction, axis: Ints | None, keepdims: bool, out: None) -> NDArray:
        # `out` is there because np.sum(a) and its kin pass it on to the method.
        if out is not None:
            raise TypeError(f"{op.name} does not write to `out`")
        axes = range(self.ndim) if axis is None else _ints(axis)
        return NDArray.wrap(_core.reduce(op, self._array, tuple(axes), keepdims).contiguous())

    def sum(self, axis: Ints | None = None, keepdims: bool = False, out: None = None) -> NDArray:
        return self._reduce(Reduction.sum, axis, keepdims, out)

    def max(self, axis: Ints | None = None, keepdims: bool = False, out: None = None) -> NDArray:
        return self._reduce(Reduction.max, axis, keepdims, out)

    def min(self, axis: Ints | None = None, keepdims: bool = False, out: None = None) -> NDArray:
        return self._reduce(Reduction.min, axis, keepdims, out)


class _Flattened(NDArray):
    """A flat copy of a strided array, which passes assignments on to it."""

    __slots__ = ("_source",)

    def __init__(self, source: NDArray) -> None:
        self._source = source._array
        self._array = source.copy().reshape(source.size)._array

    def __setitem__(self, index: Any, value: object) -> None:
        shaped = self._array.reshape(self._source.shape)
        shaped.assign(self._source)
        super().__setitem__(index, value)
        self._source.assign(shaped)


BackendDevice.array_type = NDArray


arrays.BareArray.shown_type = NDArray
