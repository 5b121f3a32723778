"""Module, and the walk that finds what a module holds."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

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


class Module:
    """A layer. Its attributes, and the dicts, lists and tuples among them, hold its parts."""

    training = True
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

    def named_parameters(self) -> list[tuple[str, Parameter]]:
        return [(path, part) for path, part in self._descendants() if isinstance(part, Parameter)]

    def parameters(self) -> list[Parameter]:
        """A shared parameter is listed once."""
        return [parameter for _, parameter in self.named_parameters()]

    def train(self, mode: bool = True) -> Self:
        self.training = mode
        for module in self._children():
            module.training = mode
        return self

    def eval(self) -> Self:
        return self.train(False)
