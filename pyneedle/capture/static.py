"""`static=True`: one recording of a step serves later calls, with none of its Python."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pyneedle._core import capture as native
from pyneedle.autograd import Value, engine, modes
from pyneedle.capture import trees
from pyneedle.capture.static_recorder import record
from pyneedle.capture.static_recording import StaticRecording, can_stand_in, is_leaf, state_of
from pyneedle.runtime import products, rollback
from pyneedle.tensor import Tensor


class Recordings:
    """Those of one step, the newest first. The list is replaced and never changed, for threads."""

    def __init__(self, most: int) -> None:
        self._most, self._kept = most, list[StaticRecording]()
        rollback.add_watcher(self)

    def find(
        self, fn: Callable[..., Any], args: Any, kwargs: Any
    ) -> tuple[StaticRecording, list[Tensor]] | None:
        """A recording, made if need be, and its inputs. None if this call must run `fn` itself."""
        form, arguments = trees.flatten((args, kwargs))
        if native.has_listener() or not all(map(can_stand_in, arguments)):
            return None
        states = [(state_of(each), each._grad is None, is_leaf(each)) for each in arguments]
        autocast = modes.thread.autocast, modes.thread.autocast_dtypes
        precision = autocast, products.get_float32_matmul_precision()
        key = form, states, modes.thread.grad_enabled, precision, engine.gradient_hooks
        for recorded in self._kept:
            if recorded.suits(key):
                inputs = recorded.inputs(arguments)
                if recorded.call.fits([tensor._array for tensor in inputs]):
                    break
        else:
            recorded = record(fn, key, form, arguments)
            inputs = recorded.inputs(arguments)
            self._kept = [recorded, *self._kept][: self._most]
        # A stand-in and the tensor itself would each get a part of its gradient.
        return (recorded, inputs) if recorded.leaves.keys().isdisjoint(arguments) else None

    def before_rebinding(self, tensor: Value) -> None:
        self._kept = [each for each in self._kept if tensor._array.buffer_id not in each.buffers]

    def before_freezing(self, tensor: Value) -> None:
        for each in self._kept:
            if tensor._array.buffer_id in each.buffers:
                each.leaves.setdefault(tensor, state_of(tensor))
