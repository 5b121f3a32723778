"""Tells the runtime which module, op and role each allocation belongs to.

The methods of modules, ops and optimisers are wrapped while a trace runs, and put back after the
last one ends, so that a program that is not being traced runs none of this.

A wrapper both enters and leaves its scope inside its `try`. Otherwise a Ctrl-C at either end would
leave the thread in that scope, and mislabel every later trace.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from pyneedle import init
from pyneedle._core import tracing
from pyneedle.autograd import Node, Op, engine
from pyneedle.autograd.node import next_serial
from pyneedle.memory import origins
from pyneedle.memory.origins import name_of, number_of
from pyneedle.nn.module import Module, Parameter
from pyneedle.optim.optimizer import FusedOptimizer, Optimizer
from pyneedle.runtime import arrays
from pyneedle.runtime.habits import habits
from pyneedle.runtime.locks import fork_safe_lock
from pyneedle.tensor import Tensor

Method = Callable[..., Any]

_PARAMETER = number_of(origins.PARAMETER)
_MODULE_STATE = number_of(origins.MODULE_STATE)
_GRADIENT = number_of(origins.GRADIENT)
_OPTIMISER_STATE = number_of(origins.OPTIMISER_STATE)

# The wrappers run for every module, op and node, so they spare themselves the lookups.
annotate, leave, current_module = tracing.annotate, tracing.leave, tracing.current_module
enter_module, enter_op = tracing.enter_module, tracing.enter_op
enter_gradient, current_scope = tracing.enter_gradient, tracing.current_scope

nodes_made: dict[int, int] = collections.defaultdict(int)
"""By stack."""
unvisited: set[int] = set()
"""The serials given to `await_backward`, less those that backward has since reached."""

_lock = fork_safe_lock()
_step_listeners: list[Callable[[], None]] = []
_run_listeners: list[Callable[[int], None]] = []
_originals: list[tuple[object, str, object]] = []
# By id, since a module may be unhashable. An entry goes when its object does.
_paths: dict[int, tuple[int, weakref.ref[Any]]] = {}
_called_this_step: set[int] = set()
_last_backward = -1  # as a serial


def _set_path(part: object, path: int) -> None:
    # The callback is no Python function, inside which a Ctrl-C would be lost.
    _paths[id(part)] = path, weakref.ref(part, functools.partial(_paths.pop, id(part)))


def _path_of(part: object) -> int:
    entry = _paths.get(id(part))
    return 0 if entry is None else entry[0]


def _label_parameter(parameter: Tensor) -> None:
    annotate(parameter._array, _path_of(parameter), _PARAMETER, 0)
    if isinstance(parameter.grad, Tensor):
        annotate(parameter.grad._array, _path_of(parameter), _GRADIENT, 0)


def _label_module(root: Module, parent: int = 0) -> int:
    """Name a module and all below it. A root goes by its class, and its parts by their paths."""
    name = f"{name_of(parent)}.{type(root).__name__}" if parent else type(root).__name__
    prefix = f"{name}." if parent else ""
    modules = {"": (root, number_of(name))}
    for path, part in root._descendants():
        if isinstance(part, Module):
            modules[path] = part, number_of(prefix + path)
        elif isinstance(part, Parameter):
            _set_path(part, origins.nearest(modules, path)[1])
            _label_parameter(part)
    for module, number in modules.values():
        _set_path(module, number)
        for value in vars(module).values():
            if type(value) is Tensor and not value.requires_grad:
                annotate(value._array, number, _MODULE_STATE, 0)
    return number_of(name)


def _label_optimiser(optimiser: Optimizer) -> None:
    parameters = {id(parameter) for parameter in getattr(optimiser, "params", ())}
    for member in vars(optimiser).values():
        entries: Iterable[tuple[object, object]] = [(None, member)]
        if isinstance(member, dict):
            entries = member.items()
        elif isinstance(member, list | tuple):
            entries = enumerate(member)
        for key, value in entries:
            if isinstance(value, Tensor) and id(value) in parameters:
                _label_parameter(value)
            elif isinstance(value, Tensor):
                annotate(value._array, _path_of(key), _OPTIMISER_STATE, 0)


def label_idle(objects: Iterable[object]) -> None:
    """Label the modules and optimisers among `objects` that did not run during the trace."""
    idle, known = [part for part in objects if not _path_of(part)], set(_paths)
    modules = [part for part in idle if isinstance(part, Module)]
    inner: set[int] = set()
    # A module whose constructor failed, or is still running, may be unable to list its parts.
    for module in modules:
        with contextlib.suppress(AttributeError):
            inner.update(id(part) for _, part in module._descendants())
    for module in modules:
        if id(module) not in inner:
            with contextlib.suppress(AttributeError):
                _label_module(module)
    for part in idle:
        if isinstance(part, Optimizer):
            _label_optimiser(part)
    # A module may be half built, so it is named afresh when it runs.
    for key in set(_paths) - known:
        _paths.pop(key, None)


def await_backward(serials: frozenset[int]) -> frozenset[int]:
    """Add these nodes to `unvisited`, unless they span a backward pass. Returns those added."""
    if min(serials, default=-1) <= _last_backward:
        return frozenset()
    unvisited.update(serials)
    return serials


def _end_step() -> None:
    _called_this_step.clear()
    _called_this_step.add(0)  # no module's id: the set is empty only before the first step
    for listener in tuple(_step_listeners):
        listener()


def _after_backward(_root: Tensor) -> None:
    global _last_backward
    _last_backward = next_serial()
    _end_step()


def _wrap_module_call(call: Method) -> Method:
    def traced(self: Module, /, *args: Any, **kwargs: Any) -> Any:
        parent = current_module()
        if not parent:
            if id(self) in _called_this_step or not _called_this_step:
                _end_step()
            _called_this_step.add(id(self))
        known, outer = _paths.get(id(self)), current_scope()
        try:
            enter_module(known[0] if known else _label_module(self, parent))
            output = call(self, *args, **kwargs)
            leave(outer)
        except BaseException:
            leave(outer)
            raise
        return output

    return traced


def _wrap_op_call(call: Method) -> Method:
    numbers: dict[str, int] = {}

    def traced(self: Op, *inputs: Tensor) -> Any:
        name = type(self).__name__
        op = numbers.get(name) or numbers.setdefault(name, number_of(name))
        outer = current_scope()
        try:
            enter_op(op)
            output = call(self, *inputs)
            origin = leave(outer)
        except BaseException:
            leave(outer)
            raise
        node = getattr(output, "_node", None)
        if node is not None and node.op is self:
            node.origin = origin
            nodes_made[origin.stack] += 1
            for array, _ in node.saved.values():
                annotate(array, 0, 0, op)
            if node.extra is not None:
                annotate(node.extra, 0, 0, op)
        if _run_listeners and not origin.module and origin.op == op:
            for listener in _run_listeners:
                listener(origin.stack)
        return output

    return traced


def _wrap_source(make: Method) -> Method:
    """For a function that makes a tensor without an op."""

    def traced(*args: Any, **kwargs: Any) -> Any:
        outer = current_scope()
        try:
            enter_op(0)  # reads the stack, which the allocation then need not
            made = make(*args, **kwargs)
            origin = leave(outer)
        except BaseException:
            leave(outer)
            raise
        if not origin.module and not origin.op:
            for listener in _run_listeners:
                listener(origin.stack)
        return made

    return traced


def _wrap_visit(visit: Method) -> Method:
    numbers: dict[str, int] = {}

    def traced(self: object, node: Node) -> None:
        name = type(node.op).__name__
        op = numbers.get(name) or numbers.setdefault(name, number_of(f"{name}.backward"))
        if unvisited:
            unvisited.discard(node.serial)
        outer = current_scope()
        try:
            enter_gradient(op, getattr(node, "origin", None))
            visit(self, node)
            leave(outer)
        except BaseException:
            leave(outer)
            raise

    return traced


def _in_role(role: int, then: Callable[[Any], None], fix_stack: bool = False) -> Method:
    """Wraps a method so that it allocates in `role`, and calls `then(self)` once it succeeds."""

    def wrap(method: Method) -> Method:
        def traced(self: object, /, *args: Any, **kwargs: Any) -> Any:
            outer = current_scope()
            try:
                tracing.enter_role(role, fix_stack)
                result = method(self, *args, **kwargs)
                leave(outer)
            except BaseException:
                leave(outer)
                raise
            then(self)
            return result

        return traced

    return wrap


def _after_step(optimiser: Optimizer) -> None:
    if id(optimiser) not in _paths:
        _set_path(optimiser, _OPTIMISER_STATE)
        _label_optimiser(optimiser)
    if isinstance(optimiser, FusedOptimizer) and not habits.rebound_storage:
        return
    # Any other step binds its parameters to new memory.
    for parameter in getattr(optimiser, "params", ()):
        if isinstance(parameter, Tensor):
            annotate(parameter._array, _path_of(parameter), _PARAMETER, 0)


def _replace(owner: object, name: str, value: object) -> None:
    _originals.append((owner, name, vars(owner).get(name)))
    setattr(owner, name, value)


def _wrap(owner: object, name: str, wrapper: Callable[[Method], Method]) -> None:
    method = getattr(owner, name)
    _replace(owner, name, functools.wraps(method)(wrapper(method)))


def _wrap_optimiser(kind: type) -> None:
    if any(owner is kind for owner, _, _ in _originals):
        return
    for name, then in (("__init__", _label_optimiser), ("step", _after_step)):
        if name in vars(kind):
            _wrap(kind, name, _in_role(_OPTIMISER_STATE, then))
    subclasses: list[type] = kind.__subclasses__()
    for subclass in subclasses:
        _wrap_optimiser(subclass)


def _on_new_optimiser(kind: type[Optimizer], /, **options: Any) -> None:
    super(Optimizer, kind).__init_subclass__(**options)
    _wrap_optimiser(kind)


def install(on_step: Callable[[], None]) -> None:
    """`on_step` is called after each backward pass, and when an outermost module starts a step."""
    with _lock():
        # The new trace has none of the labels that were given so far.
        _paths.clear()
        _called_this_step.clear()
        _step_listeners.append(on_step)
        if len(_step_listeners) > 1:
            return
        _wrap(Module, "__call__", _wrap_module_call)
        _wrap(Op, "__call__", _wrap_op_call)
        _wrap(engine.Sweep, "visit", _wrap_visit)
        _wrap(Tensor, "backward", _in_role(_GRADIENT, _after_backward, fix_stack=True))
        _wrap(Parameter, "__init__", _in_role(_PARAMETER, _label_parameter))
        _wrap_optimiser(Optimizer)
        _replace(Optimizer, "__init_subclass__", classmethod(_on_new_optimiser))


def listen_to_runs(on_run: Callable[[int], None]) -> None:
    """After `install`: `on_run` gets the stack of each op or new tensor outside modules."""
    with _lock():
        _run_listeners.append(on_run)
        if not any(owner is init for owner, _, _ in _originals):
            _wrap(init, "empty", _wrap_source)
            _wrap(arrays, "from_numpy", _wrap_source)


def uninstall(on_step: Callable[[], None], on_run: Callable[[int], None] | None) -> None:
    """Also undoes an `install` or a `listen_to_runs` that was interrupted."""
    with _lock():
        if on_run in _run_listeners:
            _run_listeners.remove(on_run)
        if on_step in _step_listeners:
            _step_listeners.remove(on_step)
        if _step_listeners:
            return
        while _originals:
            owner, name, original = _originals.pop()
            if original is None:
                delattr(owner, name)
            else:
                setattr(owner, name, original)
        _paths.clear()
        nodes_made.clear()
        unvisited.clear()
