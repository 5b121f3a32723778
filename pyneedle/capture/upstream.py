"""Gradients of arguments that ops made before the call, such as a slice of a data set.

A plan's backward pass stops at its arguments. The rest of the way is taken eagerly, after it.
"""

from __future__ import annotations

from pyneedle.autograd import modes
from pyneedle.autograd.node import node_of
from pyneedle.capture import blame
from pyneedle.tensor import Tensor


def refuse_shared_leaves(derived: list[Tensor], used: list[Tensor]) -> None:
    """A tensor that the step uses would get this part of its gradient too late."""
    waiting = [node_of(tensor) for tensor in derived]
    seen, known = set(waiting), set(used)
    while waiting:
        node = waiting.pop()
        if node.owner is not None and node.owner() in known:
            raise blame.error_at(
                blame.here(),
                "an argument was computed from a tensor that the captured step also uses, and "
                "backward() would have to leave the step to reach it: compute the argument inside "
                "the step, or pass it detach()ed",
            )
        parents = {parent for parent in node.parents if parent is not None} - seen
        seen |= parents
        waiting += parents


def pass_on(derived: list[Tensor], accumulate: bool | None) -> None:
    """Take each tensor's `.grad` back through its graph."""
    pairs = [(tensor, tensor.grad) for tensor in derived if tensor.grad is not None]
    for tensor in derived:
        tensor.grad = None
    if len(pairs) == 1:
        pairs[0][0].backward(pairs[0][1], accumulate=accumulate)
        return
    with modes.recording(True):
        first, *others = [(tensor * grad).sum() for tensor, grad in pairs]
        sum(others, first).backward(accumulate=accumulate)
