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
# How Dynamo reached the outermost module: a variable, an item of *args, or a wrapper's closure.
_ROOT = re.compile(r"^(.*\.(cell_contents|__self__)|L\['args'\]\[\d+\]|[LG]\['\w+'\])")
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
    for path, kind in reversed(node.meta.get("nn_module_stack", {}).values()):
        if not path.startswith("G['__import_"):  # a library's function, wrapped as a module
            inner = _ITEM.sub(r".\1", _ROOT.sub("", path)).removeprefix(".")
            return inner or str(getattr(kind, "__name__", kind))
    return ""


def place_of(node: fx.Node, caller: Place) -> Place:
    module = labels.number_of(name) if (name := _module_of(node)) else caller.module
    return Place(_stack_of(caller.stack, node.meta.get("stack_trace") or ""), module)
