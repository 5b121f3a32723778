"""Module, and the walk that finds what a module holds."""

from __future__ import annotations

import reprlib
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import DTypeLike

from pyneedle import arrays, backend
from pyneedle.autograd.value import wrap
from pyneedle.backend import DeviceLike
from pyneedle.nn.moving import moved
from pyneedle.nn.printing import describe_arguments
from pyneedle.nn.torch_layout import as_torch, is_torch_only
from pyneedle.serialization.restoring import Mismatch, restore
from pyneedle.tensor import Tensor


class Parameter(Tensor):
    """A tensor that `Module.parameters` lists."""

    __slots__ = ()


def _walk(
    members: Iterable[tuple[object, object]], prefix: str, seen: set[int]
) -> Iterator[tuple[str, Module | Tensor]]:
    for key, value in members:
        if id(value) in seen or not isinstance(value, Tensor | Module | dict | list | tuple):
            continue
        seen.add(id(value))
        path = f"{prefix}{key}"
        if isinstance(value, Tensor | Module):
            yield path, value
        if isinstance(value, Module):
            yield from _walk(value._members(), f"{path}.", seen)
        elif isinstance(value, dict):
            yield from _walk(value.items(), f"{path}.", seen)
        elif isinstance(value, list | tuple):
            yield from _walk(enumerate(value), f"{path}.", seen)


def _held(
    members: Iterable[tuple[object, object]], prefix: str = "", around: tuple[int, ...] = ()
) -> Iterator[tuple[str, Module | Tensor]]:
    """One module's own parts, under every name that they have."""
    for key, value in members:
        if isinstance(value, Tensor | Module):
            yield f"{prefix}{key}", value
        elif isinstance(value, dict | list | tuple) and id(value) not in around:
            items = value.items() if isinstance(value, dict) else enumerate(value)
            yield from _held(items, f"{prefix}{key}.", (*around, id(value)))


def _saved(
    owners: tuple[Module, ...], prefix: str = ""
) -> Iterator[tuple[str, Tensor, tuple[Module, ...]]]:
    """The tensors of a state dict, each with the modules around it."""
    for name, part in _held(owners[-1]._members()):
        if isinstance(part, Module):
            if not any(part is owner for owner in owners):
                yield from _saved((*owners, part), f"{prefix}{name}.")
        elif isinstance(part, Parameter) or not name.startswith("_"):
            yield prefix + name, part, owners


class Module:
    """A layer. Its attributes, and the dicts, lists and tuples among them, hold its parts."""

    training = True
    _switching = False
    forward: Callable[..., Any]

    fuses_relu = False
    """Whether `forward` takes `relu=True`. Sequential trusts it only on the class that sets it."""

    def __init__(self) -> None:
        self.training = True

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def _members(self) -> Iterable[tuple[object, object]]:
        return vars(self).items()

    def _descendants(self) -> Iterator[tuple[str, Module | Tensor]]:
        """Every module and tensor below this one, once, by dotted path, in order of assignment."""
        return _walk(self._members(), "", {id(self)})

    def _children(self) -> list[Module]:
        return [part for _, part in self._descendants() if isinstance(part, Module)]

    def named_modules(self) -> list[tuple[str, Module]]:
        """This module, under the name "", and every one below it."""
        below = [(path, part) for path, part in self._descendants() if isinstance(part, Module)]
        return [("", self), *below]

    def named_parameters(self) -> list[tuple[str, Parameter]]:
        return [(path, part) for path, part in self._descendants() if isinstance(part, Parameter)]

    def parameters(self) -> list[Parameter]:
        """A shared parameter is listed once."""
        return [parameter for _, parameter in self.named_parameters()]

    def train(self, mode: bool = True) -> Self:
        """Set the mode here, and call `train` on each part, which may override it."""
        if not self._switching:  # a part may refer back to its owner
            self.training, self._switching = mode, True
            try:
                for _, part in _held(list(self._members())):
                    if isinstance(part, Module):
                        part.train(mode)
            finally:
                del self._switching
        return self

    def eval(self) -> Self:
        return self.train(False)

    def zero_grad(self) -> None:
        for parameter in self.parameters():
            parameter.grad = None

    def to(self, device: DeviceLike | DTypeLike = None, dtype: DTypeLike | None = None) -> Self:
        """Move every tensor, and convert those of floats. Each stays the same Python object."""
        place: Any = device
        if isinstance(place, np.dtype | type) or str(place).startswith("float"):
            place, dtype = None, place
        target = None if place is None else backend.device(place)
        floats = None if dtype is None else arrays.as_dtype(dtype)
        if floats is not None and floats.kind != "f":
            raise TypeError(f"a module can become float32 or float64, but not {floats}")

        tensors = [part for _, part in self._descendants() if isinstance(part, Tensor)]
        with_grads = [(t, t.grad._array) for t in tensors if t.grad is not None]
        # Every copy is made first, so that running out of memory changes nothing.
        values = moved([tensor._array for tensor in tensors], target, floats)
        grads = moved([grad for _, grad in with_grads], target, floats)
        for tensor, array in zip(tensors, values, strict=True):
            tensor._rebind(array)
        for (tensor, _), grad in zip(with_grads, grads, strict=True):
            tensor.grad = wrap(grad)
        # needle's layers keep these two, to make their masks and first states.
        for _, module in self.named_modules():
            for name, value in (("device", target), ("dtype", floats)):
                if value is not None and name in vars(module):
                    setattr(module, name, value)
        return self

    def state_dict(self, layout: Literal["needle", "torch"] = "needle") -> dict[str, Tensor]:
        """Views of the parameters and other tensors by dotted path; a shared one under each path.

        A tensor that is no Parameter is left out if its attribute starts with an underscore.
        """
        if layout not in ("needle", "torch"):
            raise ValueError(f'layout must be "needle" or "torch", not {layout!r}')
        if layout == "torch":
            return dict(as_torch(*entry) for entry in _saved((self,)))
        return {path: tensor.detach() for path, tensor, _ in _saved((self,))}

    def load_state_dict(
        self,
        state: Mapping[str, Any],
        layout: Literal["needle", "torch"] = "needle",
        *,
        strict: bool = True,
    ) -> Mismatch:
        """Write tensors or arrays into this module's own, in place, converting their dtypes.

        A ValueError lists every missing, unexpected and misshapen key, and nothing is written.
        Without `strict`, missing and unexpected keys are returned instead.
        """
        if not isinstance(state, Mapping):
            raise TypeError(f"a state is a dict, such as load(path), not a {type(state).__name__}")
        targets, advice = self.state_dict(layout), ""
        if layout == "torch":
            state = {key: state[key] for key in state if key in targets or not is_torch_only(key)}
        else:
            advice = '\nWeights that PyTorch saved need layout="torch".'
        return restore(targets, state, type(self).__name__, strict, advice=advice)

    def extra_repr(self) -> str:
        """The settings that `repr` shows. By default, the constructor's arguments."""
        return describe_arguments(self)

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        settings, parts = self.extra_repr(), _held(self._members())
        lines = [f"({name}): {part!r}" for name, part in parts if isinstance(part, Module)]
        if not lines:
            return f"{type(self).__name__}({settings})"
        body = "\n".join([settings, *lines] if settings else lines)
        return f"{type(self).__name__}(\n{textwrap.indent(body, '  ')}\n)"
