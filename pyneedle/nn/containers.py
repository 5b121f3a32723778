"""Modules made of other modules."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from pyneedle.nn.activations import ReLU
from pyneedle.nn.module import Module
from pyneedle.tensor import Tensor

__all__ = ["Residual", "Sequential"]


def _fuses_relu(module: Module) -> bool:
    """A subclass, or an object with a `forward` of its own, may not take the argument."""
    return vars(type(module)).get("fuses_relu", False) and "forward" not in vars(module)


class Sequential(Module):
    """Runs its modules in turn. A ReLU after a Linear, conv or batch norm joins that kernel."""

    def __init__(self, *modules: Module) -> None:
        super().__init__()
        for module in modules:
            if not callable(module):
                raise TypeError(f"Sequential takes modules one by one, not {type(module).__name__}")
        self.modules = modules

    def _members(self) -> Iterable[tuple[object, object]]:
        others = [(name, value) for name, value in vars(self).items() if name != "modules"]
        return [*enumerate(self.modules), *others]

    def __getitem__(self, position: int | slice) -> Module:
        if isinstance(position, slice):
            return Sequential(*self.modules[position])
        return self.modules[position]

    def __iter__(self) -> Iterator[Module]:
        return iter(self.modules)

    def __len__(self) -> int:
        return len(self.modules)

    def forward(self, x: Any) -> Any:
        modules, position = self.modules, 0
        while position < len(modules):
            module = modules[position]
            position += 1
            before_relu = position < len(modules) and type(modules[position]) is ReLU
            if before_relu and _fuses_relu(module):
                x = module(x, relu=True)
                position += 1
            else:
                x = module(x)
        return x


class Residual(Module):
    def __init__(self, fn: Module) -> None:
        super().__init__()
        self.fn = fn

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.fn(x) + x
        return result
