"""Host code that runs in order with a captured step's kernels."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from pyneedle import _core
from pyneedle._core import Array
from pyneedle.autograd.value import wrap
from pyneedle.tensor import Tensor


def _arrays(name: str, tensors: Iterable[Tensor]) -> list[Array]:
    listed = [tensors] if isinstance(tensors, Tensor) else list(tensors)
    for tensor in listed:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"a host step's {name} must be Tensors, not {type(tensor).__name__}")
    return [tensor._array for tensor in listed]


def host_step(
    fn: Callable[..., object], reads: Iterable[Tensor] = (), updates: Iterable[Tensor] = ()
) -> None:
    """Wait for the device, and call `fn(*reads, *updates)`: now, or when a captured step replays.

    `fn` may read its tensors on the host, and write to `updates` in place. They are detached.
    """
    if not callable(fn):
        raise TypeError(f"host_step needs a function, not {type(fn).__name__}")
    read, updated = _arrays("reads", reads), _arrays("updates", updates)
    _core.capture.host_step(read, updated, lambda *arrays: fn(*map(wrap, arrays)))
