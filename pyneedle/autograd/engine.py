"""`backward`: a sweep from one tensor, which sets the leaves' `.grad`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from pyneedle import _core
from pyneedle.autograd import labels, modes, scopes
from pyneedle.autograd.accumulating import AccumulatingSweep
from pyneedle.autograd.node import Node, node_of
from pyneedle.autograd.sweep import Sweep
from pyneedle.autograd.value import wrap
from pyneedle.runtime.habits import habits

if TYPE_CHECKING:
    from pyneedle.tensor import Tensor

gradient_hooks: tuple[Callable[[dict[Tensor, Tensor], bool | None, bool], None], ...] = ()
"""Each is given the new gradients by leaf, `accumulate` and `create_graph`, before any `.grad` is
set. It may change the dict and, without `create_graph`, write to the gradients."""


def seed_for(root: Tensor, seed: Tensor | None) -> Tensor:
    """The gradient that a sweep starts from: by default, ones."""
    if seed is None:
        return wrap(_core.full(root.device, (), root.dtype, 1).broadcast_to(root.shape))
    return seed.to(root.device)


def _of_trainable_leaves(gradients: dict[Node, Tensor]) -> list[tuple[Tensor, Tensor]]:
    """Those of the leaves that are still alive, and have not been frozen."""
    return [
        (leaf, grad)
        for node, grad in gradients.items()
        if node.owner and (leaf := node.owner()) is not None and leaf._requires_grad
    ]


def unshare(
    results: list[tuple[Tensor, Tensor]], seeds: Iterable[Tensor]
) -> list[tuple[Tensor, Tensor]]:
    """Give each gradient a whole buffer of its own, in its leaf's memory order.

    So writing to one changes no other, and an optimiser's step needs no copy.
    """
    taken = {seed._array.buffer_id for seed in seeds}
    unshared, copies, originals = [], [], []
    for leaf, grad in results:
        array = grad._array
        if (buffer := array.buffer_id) in taken or not array.fills_buffer_like(leaf._array):
            # A leaf may have been given another shape or device since the forward pass.
            is_alike = (leaf.shape, leaf.device) == (array.shape, array.device)
            grad = wrap((leaf._array if is_alike else array).empty_like(array.dtype))
            copies.append(grad._array)
            originals.append(array)
        taken.add(buffer)
        unshared.append((leaf, grad))
    if copies:
        _core.assign_all(copies, originals)
    return unshared


def backward(
    root: Tensor,
    seed: Tensor | None,
    *,
    create_graph: bool,
    retain_graph: bool,
    accumulate: bool | None,
) -> None:
    """Set `.grad` on the leaves below `root`: on all of them, or on none if something fails."""
    scopes.in_role(labels.GRADIENT, _backward, root, seed, create_graph, retain_graph, accumulate)
    if scopes.active:
        scopes.after_backward()


def _backward(
    root: Tensor,
    seed: Tensor | None,
    create_graph: bool,
    retain_graph: bool,
    accumulate: bool | None,
) -> None:
    seed = seed_for(root, seed)
    create_graph = create_graph or habits.kept_graphs
    if accumulate is None and habits.overwritten_gradients:
        accumulate = False
    with modes.set_grad_enabled(create_graph):
        # A hook must see each new gradient, and a recording can still be undone.
        in_place = not (create_graph or gradient_hooks or _core.capture.is_recording())
        sweep = (AccumulatingSweep if in_place else Sweep)(create_graph or retain_graph, accumulate)
        results = _of_trainable_leaves(sweep.run([(node_of(root), seed)]))
        sweep.pending.clear()
        if not create_graph:
            results = unshare(results, [seed])
        # A bad label must raise before any optimiser, a hand-written one too, sees its gradient.
        for device in {root.device, *(grad.device for _, grad in results)}:
            _core.await_checks(device)
        for hook in gradient_hooks:
            gradients = dict(results)
            hook(gradients, accumulate, create_graph)
            results = list(gradients.items())
        if isinstance(sweep, AccumulatingSweep) and sweep.held_back:
            sweep.add_held_back()
    for leaf, grad in results:
        leaf.grad = grad
