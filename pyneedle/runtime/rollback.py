"""Puts back what a captured call has changed in Python, if its plan never runs.

Recording a call launches nothing, so the values of parameters and optimiser state are safe. But it
does set `.grad`, rebind tensors and set attributes. Each place that does so tells this file first.
"""

from __future__ import annotations

import dataclasses
import functools
import threading
import types
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Protocol

from pyneedle.runtime import trees

if TYPE_CHECKING:
    from pyneedle.autograd.value import Value


UNSET = object()


class Fields:
    """A tensor as it was before the call."""

    __slots__ = ("array", "grad", "grad_version", "node", "requires_grad", "tensor")

    def __init__(self, tensor: Value) -> None:
        # Weakly, or a gradient that the step has dropped would outlive it.
        self.tensor = weakref.ref(tensor)
        self.array, self.node = tensor._array, tensor._node
        self.grad, self.grad_version = tensor._grad, tensor._grad_version
        self.requires_grad = tensor._requires_grad

    def restore(self) -> None:
        if (tensor := self.tensor()) is not None:
            tensor._requires_grad = self.requires_grad
            tensor._array, tensor._node = self.array, self.node
            tensor._grad, tensor._grad_version = self.grad, self.grad_version


def _inner_containers(container: Any) -> trees.Pairs:
    inner = []
    for key, item in trees.items(container) or ():
        if isinstance(item, (dict, list, tuple)):
            inner.append((key, item))
        elif isinstance(item, types.SimpleNamespace) or dataclasses.is_dataclass(type(item)):
            inner.append((key, getattr(item, "__dict__", ())))
    return inner


class Attributes:
    """An object's attributes as they were, and the contents of the containers among them."""

    def __init__(self, owner: object) -> None:
        self.owner = owner
        found = (each for _, each in trees.walk(vars(owner), _inner_containers))
        self.copies = [(each, each.copy()) for each in found if not isinstance(each, tuple)]

    def restore(self) -> None:
        for container, copy in self.copies:
            container.clear()
            (container.update if isinstance(container, dict) else container.extend)(copy)


class Rollback:
    def __init__(self, first_serial: int, hand_written: Iterable[object]) -> None:
        """A hand-written optimiser's `step` tells this nothing, so its state is noted now."""
        self.first_serial = first_serial
        """Graph nodes with a lower one are older than the call."""
        self.tensors: dict[int, Fields] = {}
        self.of_modules: dict[tuple[int, str], tuple[weakref.ref[Any], object]] = {}
        """By a module's id and a name: the module, and that attribute as it was, or UNSET."""
        self.then: list[Callable[[], None]] = []
        """What else to do, the last first, once all has been put back."""
        self._noted: dict[int, Attributes] = {}
        self._unnoted = list(map(Attributes, hand_written))

    def note_tensor(self, tensor: Value) -> None:
        """Passes over a tensor that the call has computed."""
        fields = self.tensors.get(id(tensor))
        if (fields is None or fields.tensor() is not tensor) and not tensor._array.is_pending:
            self.tensors[id(tensor)] = Fields(tensor)

    def fields_of(self, tensor: Value) -> Fields | None:
        self.note_tensor(tensor)
        fields = self.tensors.get(id(tensor))
        return fields if fields is not None and fields.tensor() is tensor else None

    reads_grad = writes_grad = note_tensor  # a static step tells them apart

    def note_attribute(self, module: object, name: str) -> None:
        known = self.of_modules.get((id(module), name))
        if known is None or known[0]() is not module:
            self.of_modules[id(module), name] = weakref.ref(module), vars(module).get(name, UNSET)

    def note_attributes(self, owner: object) -> None:
        if id(owner) not in self._noted:
            self._noted[id(owner)] = Attributes(owner)

    def before_step(self, optimizer: Any) -> None:
        """Only a static step needs to know, as with the next two."""

    def reads_setting(self, group: dict[str, Any], key: str) -> None:
        """For an entry of a parameter group, read in Python."""

    def allow(self, change: str) -> None:
        """Raise if a replay would have to repeat this change, and could not."""

    def objects(self) -> Iterator[Attributes]:
        """The oldest state of an object comes last."""
        yield from self._noted.values()
        # One whose parameters the call has not touched may be another thread's.
        for before in self._unnoted:
            if any(id(each) in self.tensors for each in getattr(before.owner, "params", ())):
                yield before

    def undo(self) -> None:
        global rebindings
        rebindings += 1
        for fields in self.tensors.values():
            fields.restore()
        for attributes in self.objects():
            attributes.restore()
        for (_, name), (reference, before) in self.of_modules.items():
            if (module := reference()) is not None:
                vars(module)[name] = before
                if before is UNSET:
                    del vars(module)[name]
        for action in reversed(self.then):
            action()


class _ThreadState(threading.local):
    current: Rollback | None = None
    """That of the call which this thread is recording."""


thread = _ThreadState()
rebindings = 0
"""It changes whenever a tensor may have been given other memory."""


class Watcher(Protocol):
    """A static step's recordings, which hear of changes to tensors between its calls."""

    def before_rebinding(self, tensor: Value) -> None: ...

    def before_freezing(self, tensor: Value) -> None: ...


_watchers: dict[int, weakref.ref[Watcher]] = {}


def add_watcher(watcher: Watcher) -> None:
    _watchers[id(watcher)] = weakref.ref(watcher, functools.partial(_watchers.pop, id(watcher)))


def _live_watchers() -> list[Watcher]:
    return [each for reference in _watchers.copy().values() if (each := reference()) is not None]


def before_changing(tensor: Value, change: str) -> None:
    """For a change to a tensor's memory or graph. `change` completes "a static step cannot"."""
    if thread.current is not None and thread.current.fields_of(tensor) is not None:
        thread.current.allow(change)


def before_rebinding(tensor: Value) -> None:
    global rebindings
    rebindings += 1
    tensor._catch_up()  # while it still lies where its history thinks
    before_changing(tensor, "rebind a tensor to other memory")
    for watcher in _live_watchers() if _watchers else ():
        watcher.before_rebinding(tensor)


def before_freezing(tensor: Value) -> None:
    """For a change to `requires_grad`, either way."""
    tensor._catch_up()  # so that the next write finds it
    if thread.current is not None:
        thread.current.note_tensor(tensor)
    for watcher in _live_watchers() if _watchers else ():
        watcher.before_freezing(tensor)


def before_setting(owner: object) -> None:
    """For a change to an optimiser's groups or tables of state, or to a schedule."""
    if thread.current is not None:
        thread.current.note_attributes(owner)
