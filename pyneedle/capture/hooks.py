"""Shows a journal what a recording reads and writes on tensors, modules and optimisers.

The classes get their hooks only while some thread records, so eager code never pays for them.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

from pyneedle import _core
from pyneedle.autograd.value import Value
from pyneedle.capture.journal import Journal
from pyneedle.nn.module import Module
from pyneedle.optim.lr_scheduler import LRScheduler
from pyneedle.optim.optimizer import Optimizer
from pyneedle.runtime.locks import fork_safe_lock


class _ThreadState(threading.local):
    journal: Journal | None = None


_thread = _ThreadState()
_lock = fork_safe_lock()
_recorders = 0


def _reporting(note: Callable[..., None], then: Callable[..., Any]) -> Callable[..., Any]:
    def hook(*access: Any) -> Any:
        journal = _thread.journal
        if journal is not None and _core.capture.is_recording():
            _thread.journal = None  # the journal's own accesses are not the step's
            try:
                note(journal, *access)
            finally:
                _thread.journal = journal
        return then(*access)

    return hook


_HOOKS = [
    (kind, name, _reporting(note, getattr(kind, name)), vars(kind).get(name))
    for kind, name, note in (
        (Value, "__getattribute__", Journal.read_tensor),
        (Value, "__setattr__", Journal.write_tensor),
        (Module, "__getattribute__", Journal.read_attribute),
        (Module, "__setattr__", Journal.write_module),
        (Optimizer, "__getattribute__", Journal.read_optimizer),
        (Optimizer, "__setattr__", Journal.write_optimizer),
        (LRScheduler, "__setattr__", Journal.write_optimizer),
    )
]


def note_host_step(fn: object) -> None:
    if _thread.journal is not None:
        _thread.journal.settings.note_host_step(fn)


@contextlib.contextmanager
def reporting_to(journal: Journal) -> Iterator[None]:
    global _recorders
    with _lock():
        _recorders += 1
        if _recorders == 1:
            for kind, name, hook, _ in _HOOKS:
                setattr(kind, name, hook)
    outer, _thread.journal = _thread.journal, journal
    try:
        yield
    finally:
        _thread.journal = outer
        with _lock():
            _recorders -= 1
            if _recorders == 0:
                for kind, name, _, own in _HOOKS:
                    if own is None:
                        delattr(kind, name)
                    else:
                        setattr(kind, name, own)
