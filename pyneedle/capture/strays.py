"""Tensors that a step made and then kept somewhere. No replay would ever write to them."""

from __future__ import annotations

import gc
import math

from pyneedle import _core
from pyneedle.capture import blame, trees
from pyneedle.capture.guards import MISSING, Reading
from pyneedle.capture.journal import Journal
from pyneedle.memory.leaks import heap
from pyneedle.tensor import Tensor

_ADVICE = "write to a tensor in place, with copy_(), or pass it in and return the new one"


def _tensors_in(value: object) -> list[Tensor]:
    try:
        return trees.flatten(value)[1]
    except ValueError:  # it holds itself
        return []


def _rebound(variables: list[Reading]) -> list[Reading]:
    return [
        variable
        for variable in variables
        if variable.current() is not variable.value
        and _tensors_in((variable.value, variable.current()))
    ]


def refuse(plan: _core.capture.Plan, journal: Journal, variables: list[Reading]) -> None:
    """Raise if the step has left one of its tensors behind, or has rebound one of its variables."""
    if buffers := set(plan.strays()):
        with heap.looking():
            gc.collect()
            buffers = set(plan.strays())
    for module, write in journal.live_module_writes() if buffers else ():
        kept = _tensors_in(vars(module).get(write.name))
        if any(tensor._array.buffer_id in buffers for tensor in kept):
            where = f"{type(module).__name__}.{write.name}"
            raise blame.error_at(write.stack, f"a captured step cannot rebind {where}: {_ADVICE}")
    if buffers:
        kept = [tensor for tensor in journal.made if tensor._array.buffer_id in buffers]
        # A kept tensor's graph may hold older ones.
        raise blame.error_at(
            journal.made[kept[-1]] if kept else blame.here(),
            f"a captured step cannot keep {'the tensor made here' if kept else 'its tensors'} "
            f"after it returns, since a replay could not rebind such state: {_ADVICE}",
        )
    if _rebound(variables):
        raise blame.error_at(
            blame.here(), f"a captured step cannot rebind a variable that holds a tensor: {_ADVICE}"
        )


def undo(journal: Journal, variables: list[Reading]) -> None:
    """Take back a failed recording."""
    journal.restore_tensors()
    journal.restore_modules()
    for variable in _rebound(variables):
        if variable.value is MISSING:
            delattr(variable.owner, variable.name)
        else:
            object.__setattr__(variable.owner, variable.name, variable.value)


def spoil(journal: Journal) -> None:
    """The tensors of a failed recording have no values. They become NaN, and not stale memory."""
    fillers: dict[object, _core.Array] = {}
    for tensor in [*journal.made, *journal.stand_ins]:
        array = getattr(tensor, "_array", None)
        if array is None or array.buffer_address:
            continue
        form = array.device, array.dtype
        if form not in fillers:
            filler = math.nan if array.dtype.kind == "f" else 0
            fillers[form] = _core.full(array.device, (), array.dtype, filler)
        tensor._array = fillers[form].broadcast_to(array.shape)
