"""Writing into a tensor: item assignment, `+=` and the like."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pyneedle import _core
from pyneedle._core import Array, DTypeKind, Opcode, elementwise
from pyneedle.autograd import aliases, modes
from pyneedle.autograd.history import Effect
from pyneedle.autograd.node import Node, node_of
from pyneedle.autograd.op import Gradients
from pyneedle.autograd.value import Value, wrap
from pyneedle.ops import advanced_indexing, arithmetic, lookup, operators
from pyneedle.ops.arguments import as_number
from pyneedle.ops.operands import Operand, argument, as_operand, is_number, stored
from pyneedle.ops.selection import where
from pyneedle.ops.tracked_writes import TrackedWrite
from pyneedle.runtime import arrays, indexing
from pyneedle.runtime.arrays import ArrayOwner, Shape
from pyneedle.runtime.dtypes import TABLE, check_fits, is_floating
from pyneedle.runtime.habits import habits

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor


def _is_leaf(tensor: Tensor) -> bool:
    return tensor._node is None or tensor._node.op is None


def _refuse_view_copy(target: Tensor) -> None:
    if aliases.is_view_copy(target):
        raise RuntimeError(
            "view() had to copy this tensor, which was not in row-major order, so a write would "
            "not reach the original: write to that, or use reshape() if a copy will do"
        )
    if aliases.has_view_copy(target):
        raise RuntimeError(
            "a view() of this tensor had to be a copy, since it is not in row-major order, and "
            "would not see this write: delete that view first, or make it with reshape()"
        )


def _is_recorded(target: Tensor, value: Tensor | float) -> bool:
    """Whether gradients must pass through this write. Refuses one where they cannot."""
    _refuse_view_copy(target)
    value_needs_grad = isinstance(value, Value) and value.requires_grad
    if not modes.thread.grad_enabled or not (target.requires_grad or value_needs_grad):
        return False
    if any(view._requires_grad and _is_leaf(view) for view in aliases.family_of(target)):
        raise RuntimeError(
            "cannot write in place to a leaf that requires a gradient, or to a view of one: write "
            "inside no_grad() or to a clone(), or make the tensor with requires_grad=False"
        )
    return is_floating(target.dtype) or target.requires_grad


def _stand_in(tensor: Tensor) -> Tensor:
    """`tensor` with the history that it has now, whatever a write gives it later."""
    if not tensor.requires_grad:
        return tensor.detach()
    return tensor if _is_leaf(tensor) else wrap(tensor._array, node_of(tensor))


def _graph_of(value: Tensor | float) -> Node | None:
    return node_of(value) if isinstance(value, Value) and value.requires_grad else None


def _was_just_updated(value: Tensor, target: Tensor, region: Array) -> bool:
    """Python ends `a[i] += b` by assigning the updated view to itself."""
    is_alike = value._is_outdated and value._node is target._node
    return is_alike and aliases.Place.of(value._array) == aliases.Place.of(region)


def _write(target: Tensor, region: Array, value: Tensor | float, recorded: bool) -> None:
    """Assign to `region`, a view of `target`'s memory."""
    if isinstance(value, Value) and _was_just_updated(value, target, region):
        return
    region.assign(argument(value))
    if recorded:
        node = _graph_of(value)
        TrackedWrite(target).record(region, node, Effect.ASSIGN)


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


class _ScatterInPlace(lookup.Scatter):
    """Spares the copy of the table, whose former values no gradient reads."""

    def compute(self, table: Array, rows: Array, positions: Array) -> Array:
        _core.scatter(table, self.row_axes, positions, rows, False)
        return table

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        return lookup.Scatter(self.row_axes).gradient(grad, node)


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
        written = _ScatterInPlace(row_axes)(_stand_in(table), _stand_in(rows), positions)
        TrackedWrite(a).record(table._array, _graph_of(written), Effect.ASSIGN)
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
    effect = {Opcode.add: Effect.ADD, Opcode.subtract: Effect.SUBTRACT}.get(opcode)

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
        node, write = _graph_of(b), TrackedWrite(a)
        if effect is not None and write.has_one_history:
            elementwise(opcode, (a._array, argument(b)), a._array)
            write.record(a._array, node, effect)
            return a
        # The gradient may need the values that are about to be overwritten.
        if isinstance(b, Value) and b._array.buffer_id == a._array.buffer_id:
            b = b.clone()
        result = operator(write.former().clone(), b)
        a._array.assign(result._array)
        write.record(a._array, _graph_of(result), Effect.ASSIGN)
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
        _refuse_view_copy(a)
        a._array.assign(result._array)
        return a

    return apply


both, either, one_of = map(_logical, (operators.both, operators.either, operators.one_of))


def copy_into(a: Tensor, value: Operand) -> Tensor:
    set_item(a, ..., value)
    return a


def zero(a: Tensor) -> Tensor:
    return copy_into(a, 0)
