"""The user's module and lines behind a node of Dynamo's graph."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import NamedTuple, TypeVar, cast

from torch import fx

from pyneedle._core import tracing
from pyneedle.autograd import labels
from pyneedle.memory.trace.origins import Frame, innermost, user_stack

_Result = TypeVar("_Result")

_FRAME = re.compile(r'^  File "(.*)", line (\d+), in (.*)$', re.MULTILINE)
_VARIABLE = re.compile(r"^[LG]\['(\w+)'\]")
_ITEM = re.compile(r"(?:\._modules)?\['?([^]']*)'?\]")


class Place(NamedTuple):
    """As the numbers that a trace keeps."""

    stack: int
    module: int = 0

    @property
    def frame(self) -> Frame:
        return innermost(user_stack(self.stack))

    def run(self, work: Callable[[], _Result]) -> _Result:
        """What `work` allocates counts as this place's."""
        return cast("_Result", tracing.on_behalf_of(self.stack, self.module, work))


@functools.lru_cache(maxsize=1 << 12)
def _stack_of(caller: int, text: str) -> int:
    for file, line, function in _FRAME.findall(text):
        caller = tracing.stack_with(caller, (file, int(line), function))
    return caller


def _module_of(node: fx.Node) -> str:
    """As `named_modules` spells it. The outermost module goes by its class, as ours do."""
    modules = list(node.meta.get("nn_module_stack", {}).values())
    if not modules:
        return ""
    paths = [_ITEM.sub(r".\1", _VARIABLE.sub(r"\1", path)) for path, _ in modules]
    if paths[-1].startswith("self."):
        return paths[-1].removeprefix("self.")
    if len(modules) == 1:
        return str(getattr(modules[0][1], "__name__", paths[0]))
    return paths[-1].removeprefix(f"{paths[0]}.")


def place_of(node: fx.Node, caller: Place) -> Place:
    module = labels.number_of(name) if (name := _module_of(node)) else caller.module
    return Place(_stack_of(caller.stack, node.meta.get("stack_trace") or ""), module)
