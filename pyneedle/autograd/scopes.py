"""Each thread's stack of scopes: the module, op and role that an allocation belongs to.

The innermost scope lives in the extension, which reads it at each allocation. Modules, ops,
backward and optimisers enter theirs by an explicit call, and only while something observes.
"""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, cast

from pyneedle._core import tracing
from pyneedle.autograd.labels import GRADIENT, paths
from pyneedle.autograd.node import Node, next_serial
from pyneedle.runtime.arrays import run_listeners
from pyneedle.runtime.locks import fork_safe_lock

if TYPE_CHECKING:
    from pyneedle.autograd.op import Op

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

# These run for every module, op and node, so they are looked up once.
_note_saved, _current_module = tracing.note_saved, tracing.current_module
_enter_gradient = tracing.enter_gradient


active = False
"""Whether anything observes. Read it as `scopes.active`, since it changes."""
nodes_made: dict[int, int] = collections.defaultdict(int)
"""By the stack of the op that made them."""
unvisited: set[int] = set()
"""Serials of nodes. An observer adds them, and backward removes those that it reaches."""
last_backward = -1
"""When it ended, as a node's serial."""
models_run: set[int] = set()
"""The ids of this step's outermost modules, and 0 if it follows a backward pass."""
step_listeners: list[Callable[[], None]] = []
"""Each is called after a backward pass, and when an outermost module begins a new step."""
labellers: list[Callable[[], None]] = []
"""Each labels what changes outside any scope. They run between steps, and when observing ends."""

_lock = fork_safe_lock()
_observers: set[object] = set()


@contextlib.contextmanager
def observed() -> Iterator[None]:
    """Turn scopes and labels on, in all threads. It nests, and needs no trace."""
    global active
    observer = object()
    try:
        with _lock():
            _observers.add(observer)
            active = True
        yield
        _relabel()
    finally:
        with _lock():
            _observers.discard(observer)
            active = bool(_observers)
            if not active:
                for table in (paths, models_run, nodes_made, unvisited):
                    table.clear()


def _relabel() -> None:
    for labeller in labellers:
        labeller()


def _end_step(first_of_next: int) -> None:
    models_run.clear()
    models_run.add(first_of_next)
    for listener in tuple(step_listeners):
        listener()


def path_for_call(module: Any, label: Callable[[Any, int], int]) -> int:
    """Of a module that is about to run. A new one gets `label(module, its caller's path)`."""
    caller = _current_module()
    if not caller:
        if models_run == {0}:  # an optimiser may have stepped since backward
            _relabel()
        if id(module) in models_run or not models_run:
            _end_step(id(module))
        models_run.add(id(module))
    known = paths.get(id(module))
    return known[0] if known else label(module, caller)


def after_op(op: Op, node: Node | None, origin: tracing.Origin) -> None:
    number = op._label
    if node is not None:
        node.origin = origin
        nodes_made[origin.stack] += 1
        _note_saved(node.saved or {}, node.extra, number)
    if run_listeners and not origin.module and origin.op == number:
        for listener in run_listeners:
            listener(origin.stack)


def in_role(
    role: int,
    function: Callable[_Arguments, _Result],
    /,
    *args: _Arguments.args,
    **kwargs: _Arguments.kwargs,
) -> _Result:
    """Call `function`, whose allocations have one of the roles in `labels`."""
    # All releases of a backward pass have its caller's line, which takes one stack walk.
    fixes_stack = active and role == GRADIENT
    return cast("_Result", tracing.in_role(role, fixes_stack, function, args, kwargs))


def visit(node: Node | None) -> None:
    """Inside `in_role(GRADIENT, ...)`: what follows belongs to this node's gradient, or to none."""
    if node is None or node.op is None:
        _enter_gradient(0, None)
        return
    if unvisited:
        unvisited.discard(node.serial)
    _enter_gradient(node.op._gradient_label, getattr(node, "origin", None))


def after_backward() -> None:
    global last_backward
    last_backward = next_serial()
    _relabel()
    _end_step(0)
