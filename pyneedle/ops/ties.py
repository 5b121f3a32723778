"""Views of a parameter, such as `table.weight.T`, as a recipe that can be applied to it again."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from pyneedle.autograd import Op, Value, aliases, modes
from pyneedle.ops.joining import Chunk, Split
from pyneedle.ops.shape import ViewOp
from pyneedle.ops.tuples import TupleGetItem
from pyneedle.runtime import rollback

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

VIEW_OPS = (ViewOp, Split, Chunk, TupleGetItem)


class Tie(NamedTuple):
    parameter: Tensor
    steps: tuple[Op | int, ...]
    """Ops that give views. A number picks one of an op's several results."""

    def view(self) -> Tensor:
        """The view of the parameter as that is now, through which gradients reach it."""
        parameter = self.parameter
        result: Any = parameter
        # A frozen parameter may thaw, and backward passes it over until then.
        was_trainable, parameter.requires_grad = parameter.requires_grad, True
        try:
            with modes.set_grad_enabled(True):
                for step in self.steps:
                    result = result[step] if isinstance(step, int) else step(result)
        finally:
            parameter.requires_grad = was_trainable
        view: Tensor = result
        hold(view)
        return view

    def renew(self, tensor: Tensor) -> None:
        """Make `tensor` that view, after the parameter has got other memory."""
        view = self.view()
        rollback.before_rebinding(tensor)
        tensor._array, tensor._node = view._array, view._node
        with modes.set_grad_enabled(True):
            aliases.link(self.parameter, tensor)


def tie_of(tensor: Tensor) -> Tie | None:
    node = tensor._node
    steps: list[Op | int] = []
    while node is not None and isinstance(node.op, VIEW_OPS):
        steps.append(node.op.index if isinstance(node.op, TupleGetItem) else node.op)
        node = node.parents[0] if node.parents else None
    if not steps or node is None or node.op is not None or node.owner is None:
        return None
    leaf = node.owner()
    if leaf is None or type(leaf) is Value.tensor_type:
        return None
    is_view = leaf._array.buffer_id == tensor._array.buffer_id
    return Tie(leaf, tuple(reversed(steps))) if is_view else None


def hold(view: Tensor) -> None:
    """Make a view follow its parameter to any other memory, as a module's tied weight must."""
    vars(view)["_is_held_tie"] = True


def held_views(parameter: Tensor) -> list[tuple[Tensor, Tie]]:
    held = [view for view in aliases.family_of(parameter) if hasattr(view, "_is_held_tie")]
    return [(view, tie) for view in held if (tie := tie_of(view)) and tie.parameter is parameter]
