"""Tensor: a device array that records how it was made."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pyneedle import _core, arrays, backend, ops
from pyneedle._core import Array, Device
from pyneedle.arrays import DType, Shape
from pyneedle.autograd import Op, Value, engine
from pyneedle.autograd.value import wrap
from pyneedle.backend import DeviceLike
from pyneedle.indexing import Index
from pyneedle.ops.arguments import Ints, as_ints, as_number
from pyneedle.ops.arithmetic import ScalarDiv, ScalarSub
from pyneedle.ops.reductions import SumTo
from pyneedle.ops.shape import Slice
from pyneedle.ops.unary import Cast, Transfer


def _gathered(first: Ints, rest: tuple[int, ...]) -> Ints:
    """Lets `reshape(2, 3)` stand for `reshape((2, 3))`."""
    return (*as_ints(first), *rest) if rest else first


class Tensor(Value):
    """An array on a device. Its memory is released when its last tensor or view is dropped.

    `array` is anything that NumPy takes, which is copied; or a Tensor, whose memory is shared if
    the device, the dtype and `usm` allow. As in needle, `==` and hashing go by identity.
    """

    __slots__ = ()
    # Makes NumPy's operators defer to ours.
    __array_ufunc__ = None

    def __init__(
        self,
        array: object,
        device: DeviceLike = None,
        dtype: DTypeLike | None = None,
        requires_grad: bool = True,
        usm: str = "device",
    ) -> None:
        kind = arrays.as_usm(usm)
        if isinstance(array, Tensor):
            source = array.detach()
            source = source if dtype is None else source.astype(dtype)
            self._array = source.to(device or source.device, usm)._array
        else:
            self._array = arrays.from_numpy(array, backend.device(device), dtype, kind)
        self._node = None
        self.grad = None
        self.requires_grad = bool(requires_grad)

    # What it is

    @property
    def shape(self) -> Shape:
        return self._array.shape

    @property
    def strides(self) -> Shape:
        """In elements."""
        return self._array.strides

    @property
    def ndim(self) -> int:
        return self._array.ndim

    @property
    def size(self) -> int:
        return self._array.size

    @property
    def dtype(self) -> DType:
        return self._array.dtype

    @property
    def device(self) -> Device:
        return self._array.device

    @property
    def usm(self) -> str:
        return self._array.usm.name

    def __repr__(self) -> str:
        values = np.array2string(self.numpy(), separator=", ", prefix="Tensor(")
        return f"Tensor({values}, dtype={self.dtype}, device={self.device.id})"

    # Reading and moving

    def numpy(self) -> NDArray[Any]:
        """A copy on the host. It waits for the device, and raises any error of queued work."""
        return arrays.to_numpy(self._array)

    def item(self) -> Any:
        if self.size != 1:
            raise ValueError(f"item() needs one element, but the shape is {self.shape}")
        return self.numpy().item()

    def __float__(self) -> float:
        return float(self.item())

    def to(self, device: DeviceLike, usm: str | None = None) -> Tensor:
        """This tensor if it is there already; else a copy, through which gradients flow."""
        target = backend.device(device)
        kind = self._array.usm if usm is None else arrays.as_usm(usm)
        if target is self.device and kind is self._array.usm:
            return self
        return Transfer(self.device, target, kind)(self)

    def astype(self, dtype: DTypeLike) -> Tensor:
        """This tensor if it has `dtype`; else a copy. Only floats carry a gradient."""
        target = arrays.as_dtype(dtype)
        if target is self.dtype:
            return self
        return Cast(target)(self if target.kind == "f" else self.detach())

    def clone(self) -> Tensor:
        return Cast(self.dtype)(self)

    # The graph

    @property
    def op(self) -> Op | None:
        return None if self._node is None else self._node.op

    @property
    def inputs(self) -> list[Tensor]:
        """The op's arguments. Only course mode keeps them."""
        return [] if self._node is None else self._node.shown_inputs()

    def is_leaf(self) -> bool:
        return self.op is None

    def detach(self) -> Tensor:
        """A tensor on the same memory, outside any graph."""
        return wrap(self._array)

    @property
    def data(self) -> Tensor:
        """Reads as `detach()`. Assigning rebinds this tensor to the value's memory."""
        return self.detach()

    @data.setter
    def data(self, value: Tensor) -> None:
        if not isinstance(value, Tensor) or value.dtype != self.dtype:
            got = value.dtype if isinstance(value, Tensor) else type(value).__name__
            raise TypeError(f".data must be given a Tensor of {self.dtype}, not {got}")
        self._rebind(value._array)

    def _rebind(self, array: Array) -> None:
        if array.shape != self.shape or array.dtype is not self.dtype:
            self._node = None
        self._array = array

    def backward(
        self,
        out_grad: Tensor | None = None,
        create_graph: bool = False,
        accumulate: bool = False,
        *,
        retain_graph: bool = False,
    ) -> None:
        """Set `.grad` on every leaf that this tensor depends on, and free the graph on the way.

        `out_grad` defaults to ones. `create_graph` makes the gradients differentiable, and keeps
        the graph; `retain_graph` only keeps it. `accumulate` adds to `.grad`.
        """
        if not self.requires_grad:
            raise RuntimeError(
                "backward() needs a tensor with requires_grad, but this one was made from "
                "constants or inside no_grad()"
            )
        if out_grad is None:
            out_grad = wrap(_core.full(self.device, (), self.dtype, 1).broadcast_to(self.shape))
        elif not isinstance(out_grad, Tensor):
            raise TypeError(f"out_grad must be a Tensor, not {type(out_grad).__name__}")
        elif out_grad.shape != self.shape:
            raise ValueError(f"out_grad has shape {out_grad.shape}, but the tensor {self.shape}")
        engine.backward(
            self,
            out_grad.to(self.device),
            create_graph=create_graph,
            retain_graph=retain_graph,
            accumulate=accumulate,
        )

    # Arithmetic

    def __add__(self, other: Tensor | float) -> Tensor:
        return ops.add(self, other) if isinstance(other, Tensor) else ops.add_scalar(self, other)

    def __sub__(self, other: Tensor | float) -> Tensor:
        if isinstance(other, Tensor):
            return ops.subtract(self, other)
        return ops.add_scalar(self, -as_number(other))

    def __mul__(self, other: Tensor | float) -> Tensor:
        if isinstance(other, Tensor):
            return ops.multiply(self, other)
        return ops.mul_scalar(self, other)

    def __truediv__(self, other: Tensor | float) -> Tensor:
        if isinstance(other, Tensor):
            return ops.divide(self, other)
        return ops.divide_scalar(self, other)

    def __pow__(self, other: Tensor | float) -> Tensor:
        if isinstance(other, Tensor):
            return ops.power(self, other)
        return ops.power_scalar(self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: float) -> Tensor:
        return ScalarSub(other)(self)

    def __rtruediv__(self, other: float) -> Tensor:
        return ScalarDiv(other)(self)

    def __neg__(self) -> Tensor:
        return ops.negate(self)

    def matmul(self, other: Tensor) -> Tensor:
        return ops.matmul(self, other)

    __matmul__ = matmul

    # Reductions

    def sum(self, axes: Ints | None = None, keepdims: bool = False) -> Tensor:
        return ops.Summation(axes, keepdims)(self)

    def mean(self, axes: Ints | None = None, keepdims: bool = False) -> Tensor:
        return ops.Mean(axes, keepdims)(self)

    def max(self, axes: Ints | None = None, keepdims: bool = False) -> Tensor:
        return ops.Max(axes, keepdims)(self)

    def min(self, axes: Ints | None = None, keepdims: bool = False) -> Tensor:
        return ops.Min(axes, keepdims)(self)

    def argmax(self, axis: int | None = None) -> Tensor:
        return ops.argmax(self, axis)

    def sum_to(self, shape: Ints) -> Tensor:
        """Sum away the axes that broadcasting `shape` to this tensor's would add or stretch."""
        return SumTo(as_ints(shape))(self)

    # Views

    def __getitem__(self, index: Index) -> Tensor:
        return Slice(index)(self)

    def __iter__(self) -> Iterator[Tensor]:
        if self.ndim == 0:
            raise TypeError("cannot iterate over a tensor with no axes")
        return (self[row] for row in range(self.shape[0]))

    def reshape(self, shape: Ints, *more: int) -> Tensor:
        return ops.reshape(self, _gathered(shape, more))

    def broadcast_to(self, shape: Ints) -> Tensor:
        return ops.broadcast_to(self, shape)

    def transpose(self, axes: Ints | None = None, *more: int) -> Tensor:
        """Swap two axes: by default, the last two."""
        return ops.transpose(self, None if axes is None else _gathered(axes, more))

    def permute(self, axes: Ints, *more: int) -> Tensor:
        return ops.permute(self, _gathered(axes, more))


Value.tensor_type = Tensor
