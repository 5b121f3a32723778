"""What one recording did to Python's objects."""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

from pyneedle._core import Array
from pyneedle.autograd.value import wrap
from pyneedle.capture import blame, paths
from pyneedle.capture.attribution import Attribution
from pyneedle.capture.guards import MISSING, Reading
from pyneedle.capture.identity_map import WeakIdentityMap
from pyneedle.capture.settings import Settings
from pyneedle.errors import CaptureError
from pyneedle.nn.module import Module
from pyneedle.optim.optimizer import FusedOptimizer, Optimizer
from pyneedle.runtime.unrecorded import unrecorded
from pyneedle.tensor import Tensor

_TENSOR_FIELDS = frozenset(("_array", "_node", "grad", "_has_pending_grad", "requires_grad"))


class TensorNotes:
    """What the step did with a tensor that it did not make."""

    def __init__(self, tensor: Tensor) -> None:
        self.before = tensor._node, tensor.grad, tensor.requires_grad
        self.had_pending_grad = tensor._has_pending_grad
        self.written: set[str] = set()
        self.read: set[str] = set()
        """The fields whose values from before the step it has seen."""
        self.lent_grad: tuple[Tensor, Array] | None = None
        """The tensor that stood in for the old `.grad`, and the array that it began with."""

    def changes_grad(self, grad: Tensor | None) -> bool:
        """Whether a replay must set `.grad`, given what the step left there."""
        if self.lent_grad is not None and grad is self.lent_grad[0]:
            return grad._array is not self.lent_grad[1]
        return "grad" in self.written


class ModuleWrite(NamedTuple):
    """Modules that the step makes for its own use must be free to die."""

    module: weakref.ref[Module]
    name: str
    before: object
    stack: int


class Journal:
    def __init__(self) -> None:
        self.stand_ins: set[Tensor] = set()
        self.made: WeakIdentityMap[Tensor, int] = WeakIdentityMap()
        """Each tensor that the step made, with the stack that made it."""
        self.tensors: dict[Tensor, TensorNotes] = {}
        self.readings: dict[tuple[int, str], Reading] = {}
        """The attributes of modules and optimisers that the step found, and did not set."""
        self.module_writes: dict[tuple[int, str], ModuleWrite] = {}
        self.optimizers: dict[int, Optimizer] = {}
        self.attribution = Attribution()
        self.settings = Settings()

    def notes(self, tensor: Tensor) -> TensorNotes:
        if tensor not in self.tensors:
            self.tensors[tensor] = TensorNotes(tensor)
        return self.tensors[tensor]

    def admit(self, argument: Tensor, is_stand_in: bool) -> None:
        """The arguments come first among `tensors`."""
        self.notes(argument)
        if is_stand_in:
            self.stand_ins.add(argument)

    def forget_stand_ins(self) -> None:
        while self.stand_ins:
            stand_in = self.stand_ins.pop()
            del self.tensors[stand_in]
            self.made[stand_in] = blame.here()

    def read_tensor(self, tensor: Tensor, name: str) -> None:
        if name not in _TENSOR_FIELDS or tensor in self.made or not hasattr(tensor, "_array"):
            return
        notes = self.notes(tensor)
        if name in notes.read or ("grad" if name == "_has_pending_grad" else name) in notes.written:
            return
        notes.read.add(name)
        if name == "grad" and tensor.grad is not None:
            # A replay must find the gradient through its owner, and not as one certain tensor.
            tensor._grad = lent = wrap(tensor.grad._array)
            notes.lent_grad = lent, lent._array
            self.made[lent] = blame.here()

    def write_tensor(self, tensor: Tensor, name: str, value: Any) -> None:
        if name == "_node" and value is not None:
            self.attribution.note_node(value)
        if name not in _TENSOR_FIELDS or tensor in self.made:
            return
        if not hasattr(tensor, "_array"):
            self.made[tensor] = stack = blame.here()
            if name == "_array":
                self.attribution.note_array(value, stack)
            return
        if name == "_array" and value is not tensor._array:
            raise CaptureError(
                "a captured step cannot rebind a tensor to new memory: write to it in place, with "
                "copy_() or an operator such as -="
            )
        joins_graph = name == "_node" and value is not None and value.op is not None
        if joins_graph and tensor not in self.stand_ins:
            raise CaptureError(
                "a captured step cannot tie a tensor that outlives it to its graph: write "
                "a detach()ed value, or write inside no_grad()"
            )
        if name == "grad" and isinstance(value, Tensor):
            self.attribution.note_gradient(tensor, value._array)
        self.notes(tensor).written.add(name)

    def read_attribute(self, owner: Module | Optimizer, name: str) -> None:
        key = id(owner), name
        if key in self.readings or self._was_written(owner, name):
            return
        if name in vars(owner) or name == "training":
            self.readings[key] = Reading(owner, name, getattr(owner, name, MISSING))
            return
        if name.startswith("_") and type(owner).__module__.startswith("pyneedle."):
            return  # our own constants never change, and each guard costs every replay
        value = paths.inherited(owner, name)
        if paths.is_plain(value) or not hasattr(type(owner), name):
            self.settings.note_default(owner, name, value)
        elif isinstance(owner, Module) and (method := paths.users_function(value)):
            # Not what the step has set: a layer that it makes for its own use must be free to die.
            self.settings.note_method(owner, method, lambda own: not self._was_written(owner, own))

    def _was_written(self, owner: object, name: str) -> bool:
        write = self.module_writes.get((id(owner), name))
        return write is not None and write.module() is owner

    def write_module(self, module: Module, name: str, value: object) -> None:
        before = vars(module).get(name, MISSING)
        if value is before and name != "training":
            return  # the end of `self.count += 1`, on a tensor
        if isinstance(before, Tensor):
            raise CaptureError(
                f"a captured step cannot rebind {type(module).__name__}.{name}: write to the "
                "tensor in place, with copy_(), or pass it in and return the new one"
            )
        if name != "training":
            # A count of calls would otherwise never be the same twice.
            self.readings.pop((id(module), name), None)
        if not self._was_written(module, name):
            write = ModuleWrite(weakref.ref(module), name, before, blame.here())
            self.module_writes[id(module), name] = write

    def read_optimizer(self, optimizer: Optimizer, name: str) -> None:
        if id(optimizer) not in self.optimizers:
            self.optimizers[id(optimizer)] = optimizer
            if isinstance(optimizer, FusedOptimizer) and hasattr(optimizer, "_lr"):
                # Makes any state that is due, which a replay would otherwise zero each time.
                unrecorded(optimizer.state_dict)
        self.read_attribute(optimizer, name)

    def write_optimizer(self, owner: object, name: str, value: object) -> None:
        kind, before = type(owner).__name__, vars(owner).get(name, MISSING)
        if name == "lr":
            raise CaptureError(
                "a captured step cannot change the learning rate: set it, or step the schedule, "
                "between calls"
            )
        if not vars(owner):
            raise CaptureError(f"a captured step cannot construct its {kind}: do that before")
        if value is not before:
            raise CaptureError(
                f"a captured step cannot set {kind}.{name}, since a replay runs no Python: set it "
                "between calls, or keep it in a tensor that is written in place"
            )

    def written_grads(self) -> list[Tensor | None]:
        return [tensor.grad for tensor, notes in self.tensors.items() if "grad" in notes.written]

    def live_module_writes(self) -> list[tuple[Module, ModuleWrite]]:
        pairs = [(write.module(), write) for write in self.module_writes.values()]
        return [(module, write) for module, write in pairs if module is not None]

    def restore_tensors(self) -> None:
        for tensor, notes in self.tensors.items():
            tensor._node, grad, tensor.requires_grad = notes.before
            # The recording has counted its writes, though none has happened.
            tensor._set_grad(grad, notes.had_pending_grad)
            notes.lent_grad = None

    def restore_modules(self, only: str | None = None) -> None:
        for module, write in self.live_module_writes():
            if only not in (None, write.name):
                continue
            if write.before is MISSING:
                vars(module).pop(write.name, None)
            else:
                vars(module)[write.name] = write.before
