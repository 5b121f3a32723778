"""Gives modules, and the tensors that they hold, the paths that a trace shows."""

from __future__ import annotations

import contextlib

from pyneedle._core import tracing
from pyneedle.autograd import labels
from pyneedle.nn.parts import Parameter, Part
from pyneedle.tensor import Tensor


def label_module(root: Part, caller: int = 0) -> int:
    """Name a module and all below it. A root goes by its class, and its parts by their paths."""
    name = f"{labels.name_of(caller)}.{type(root).__name__}" if caller else type(root).__name__
    prefix = f"{name}." if caller else ""
    modules = {"": (root, labels.number_of(name))}
    for path, part in root._descendants():
        if isinstance(part, Part):
            modules[path] = part, labels.number_of(prefix + path)
        elif isinstance(part, Parameter):
            while path not in modules:
                path = path.rpartition(".")[0]
            labels.remember(labels.paths, part, modules[path][1])
            labels.label_parameter(part)
    for module, number in modules.values():
        labels.remember(labels.paths, module, number)
        for value in vars(module).values():
            if type(value) is Tensor and not value.requires_grad:
                tracing.annotate(value._array, number, labels.MODULE_STATE, 0)
    return modules[""][1]


def label_outermost(modules: list[Part]) -> None:
    """Label those of `modules` that no other of them holds."""
    inner: set[int] = set()
    # A module whose constructor failed, or is still running, may be unable to list its parts.
    for module in modules:
        with contextlib.suppress(AttributeError):
            inner.update(id(part) for _, part in module._descendants())
    for module in modules:
        if id(module) not in inner:
            with contextlib.suppress(AttributeError):
                label_module(module)
