"""Writing into a tensor: item assignment, `+=` and the like.

A write that gradients must pass through gives the tensor, and each live view of it, a new node.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from pyneedle import _core
from pyneedle._core import Array, DTypeKind, Opcode, elementwise
from pyneedle.autograd import aliases, modes
from pyneedle.autograd.node import Node
from pyneedle.autograd.op import Gradients, Op
from pyneedle.autograd.value import Value, wrap
from pyneedle.ops import advanced_indexing, arithmetic, lookup, operators
from pyneedle.ops.arguments import as_number
from pyneedle.ops.operands import Operand, argument, as_operand, is_number, stored
from pyneedle.ops.selection import where
from pyneedle.runtime import arrays, indexing, rollback
from pyneedle.runtime.arrays import ArrayOwner, Shape
from pyneedle.runtime.dtypes import TABLE, as_dtype, check_fits, is_floating
from pyneedle.runtime.habits import habits

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor


class _Place(NamedTuple):
    """Where a view lies in its buffer."""

    shape: Shape
    strides: Shape
    offset: int

    @classmethod
    def of(cls, array: Array) -> _Place:
        return cls(array.shape, array.strides, array.offset)

    def without_repeats(self) -> _Place:
        pairs = zip(self.shape, self.strides, strict=True)
        return self._replace(shape=tuple(n if stride else min(n, 1) for n, stride in pairs))


class _Reread(Op):
    """What one view would show of a buffer of zeros, after the input was added through another."""

    def __init__(self, source: _Place, target: _Place, elements: int) -> None:
        self.source, self.target, self.elements = source, target, elements

    def compute(self, a: Array) -> Array:
        buffer = _core.full(a.device, (self.elements,), a.dtype, 0)
        once = self.source.without_repeats()
        buffer.as_strided(*once).assign(_core.sum_to(a, once.shape))
        return buffer.as_strided(*self.target)

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return (_Reread(self.target, self.source, self.elements)(grad),)


class Overwrite(Op):
    """A view, of its former self and the value that has been written to a region of its buffer."""

    def __init__(self, view: Array, region: Array, is_update: bool) -> None:
        # An update's value is made of the former one, which gets its gradient that way.
        self.is_update = is_update
        self.view, self.region = _Place.of(view), _Place.of(region)
        self.elements = view.buffer_bytes // view.dtype.itemsize

    def compute(self, view: Array, _value: Array) -> Array:
        return view

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        if self.view == self.region:
            is_cut_off = node.needs(0) and not self.is_update
            return stored(0, grad).broadcast_to(grad.shape) if is_cut_off else None, grad
        for_view = for_value = None
        if node.needs(0):
            written = _core.full(grad.device, (self.elements,), as_dtype(bool), 0)
            written.as_strided(*self.region).assign(1)
            for_view = where(wrap(written.as_strided(*self.view)), 0, grad)
        if node.needs(1):
            for_value = _Reread(self.view, self.region, self.elements)(grad)
        return for_view, for_value


def _is_recorded(target: Tensor, value: Tensor | float) -> bool:
    """Whether gradients must pass through this write. Refuses one where they cannot."""
    value_needs_grad = isinstance(value, Value) and value.requires_grad
    if not modes.thread.grad_enabled or not (target.requires_grad or value_needs_grad):
        return False
    if any(view.requires_grad and view.is_leaf() for view in aliases.family_of(target)):
        raise RuntimeError(
            "cannot write in place to a leaf that requires a gradient, or to a view of one: write "
            "inside no_grad() or to a clone(), or make the tensor with requires_grad=False"
        )
    return is_floating(target.dtype) or target.requires_grad


def _stand_in(tensor: Tensor) -> Tensor:
    """`tensor` with the history that it has now, whatever a write gives it later."""
    if not tensor.requires_grad:
        return tensor.detach()
    return tensor if tensor.is_leaf() else wrap(tensor._array, tensor._node)


def _write(
    target: Tensor, region: Array, value: Tensor | float, recorded: bool, is_update: bool = False
) -> None:
    """Assign to `region`, a view of `target`'s memory."""
    region.assign(argument(value))
    if not recorded:
        return
    source = _stand_in(value) if isinstance(value, Value) else stored(value, target)
    for view in aliases.family_of(target):
        overwrite = Overwrite(view._array, region, is_update)
        former, node = view._node, overwrite(_stand_in(view), source)._node
        if node is None:
            continue
        # In course mode a node hands its gradient to a tensor.
        if former is not None:
            former.owner = None
        if node.owner is not None:
            node.owner = weakref.ref(view)
        rollback.before_changing(view, "tie a tensor that outlives it to its graph")
        view._node, view.requires_grad = node, True


def _fitted(value: Tensor, shape: Shape) -> Tensor:
    """As in NumPy, a value may have leading axes of length one that its place lacks."""
    extra = value.ndim - len(shape)
    if extra > 0 and set(value.shape[:extra]) == {1}:
        return value.reshape(value.shape[extra:])
    return value


def _as_value(value: Operand, target: Tensor) -> Tensor | float:
    """Host data goes straight to the target's dtype, so that no id passes through a float32."""
    if is_number(value, target):
        number = as_number(value)
        check_fits(number, target.dtype)
        return number
    if isinstance(value, ArrayOwner):
        return as_operand(value, target)
    return wrap(arrays.from_data(value, target.device, target.dtype))


def set_item(a: Tensor, index: Any, value: Operand) -> None:
    """`a[index] = value`, broadcasting and converting the value."""
    index, operand = advanced_indexing.with_plain_integers(index), _as_value(value, a)
    recorded = _is_recorded(a, operand)
    if not advanced_indexing.is_advanced(index):
        region = indexing.view(a._array, index)
        fitted = _fitted(operand, region.shape) if isinstance(operand, Value) else operand
        _write(a, region, fitted, recorded)
        return
    if not isinstance(operand, Value):
        if isinstance(index, Value.tensor_type) and (index.dtype.kind, index.shape) == (
            "b",
            a.shape,
        ):
            # Spares the wait for the number of true elements.
            _write(a, a._array, where(index, stored(operand, a), _stand_in(a)), recorded)
            return
        operand = stored(operand, a)
    selection = advanced_indexing.select(a, index)
    table, row_axes, positions, order = selection
    spread = _fitted(operand, selection.shape).broadcast_to(selection.shape)
    rows = spread.permute([order.index(axis) for axis in range(len(order))])
    if recorded:
        _write(
            a, table._array, lookup.Scatter(row_axes)(_stand_in(table), rows, positions), recorded
        )
    else:
        _core.scatter(table._array, row_axes, positions._array, rows._array, False)


_KINDS: dict[type, DTypeKind] = {bool: DTypeKind.boolean, int: DTypeKind.integer}


def _check_dtype(symbol: str, a: Tensor, b: Tensor | float) -> None:
    """As NumPy does, refuse to drop a result's fraction, or to keep a number in a bool."""
    kind = TABLE[b.dtype].kind if isinstance(b, Value) else _KINDS.get(type(b), DTypeKind.floating)
    if (DTypeKind.floating if symbol == "/=" else kind) > TABLE[a.dtype].kind:
        other = b.dtype if isinstance(b, Value) else type(b).__name__
        raise TypeError(f"the result of {symbol} with {other} does not fit a tensor of {a.dtype}")


def _augmented(
    symbol: str, opcode: Opcode, operator: Callable[[Tensor, Operand], Tensor]
) -> Callable[[Tensor, Operand], Tensor]:
    reads_operands = opcode not in (Opcode.add, Opcode.subtract)

    def apply(a: Tensor, other: Operand) -> Tensor:
        if habits.rebound_storage:
            return operator(a, other)
        b = as_operand(other, a)
        _check_dtype(symbol, a, b)
        if opcode is Opcode.power and not isinstance(b, Value):
            arithmetic.check_exponent(a._array, b)
        if not _is_recorded(a, b):
            elementwise(opcode, (a._array, argument(b)), a._array)
            return a
        before = a
        if reads_operands:
            # The gradient needs the values that are about to be overwritten.
            before = a.clone()
            if isinstance(b, Value) and b._array.buffer_id == a._array.buffer_id:
                b = b.clone()
        _write(a, a._array, operator(before, b), recorded=True, is_update=True)
        return a

    return apply


add = _augmented("+=", Opcode.add, operators.add)
subtract = _augmented("-=", Opcode.subtract, operators.subtract)
multiply = _augmented("*=", Opcode.multiply, operators.multiply)
divide = _augmented("/=", Opcode.divide, operators.divide)
power = _augmented("**=", Opcode.power, operators.power)


def _logical(operator: Callable[[Tensor, Operand], Tensor]) -> Callable[[Tensor, Operand], Tensor]:
    def apply(a: Tensor, other: Operand) -> Tensor:
        result = operator(a, other)
        if habits.rebound_storage:
            return result
        a._array.assign(result._array)
        return a

    return apply


both, either, one_of = map(_logical, (operators.both, operators.either, operators.one_of))


def copy_into(a: Tensor, value: Operand) -> Tensor:
    set_item(a, ..., value)
    return a


def zero(a: Tensor) -> Tensor:
    return copy_into(a, 0)
