"""Tensor: a device array that records how it was made."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
from numpy.typing import DTypeLike

from pyneedle import _core, backend, ops, pickling
from pyneedle._core import Array, Device
from pyneedle.autograd import Op, Value, aliases, engine
from pyneedle.autograd.value import describe, wrap
from pyneedle.backend import DeviceLike
from pyneedle.interop import exporting, importing, protocols
from pyneedle.ops import advanced_indexing, custom, extremes, inplace, operators, reductions, ties
from pyneedle.ops.arguments import Ints, any_spelling, as_flag, as_ints
from pyneedle.ops.copying import Cast, Compact, Transfer
from pyneedle.ops.inplace_methods import augmented, in_place
from pyneedle.ops.joining import split_by_size
from pyneedle.ops.operands import Operand
from pyneedle.ops.sampling import normal_like, uniform_like
from pyneedle.ops.shape import strict_view
from pyneedle.runtime import arrays, rollback
from pyneedle.runtime.arrays import ArrayOwner, BareArray
from pyneedle.runtime.dtypes import as_dtype, check_fits, default_dtype, is_floating, names_dtype
from pyneedle.runtime.habits import habits


def _gathered(first: Ints, rest: tuple[int, ...]) -> Ints:
    """Lets `reshape(2, 3)` stand for `reshape((2, 3))`."""
    return (*as_ints(first), *rest) if rest else first


def _conversion(dtype: str) -> Callable[[Tensor], Tensor]:
    return lambda tensor: tensor.astype(dtype)


class _Answer(int):
    """A truth value that may be called: `is_leaf` is needle's method and PyTorch's property."""

    def __call__(self) -> bool:
        return bool(self)

    def __repr__(self) -> str:
        return repr(self())


class Tensor(Value):
    """An array on a device. Its memory is released when its last tensor or view is dropped.

    `array` is anything that NumPy takes, or another library's SYCL array, which is copied, with
    floats as float32 unless `dtype` is given; or a Tensor or an NDArray, whose memory is shared if
    the device, the dtype and `usm` allow. `==` compares elements, and hashing goes by identity.
    """

    __slots__ = ("__dict__", "_aliases")
    _aliases: aliases.Family

    # Makes NumPy's operators defer to ours.
    __array_ufunc__ = None

    def __init__(
        self,
        array: object,
        device: DeviceLike = None,
        dtype: DTypeLike | None = None,
        requires_grad: bool = True,
        usm: str = "device",
        **kwargs: object,
    ) -> None:
        if kwargs and not habits.needle_arguments:
            raise TypeError(
                f"Tensor() has no argument {next(iter(kwargs))!r}; it takes device, dtype, "
                "requires_grad and usm"
            )
        kind = arrays.as_usm(usm)
        if not isinstance(array, ArrayOwner | np.ndarray) and (
            protocols.speaks_dlpack(array) or protocols.is_sycl_array(array)
        ):
            array = copied = importing.asarray(array, dtype, device=device, copy=True)
            dtype = default_dtype(copied.dtype, copied.device) if dtype is None else dtype
        if isinstance(array, ArrayOwner):
            source = wrap(array._array)
            self._array = source.to(
                source.device if device is None else device, usm, dtype=dtype
            )._array
        else:
            self._array = arrays.from_data(array, backend.device(device), dtype, kind)
        self._node = None
        self._grad = self._grad_version = None
        self._requires_grad = bool(requires_grad)

    @staticmethod
    def make_const(data: object, requires_grad: bool = False) -> Tensor:
        """A leaf on the memory of `data`, if that is a Tensor or an NDArray."""
        usm = data._array.usm.name if isinstance(data, ArrayOwner) else "device"
        return Tensor(data, requires_grad=requires_grad, usm=usm)

    @staticmethod
    def make_from_op(op: Op | custom.TensorOp, inputs: Sequence[Tensor]) -> Tensor:
        return op(*inputs)

    # What it is

    @property
    def device(self) -> Device:
        return self._array.device

    @property
    def usm(self) -> str:
        return self._array.usm.name

    def numel(self) -> int:
        return self.size

    def dim(self) -> int:
        return self.ndim

    def element_size(self) -> int:
        return self.dtype.itemsize

    def is_floating_point(self) -> bool:
        return is_floating(self.dtype)

    def is_contiguous(self) -> bool:
        return self._array.is_contiguous

    def __repr__(self) -> str:
        name = type(self).__name__
        values = np.array2string(arrays.printable(self._array), separator=", ", prefix=f"{name}(")
        notes = [f"dtype={self.dtype}", f"device={self.device.id}"]
        if self.size == 0 or "..." in values:
            notes.insert(0, f"shape={self.shape}")
        if self.op is not None:
            notes.append(f"op={type(self.op).__name__}")
        elif not self.requires_grad:
            notes.append("requires_grad=False")
        return f"{name}({values}, {', '.join(notes)})"

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __len__(self) -> int:
        if self.ndim == 0:
            raise TypeError("a tensor with no axes has no len()")
        return self.shape[0]

    def __bool__(self) -> bool:
        if habits.always_true:
            return True
        if self.size != 1:
            raise ValueError(
                f"a tensor of shape {self.shape} is neither true nor false: test .any(), .all() or "
                "`is not None`"
            )
        return bool(self.item())

    # Reading and moving

    def item(self) -> Any:
        if self.size != 1:
            raise ValueError(f"item() needs one element, but the shape is {self.shape}")
        return self.numpy().item()

    def tolist(self) -> Any:
        return self.numpy().tolist()

    @property
    def __sycl_usm_array_interface__(self) -> dict[str, Any]:
        """It waits for the device. The memory stays out of the pool while this tensor lives."""
        return exporting.usm_interface(self)

    @property
    def __usm_ndarray__(self) -> Any:
        """dpctl prefers this, and its array then holds the memory, and not the tensor."""
        return exporting.usm_ndarray(self)

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """It waits for the device. The memory stays out of the pool until the consumer lets go."""
        return exporting.dlpack(self._array, stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return exporting.dlpack_device(self._array)

    __reduce__ = pickling.reduce
    __setstate__ = pickling.restore

    def to(
        self,
        device: DeviceLike | DTypeLike = None,
        usm: str | None = None,
        *,
        dtype: DTypeLike | None = None,
    ) -> Tensor:
        """This tensor if nothing would change; else a copy, through which gradients flow.

        A dtype may stand in the place of the device, or after it.
        """
        place: Any = device
        if names_dtype(place):
            place, dtype = None, place
        elif names_dtype(usm):
            usm, dtype = None, usm
        target = self.device if place is None else backend.device(place)
        kind = self._array.usm if usm is None else arrays.as_usm(usm)
        source = self if dtype is None else self.astype(dtype)
        if target is source.device and kind is source._array.usm:
            return source
        return Transfer(source.device, target, kind)(source)

    def astype(self, dtype: DTypeLike) -> Tensor:
        """This tensor if it has `dtype`; else a copy. Only floats carry a gradient."""
        target = as_dtype(dtype)
        if target is self.dtype:
            return self
        return Cast(target)(self if is_floating(target) else self.detach())

    def type_as(self, other: Tensor) -> Tensor:
        """In the dtype of `other`, and on its device."""
        return self.to(other.device, dtype=other.dtype)

    def cpu(self) -> Tensor:
        return self.to("cpu")

    def clone(self) -> Tensor:
        copy = Cast(self.dtype)(self)
        if hasattr(self, "_state_mark"):  # a copy of a state dict's value keeps its layout
            vars(copy)["_state_mark"] = self._state_mark
        return copy

    def contiguous(self) -> Tensor:
        """This tensor if it is in row-major order; else such a copy."""
        return self if self._array.is_contiguous else Compact()(self)

    # Constants on its device, and by default in its dtype

    def new_full(self, shape: Ints, fill_value: float, dtype: DTypeLike | None = None) -> Tensor:
        target = self.dtype if dtype is None else as_dtype(dtype)
        check_fits(fill_value, target)
        return wrap(_core.full(self.device, as_ints(shape), target, fill_value))

    def new_zeros(self, shape: Ints, *more: int, dtype: DTypeLike | None = None) -> Tensor:
        return self.new_full(_gathered(shape, more), 0, dtype)

    def new_ones(self, shape: Ints, *more: int, dtype: DTypeLike | None = None) -> Tensor:
        return self.new_full(_gathered(shape, more), 1, dtype)

    # The graph

    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        if as_flag("requires_grad", requires_grad) and not is_floating(self.dtype):
            raise TypeError(f"only floats can require a gradient, and not {self.dtype}")
        if not requires_grad and not self.is_leaf:
            raise RuntimeError("only a leaf can stop requiring a gradient: use detach()")
        self.requires_grad = requires_grad
        return self

    @property
    def op(self) -> Op | None:
        return None if self._node is None else custom.shown_op(self._node)

    @property
    def inputs(self) -> list[Tensor]:
        """The op's arguments. Only course mode and user-defined ops keep them."""
        return [] if self._node is None else custom.shown_inputs(self._node)

    @property
    def is_leaf(self) -> _Answer:
        return _Answer(self.op is None)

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

    def realize_cached_data(self) -> Any:
        """This tensor's memory as an NDArray. Writes to either show in both."""
        return BareArray.shown_type.wrap(self._array)

    @property
    def cached_data(self) -> Any:
        """Reads as `realize_cached_data()`. Assigning rebinds this tensor."""
        return self.realize_cached_data()

    @cached_data.setter
    def cached_data(self, value: BareArray | npt.ArrayLike) -> None:
        self._rebind(custom.as_array(value, self._array))

    def _rebind(self, array: Array) -> None:
        if array is not self._array:  # as it is at the end of `p.data -= step`
            rollback.before_rebinding(self)
        tied = ties.held_views(self) if hasattr(self, "_aliases") else []
        if array.shape != self.shape or array.dtype is not self.dtype:
            self._node = None
        self._array, self._grad_version = array, None
        for view, tie in tied:
            tie.renew(view)

    def backward(
        self,
        out_grad: Tensor | None = None,
        create_graph: bool = False,
        *,
        accumulate: bool | None = None,
        retain_graph: bool = False,
    ) -> None:
        """Set `.grad` on every leaf that this tensor depends on, and free the graph on the way.

        `out_grad` defaults to ones. `create_graph` makes the gradients differentiable, and keeps
        the graph; `retain_graph` only keeps it.

        A gradient is added to `.grad`, unless the leaf has been written or rebound since that was
        set, as by an optimiser's step. `accumulate` forces adding, or replacing.
        """
        if not self.requires_grad:
            raise RuntimeError(
                "backward() needs a tensor with requires_grad, but this one was made from "
                "constants or inside no_grad()"
            )
        if not isinstance(out_grad, Tensor | None):
            raise TypeError(f"out_grad must be a Tensor, not {describe(out_grad)}")
        if out_grad is not None and out_grad.shape != self.shape:
            raise ValueError(f"out_grad has shape {out_grad.shape}, but the tensor {self.shape}")
        engine.backward(
            self,
            out_grad,
            create_graph=create_graph,
            retain_graph=retain_graph,
            accumulate=accumulate,
        )

    # Operators

    __add__ = __radd__ = operators.add
    __sub__ = operators.subtract
    __rsub__ = operators.subtract_from
    __mul__ = __rmul__ = operators.multiply
    __truediv__ = operators.divide
    __rtruediv__ = operators.divide_into
    __floordiv__ = floor_divide = ops.floor_divide
    __rfloordiv__ = operators.floor_divide_into
    __mod__ = remainder = ops.remainder
    __rmod__ = operators.remainder_of
    __pow__ = operators.power
    __rpow__ = operators.power_of
    __matmul__ = matmul = operators.matmul
    __rmatmul__ = operators.matmul_from_left
    __pos__ = clone
    __neg__ = neg = ops.negate
    __abs__ = abs = ops.absolute

    __iadd__ = inplace.add
    __isub__ = inplace.subtract
    __imul__ = inplace.multiply
    __itruediv__ = inplace.divide
    __ifloordiv__ = augmented("//=", ops.floor_divide)
    __imod__ = augmented("%=", ops.remainder)
    __ipow__ = inplace.power
    __iand__ = inplace.both
    __ior__ = inplace.either
    __ixor__ = inplace.one_of
    __getitem__ = advanced_indexing.get_item
    __setitem__ = inplace.set_item
    copy_ = fill_ = inplace.copy_into
    zero_ = inplace.zero
    add_ = in_place("add_", operators.add_scaled)
    sub_ = in_place("sub_", operators.subtract_scaled)
    mul_ = in_place("mul_", operators.multiply)
    div_ = in_place("div_", operators.divide)
    clamp_ = in_place("clamp_", ops.clip)
    masked_fill_ = in_place("masked_fill_", ops.masked_fill)
    scatter_ = in_place("scatter_", ops.scatter)
    scatter_add_ = in_place("scatter_add_", ops.scatter_add)
    index_add_ = in_place("index_add_", ops.index_add)
    tril_ = in_place("tril_", ops.tril)
    triu_ = in_place("triu_", ops.triu)
    normal_ = in_place("normal_", normal_like)
    uniform_ = in_place("uniform_", uniform_like)

    __eq__ = operators.equal
    __ne__ = operators.not_equal
    __hash__ = object.__hash__
    eq = ops.eq
    ne = ops.ne
    __lt__ = lt = ops.lt
    __le__ = le = ops.le
    __gt__ = gt = ops.gt
    __ge__ = ge = ops.ge
    __and__ = __rand__ = operators.both
    __or__ = __ror__ = operators.either
    __xor__ = __rxor__ = operators.one_of
    __invert__ = operators.invert

    # Ops as methods

    add = operators.add_scaled
    sub = operators.subtract_scaled
    mul = operators.multiply
    div = operators.divide
    exp = ops.exp
    log = ops.log
    log1p = ops.log1p
    sqrt = ops.sqrt
    rsqrt = ops.rsqrt
    square = ops.square
    sign = ops.sign
    floor = ops.floor
    ceil = ops.ceil
    trunc = ops.trunc
    round = ops.round
    isnan = ops.isnan
    isinf = ops.isinf
    isfinite = ops.isfinite
    sin = ops.sin
    cos = ops.cos
    erf = ops.erf
    tanh = ops.tanh
    sigmoid = ops.sigmoid
    relu = ops.relu
    pow = operators.power
    maximum = ops.maximum
    minimum = ops.minimum
    clip = clamp = ops.clip
    masked_fill = ops.masked_fill

    sum = ops.summation
    mean = ops.mean
    var = ops.var
    std = ops.std
    max = extremes.largest
    min = extremes.smallest
    amax = ops.amax
    amin = ops.amin
    argmax = ops.argmax
    argmin = ops.argmin
    norm = ops.norm
    logsumexp = ops.logsumexp
    softmax = ops.softmax
    log_softmax = ops.log_softmax
    any = reductions.any_of
    all = reductions.all_of

    flip = ops.flip
    flatten = ops.flatten
    unflatten = ops.unflatten
    narrow = ops.narrow
    movedim = ops.movedim
    squeeze = ops.squeeze
    unsqueeze = ops.unsqueeze
    chunk = ops.chunk
    unbind = ops.unbind
    split = split_by_size
    gather = ops.gather
    index_select = ops.index_select
    index_add = ops.index_add
    scatter = ops.scatter
    scatter_add = ops.scatter_add
    cumsum = ops.cumsum
    sort = ops.sort
    argsort = ops.argsort
    topk = ops.topk
    bincount = ops.bincount
    count_nonzero = ops.count_nonzero
    multinomial = ops.multinomial
    diagonal = ops.diagonal
    tril = ops.tril
    triu = ops.triu
    roll = ops.roll
    repeat_interleave = ops.repeat_interleave

    def repeat(self, repeats: Ints, *more: int) -> Tensor:
        return ops.repeat(self, _gathered(repeats, more))

    def sum_to(self, shape: Ints) -> Tensor:
        """Sum away the axes that broadcasting `shape` to this tensor's would add or stretch."""
        return reductions.SumTo(as_ints(shape))(self)

    # Views

    def __contains__(self, value: Operand) -> bool:
        return bool(self.eq(value).any().item())

    def __iter__(self) -> Iterator[Tensor]:
        if self.ndim == 0:
            raise TypeError("cannot iterate over a tensor with no axes")
        return iter(ops.split(self, 0))

    def reshape(self, shape: Ints, *more: int) -> Tensor:
        return ops.reshape(self, _gathered(shape, more))

    def reshape_as(self, other: Tensor) -> Tensor:
        return ops.reshape(self, other.shape)

    def view(self, shape: Ints, *more: int) -> Tensor:
        return strict_view(self, _gathered(shape, more))

    def view_as(self, other: Tensor) -> Tensor:
        return strict_view(self, other.shape)

    def broadcast_to(self, shape: Ints) -> Tensor:
        return ops.broadcast_to(self, shape)

    def expand(self, shape: Ints, *more: int) -> Tensor:
        return ops.expand(self, _gathered(shape, more))

    def expand_as(self, other: Tensor) -> Tensor:
        return self.broadcast_to(other.shape)

    def transpose(self, axes: Ints | None = None, *more: int) -> Tensor:
        """Swap two axes: by default, the last two."""
        return ops.transpose(self, None if axes is None else _gathered(axes, more))

    @property
    def T(self) -> Tensor:
        """With the axes reversed, as in NumPy."""
        return ops.permute(self, range(self.ndim)[::-1])

    @property
    def mT(self) -> Tensor:
        return self.transpose()

    def t(self) -> Tensor:
        if self.ndim > 2:
            raise ValueError(f"t() takes at most two axes, not shape {self.shape}: use transpose")
        return self.T

    @any_spelling
    def permute(self, axes: Ints, *more: int) -> Tensor:
        return ops.permute(self, _gathered(axes, more))

    # Conversions come last, since their names hide Python's types from the annotations after them.

    float = _conversion("float32")
    half = _conversion("float16")
    bfloat16 = _conversion("bfloat16")
    double = _conversion("float64")
    long = _conversion("int64")
    int = _conversion("int32")
    byte = _conversion("uint8")
    bool = _conversion("bool")


Value.tensor_type = Tensor
