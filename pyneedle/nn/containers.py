"""Modules made of other modules."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NoReturn, Self

from pyneedle.nn.activations import ReLU, ReLU6
from pyneedle.nn.module import Module
from pyneedle.tensor import Tensor

__all__ = ["ModuleDict", "ModuleList", "Residual", "Sequential"]

_Named = Mapping[str, Module] | Iterable[tuple[str, Module]]


_FUSED_ACTIVATIONS: dict[type, str] = {ReLU: "relu", ReLU6: "relu6"}


def _fused_activation(module: Module, following: Module) -> str | None:
    """The argument that makes `module` do the work of `following`, if it has one."""
    name = _FUSED_ACTIVATIONS.get(type(following))
    # A subclass, or an object with a `forward` of its own, may not take the argument.
    fuses = name and vars(type(module)).get(f"fuses_{name}") and "forward" not in vars(module)
    return name if fuses else None


class Sequential(Module):
    """Runs its modules in turn.

    A ReLU after a Linear, conv or batch norm joins that kernel, as does a ReLU6 after batch norm.
    """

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
            fused = position < len(modules) and _fused_activation(module, modules[position])
            if fused:
                x = module(x, **{fused: True})
                position += 1
            else:
                x = module(x)
        return x


class _Holder(Module):
    """Holds modules, and leaves it to its owner to call them."""

    def forward(self, *_args: object, **_kwargs: object) -> NoReturn:
        raise TypeError(f"a {type(self).__name__} cannot be called: call the modules in it")

    def _checked(self, module: Module) -> Module:
        if not isinstance(module, Module):
            raise TypeError(f"{type(self).__name__} holds modules, not {type(module).__name__}")
        return module


class ModuleList(_Holder):
    """A list of modules, which are named `0`, `1` and so on. An entry may be None."""

    def __init__(self, modules: Iterable[Module | None] | None = None) -> None:
        super().__init__()
        self._items: list[Any] = []
        self.extend(() if modules is None else modules)

    def _members(self) -> Iterable[tuple[object, object]]:
        others = [(name, value) for name, value in vars(self).items() if name != "_items"]
        return [*enumerate(self._items), *others]

    def _entry(self, module: Module | None) -> Module | None:
        return None if module is None else self._checked(module)

    def __getitem__(self, position: int | slice) -> Any:
        found = self._items[position]
        return ModuleList(found) if isinstance(position, slice) else found

    def __setitem__(self, position: int, module: Module | None) -> None:
        self._items[position] = self._entry(module)

    def __delitem__(self, position: int | slice) -> None:
        del self._items[position]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __add__(self, modules: Iterable[Module | None]) -> ModuleList:
        return ModuleList([*self, *modules])

    def extend(self, modules: Iterable[Module | None]) -> Self:
        self._items.extend([self._entry(module) for module in modules])
        return self

    __iadd__ = extend

    def append(self, module: Module | None) -> Self:
        return self.extend([module])

    def insert(self, index: int, module: Module | None) -> None:
        self._items.insert(index, self._entry(module))

    def pop(self, key: int | slice = -1) -> Any:
        module = self[key]
        del self[key]
        return module


class ModuleDict(_Holder):
    """Modules by name, in order of insertion. Each is an attribute too."""

    def __init__(self, modules: _Named | None = None) -> None:
        super().__init__()
        self.update(() if modules is None else modules)

    def _by_name(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Module)}

    def __getitem__(self, key: str) -> Any:
        return self._by_name()[key]

    def __setitem__(self, key: str, module: Module) -> None:
        if not isinstance(key, str):
            raise TypeError(f"a module's name must be a string, not {type(key).__name__}")
        if not key or "." in key:
            raise KeyError(f"a module's name must not be empty or have a dot, as {key!r} does")
        if hasattr(self, key) and key not in self:
            raise KeyError(f"{key!r} cannot name a module: a ModuleDict has that attribute")
        setattr(self, key, self._checked(module))

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def __contains__(self, key: object) -> bool:
        return key in self._by_name()

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name())

    def __len__(self) -> int:
        return len(self._by_name())

    def keys(self) -> Iterable[str]:
        return self._by_name().keys()

    def values(self) -> Iterable[Any]:
        return self._by_name().values()

    def items(self) -> Iterable[tuple[str, Any]]:
        return self._by_name().items()

    def update(self, modules: _Named) -> None:
        for key, module in dict(modules).items():
            self[key] = module

    def pop(self, key: str) -> Any:
        module = self[key]
        delattr(self, key)
        return module

    def clear(self) -> None:
        for key in self:
            del self[key]


class Residual(Module):
    def __init__(self, fn: Module) -> None:
        super().__init__()
        self.fn = fn

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.fn(x) + x
        return result
