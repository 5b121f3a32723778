"""Whether gradients are enabled in this thread, so that its ops are added to the tape."""

from __future__ import annotations

import contextlib
import functools
import inspect
import threading
from collections.abc import Callable, Container, Generator, Iterator
from typing import Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])


class _ThreadState(threading.local):
    grad_enabled = True
    wanted: Container[object] | None = None
    """The only nodes that the sweep under way wants gradients for, or None for all."""

    def __init__(self) -> None:
        self.before_no_grad: list[bool] = []


thread = _ThreadState()


def is_grad_enabled() -> bool:
    return thread.grad_enabled


@contextlib.contextmanager
def set_grad_enabled(enabled: bool) -> Iterator[None]:
    before, thread.grad_enabled = thread.grad_enabled, enabled
    try:
        yield
    finally:
        thread.grad_enabled = before


class no_grad:
    """A block, or a decorator, in which this thread's ops record no graph."""

    def __enter__(self) -> None:
        thread.before_no_grad.append(thread.grad_enabled)
        thread.grad_enabled = False

    def __exit__(self, *_exception: object) -> None:
        thread.grad_enabled = thread.before_no_grad.pop()

    def __call__(self, function: _Function) -> _Function:
        if not inspect.isgeneratorfunction(function):
            return set_grad_enabled(False)(function)

        @functools.wraps(function)
        def resume_without_grad(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            # The caller's code runs between the items, and must keep its own setting.
            with contextlib.closing(function(*args, **kwargs)) as generator:
                sent = None
                while True:
                    try:
                        with set_grad_enabled(False):
                            item = generator.send(sent)
                    except StopIteration as end:
                        return end.value
                    sent = yield item

        return cast("_Function", resume_without_grad)
