"""This thread's modes: whether its ops are added to the tape, and whether they are autocast."""

from __future__ import annotations

import contextlib
import functools
import inspect
import threading
from collections.abc import Callable, Container, Generator, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar, cast

if TYPE_CHECKING:
    from pyneedle.runtime.dtypes import DType
    from pyneedle.tensor import Tensor

_Function = TypeVar("_Function", bound=Callable[..., Any])


class _ThreadState(threading.local):
    grad_enabled = True
    wanted: Container[object] | None = None
    """The only nodes that the sweep under way wants gradients for, or None for all."""

    def __init__(self) -> None:
        self.before_no_grad: list[bool] = []
        self.autocast: Mapping[str, DType] = {}
        """The dtype for each kind of device on which it is on."""
        self.autocast_dtypes: Mapping[str, DType] = {}
        """Those that enclosing blocks have named, also where they turned it off."""
        self.before_autocast: list[tuple[Mapping[str, DType], Mapping[str, DType]]] = []
        self.casts: dict[int, tuple[object, object, Tensor]] = {}
        """By an activation's id: a weak reference to it, its state, and its 16-bit copy."""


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


def running_inside(
    block: contextlib.AbstractContextManager[None], function: _Function
) -> _Function:
    """`function`, decorated with a block that can be entered any number of times."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        with block:
            return function(*args, **kwargs)

    @functools.wraps(function)
    def resume(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        # The caller's code runs between the items, and must keep its own setting.
        with contextlib.closing(function(*args, **kwargs)) as generator:
            sent = None
            while True:
                try:
                    with block:
                        item = generator.send(sent)
                except StopIteration as end:
                    return end.value
                sent = yield item

    return cast("_Function", resume if inspect.isgeneratorfunction(function) else call)


class no_grad:
    """A block, or a decorator, in which this thread's ops record no graph."""

    def __enter__(self) -> None:
        thread.before_no_grad.append(thread.grad_enabled)
        thread.grad_enabled = False

    def __exit__(self, *_exception: object) -> None:
        thread.grad_enabled = thread.before_no_grad.pop()

    def __call__(self, function: _Function) -> _Function:
        return running_inside(self, function)
