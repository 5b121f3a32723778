"""Module: the base of every layer and model."""

from __future__ import annotations

import reprlib
import textwrap
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self

from numpy.typing import DTypeLike

from pyneedle import backend
from pyneedle._core import tracing
from pyneedle.autograd import scopes
from pyneedle.backend import DeviceLike
from pyneedle.nn import state as states
from pyneedle.nn.labels import label_module
from pyneedle.nn.moving import move
from pyneedle.nn.parts import Parameter as Parameter, Part
from pyneedle.nn.printing import describe_arguments
from pyneedle.ops import ties
from pyneedle.runtime import rollback
from pyneedle.runtime.dtypes import as_dtype, is_floating, names_dtype
from pyneedle.runtime.habits import habits
from pyneedle.serialization.marks import Layout
from pyneedle.serialization.restoring import Mismatch
from pyneedle.tensor import Tensor

__all__ = ["Module", "Parameter"]


def _note_assignment(owner: Module, name: str, value: object) -> None:
    if isinstance(value, Tensor) and ties.tie_of(value) is not None:
        ties.hold(value)
        return
    is_checked = isinstance(vars(owner).get(name), Parameter) and not habits.unchecked_parameters
    if is_checked and not (value is None or isinstance(value, Parameter | Module)):
        raise TypeError(
            f"{type(owner).__name__}.{name} is a Parameter, and a {type(value).__name__} in its "
            "place would not be trained. Assign nn.Parameter(value), write with copy_() inside "
            "no_grad(), or tie it to a view of another parameter, made outside no_grad(). To "
            "compute it from other tensors, `del` the attribute first."
        )


def _apply(module: Module, fn: Callable[[Module], object], owners: tuple[int, ...] = ()) -> None:
    owners = (*owners, id(module))
    for _, child in module.named_children():
        if id(child) not in owners:  # a part may refer back to its owner
            _apply(child, fn, owners)
    fn(module)


class Module(Part):
    """A layer. Its attributes, and the dicts, lists and tuples among them, hold its parts."""

    _switching = False
    forward: Callable[..., Any]

    fuses_relu = False
    """Whether `forward` takes `relu=True`. Sequential trusts it only on the class that sets it."""

    def __init__(self) -> None:
        self.training = True

    @property
    def training(self) -> bool:
        if rollback.thread.current is not None:  # a static step follows the modes that it reads
            rollback.thread.current.note_attribute(self, "training")
        mode: bool = self.__dict__.get("training", True)
        return mode

    @training.setter
    def training(self, mode: bool) -> None:
        self.__dict__["training"] = mode

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if states.AT_START not in self.__dict__:
            states.note_start(self)
        if scopes.active:
            path = scopes.path_for_call(self, label_module)
            return tracing.in_module(path, self.forward, args, kwargs)
        return self.forward(*args, **kwargs)

    if not TYPE_CHECKING:  # a checker would take any name for an attribute

        def __setattr__(self, name, value):
            _note_assignment(self, name, value)
            if rollback.thread.current is not None:
                rollback.thread.current.note_attribute(self, name)
            super().__setattr__(name, value)

    def _children(self) -> list[Module]:
        return [part for _, part in self._descendants() if isinstance(part, Module)]

    def named_modules(self) -> list[tuple[str, Module]]:
        """This module, under the name "", and every one below it."""
        below = [(path, part) for path, part in self._descendants() if isinstance(part, Module)]
        return [("", self), *below]

    def named_children(self) -> list[tuple[str, Module]]:
        """The modules that this one holds itself, each once."""
        found: dict[int, tuple[str, Module]] = {}
        for name, part in self._held():
            if isinstance(part, Module):
                found.setdefault(id(part), (name, part))
        return list(found.values())

    def children(self) -> list[Module]:
        return [child for _, child in self.named_children()]

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` on each module below this one, children first, and then on this one."""
        _apply(self, fn)
        return self

    def named_parameters(self) -> list[tuple[str, Parameter]]:
        return [(path, part) for path, part in self._descendants() if isinstance(part, Parameter)]

    def parameters(self) -> list[Parameter]:
        """A shared parameter is listed once."""
        return [parameter for _, parameter in self.named_parameters()]

    def train(self, mode: bool = True) -> Self:
        """Set the mode here, and call `train` on each part, which may override it."""
        if isinstance(mode, str):
            raise TypeError(f"train takes True or False, not {mode!r}")
        if not self._switching:  # a part may refer back to its owner
            self.training, self._switching = mode, True
            try:
                for _, part in self._held():
                    if isinstance(part, Module):
                        part.train(mode)
            finally:
                del self._switching
        return self

    def eval(self) -> Self:
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad = bool(requires_grad)
        return self

    def zero_grad(self) -> None:
        for parameter in self.parameters():
            parameter.grad = None

    def to(self, device: DeviceLike | DTypeLike = None, dtype: DTypeLike | None = None) -> Self:
        """Move every tensor, and convert those of floats. Each stays the same Python object."""
        place: Any = device
        if names_dtype(place):
            place, dtype = None, place
        target = None if place is None else backend.device(place)
        floats = None if dtype is None else as_dtype(dtype)
        if floats is not None and not is_floating(floats):
            raise TypeError(f"a module can become floats of another width, but not {floats}")

        move([part for _, part in self._descendants() if isinstance(part, Tensor)], target, floats)
        # needle's layers keep these two, to make their masks and first states.
        for _, module in self.named_modules():
            for name, value in (("device", target), ("dtype", floats)):
                if value is not None and name in vars(module):
                    setattr(module, name, value)
        return self

    def half(self) -> Self:
        return self.to("float16")

    def bfloat16(self) -> Self:
        return self.to("bfloat16")

    def float(self) -> Self:
        return self.to("float32")

    def double(self) -> Self:
        return self.to("float64")

    def state_dict(self, layout: Layout = "needle") -> dict[str, Tensor]:
        """Views of the parameters and other tensors by dotted path; a shared one under each."""
        return states.state_of(self, layout)

    def load_state_dict(
        self, state: Mapping[str, Any], layout: Layout | None = None, *, strict: bool = True
    ) -> Mismatch:
        """Write tensors or arrays into this module's own, in place, converting their dtypes.

        `layout` is needed for state that pyneedle did not write, if that is PyTorch's or could be.
        A ValueError lists every missing, unexpected and misshapen key, and nothing is written.
        Without `strict`, missing and unexpected keys are returned instead, and a missing weight
        that `skip_init` made gets its initial value.
        """
        if not isinstance(state, Mapping):
            raise TypeError(f"a state is a dict, such as load(path), not a {type(state).__name__}")
        return states.load_state(self, state, layout, strict)

    def extra_repr(self) -> str:
        """The settings that `repr` shows. By default, the constructor's arguments."""
        return describe_arguments(self)

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        settings, parts = self.extra_repr(), self._held()
        lines = [f"({name}): {part!r}" for name, part in parts if isinstance(part, Module)]
        if not lines:
            return f"{type(self).__name__}({settings})"
        body = "\n".join([settings, *lines] if settings else lines)
        return f"{type(self).__name__}(\n{textwrap.indent(body, '  ')}\n)"
