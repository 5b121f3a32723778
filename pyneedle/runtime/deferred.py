"""Arrays whose first values are computed only if nothing else, such as a file, provides them."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from pyneedle._core import Array, DeferredWork

_Result = TypeVar("_Result")


class _ThreadState(threading.local):
    work: DeferredWork | None = None
    """What this thread's launches are added to."""


thread = _ThreadState()

# These hold launch records, and no device memory.
_unfinished: dict[int, DeferredWork] = {}


def _forget_finished() -> None:
    for key, work in _unfinished.copy().items():
        if not work.waiting():
            _unfinished.pop(key, None)


def _work_for(array: Array) -> DeferredWork | None:
    works = _unfinished.copy().values() if _unfinished and array.is_pending else ()
    return next((work for work in works if work.awaits(array)), None)


def is_deferred(array: Array) -> bool:
    return _work_for(array) is not None


def _record(work: DeferredWork, make: Callable[[], _Result]) -> _Result:
    results: list[_Result] = []
    outer, thread.work = thread.work, work
    try:
        work.record(lambda: results.append(make()))
    finally:
        thread.work = outer
        work.compute([])  # what `make` has done to older arrays takes effect, even if it failed
    return results.pop()


def build(
    make: Callable[[], _Result], kept: Callable[[_Result], Iterable[Array]], keeps_origins: bool
) -> _Result:
    """`make()`. The new arrays that `kept` finds in it stay deferred, and any others get values."""
    _forget_finished()
    work = DeferredWork(keeps_origins)
    try:
        result = _record(work, make)
        waiting = {array.buffer_id for array in kept(result)}
        work.compute([array for array in work.waiting() if array.buffer_id not in waiting])
    finally:
        # Also after a failure, since an older module may have been given a new layer.
        _unfinished[id(work)] = work
    return result


def derived(source: Array, make: Callable[[], Array]) -> Array:
    """`make()`, which reads only `source`, and is deferred if that is."""
    work = _work_for(source)
    return make() if work is None else _record(work, make)


def compute(arrays: Iterable[Array]) -> None:
    """Give those that are deferred their first values."""
    wanted: dict[DeferredWork, list[Array]] = {}
    for array in arrays:
        if (work := _work_for(array)) is not None:
            wanted.setdefault(work, []).append(array)
    for work, its_arrays in wanted.items():
        work.compute(its_arrays)
    _forget_finished()


@contextlib.contextmanager
def overwriting(arrays: Iterable[Array]) -> Iterator[None]:
    """For a block that writes all of these deferred arrays' buffers. If it fails, they are
    deferred again."""
    taken = [(work, array) for array in arrays if (work := _work_for(array)) is not None]
    try:
        for work, array in taken:
            work.provide(array)
        yield
    except BaseException:
        for work, array in taken:
            work.withdraw(array)
        raise
    _forget_finished()
