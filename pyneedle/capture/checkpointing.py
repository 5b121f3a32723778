"""`checkpoint`: trades time for memory.

The function's graph stays, so gradients reach whatever it used. Its nodes drop the arrays that they
saved, and backward repeats the launches that made them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import ParamSpec, TypeVar

from pyneedle._core import capture as native
from pyneedle.autograd import modes, recomputation, scopes
from pyneedle.autograd.node import next_serial, node_of
from pyneedle.capture import trees
from pyneedle.runtime.habits import habits

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def checkpoint(
    fn: Callable[_Parameters, _Result], /, *args: _Parameters.args, **kwargs: _Parameters.kwargs
) -> _Result:
    """`fn(*args, **kwargs)`, whose activations are not kept for backward, but computed again.

    `fn` is called once. Backward repeats its kernels with the same numbers and the same dropout,
    and leaves batch norm's running statistics alone. So gradients are those of a plain call.
    """
    if habits.kept_graphs or not modes.thread.grad_enabled:
        return fn(*args, **kwargs)
    transcript, serial = native.Transcript(scopes.active), next_serial()
    results: list[_Result] = []
    transcript.follow(lambda: results.append(fn(*args, **kwargs)))
    modes.thread.casts.clear()  # or they would hold what the nodes are about to drop
    roots = [node_of(each) for each in trees.tensors_in(results[0]) if each._node is not None]
    recomputation.drop_saved(recomputation.nodes_since(serial, roots), transcript)
    return results.pop()
