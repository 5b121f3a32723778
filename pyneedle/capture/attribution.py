"""The line, module, op and role behind each buffer of a recording, as a trace would name them.

A trace may begin long after the recording, so these come from the Python stack and need no trace.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable
from types import FrameType
from typing import Any, NamedTuple

from pyneedle import _core
from pyneedle.autograd import Node, Op, engine
from pyneedle.memory.trace import origins
from pyneedle.memory.trace.arenas import Layout, Part
from pyneedle.memory.trace.history import Site
from pyneedle.nn.module import Module, Parameter

# Taken now, since a trace wraps these methods.
_MODULE_CALL, _OP_CALL = Module.__call__.__code__, Op.__call__.__code__
_VISIT, _BACKWARD = engine.Sweep.visit.__code__, engine.backward.__code__
_WATCHED = {id(code) for code in (_MODULE_CALL, _OP_CALL, _VISIT, _BACKWARD)}


class Origin(NamedTuple):
    stack: int = 0
    module: str = ""
    op: str = ""
    role: str = origins.ACTIVATION


def _watched_frames() -> list[FrameType]:
    """Outermost first."""
    frames = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if id(frame.f_code) in _WATCHED:
            frames.append(frame)
        frame = frame.f_back
    return frames[::-1]


class Attribution:
    def __init__(self) -> None:
        self._buffers: dict[int, Origin] = {}
        self._saved_by: dict[int, str] = {}
        self._nodes: dict[int, Origin] = {}
        self._paths: dict[int, str] = {}
        self._latest = Origin()
        self.held: list[_core.Array] = []
        """Until the recording ends, so that no buffer's id is used twice."""

    def _path_of(self, module: Module, parent: str) -> str:
        if id(module) not in self._paths:
            kind = type(module).__name__
            self._paths[id(module)] = name = f"{parent}.{kind}" if parent else kind
            modules = {"": name}
            for path, part in module._descendants():
                if isinstance(part, Module):
                    self._paths[id(part)] = modules[path] = f"{name}.{path}" if parent else path
                elif isinstance(part, Parameter):
                    while path not in modules:
                        path = path.rpartition(".")[0]
                    self._paths[id(part)] = modules[path]
        return self._paths[id(module)]

    def _in_gradient_of(self, node: Node, stack: int) -> Origin:
        op, forward = type(node.op).__name__, self._nodes.get(node.serial, Origin(stack))
        for array in (node.extra, *(array for array, _ in (node.saved or {}).values())):
            if array is not None:
                self._saved_by[array.buffer_id] = op  # the first to save it comes last
                self._note(array, forward)
        return Origin(forward.stack, forward.module, f"{op}.backward", origins.GRADIENT)

    def note_array(self, array: _core.Array, stack: int) -> None:
        """Of a tensor that is being made."""
        origin = Origin(stack)
        for frame in _watched_frames():
            if frame.f_code is _BACKWARD:
                origin = Origin(stack, role=origins.GRADIENT)
                continue
            names: dict[str, Any] = frame.f_locals
            if frame.f_code is _VISIT:
                origin = self._in_gradient_of(names["node"], stack)
            elif frame.f_code is _MODULE_CALL:
                origin = Origin(stack, self._path_of(names["self"], origin.module))
            elif not origin.op:
                origin = origin._replace(op=type(names["self"]).__name__)
        self._latest = origin
        self._note(array, origin)

    def _note(self, array: _core.Array, origin: Origin) -> None:
        if not array.buffer_address and array.buffer_id not in self._buffers:
            self._buffers[array.buffer_id] = origin
            self.held.append(array)

    def note_gradient(self, parameter: object, array: _core.Array) -> None:
        """A parameter's gradient belongs to its module, wherever the parameter was used."""
        origin = self._buffers.get(array.buffer_id)
        if origin is not None and id(parameter) in self._paths:
            self._buffers[array.buffer_id] = origin._replace(module=self._paths[id(parameter)])

    def note_node(self, node: Node) -> None:
        """Of the tensor whose array was noted last."""
        self._nodes.setdefault(node.serial, self._latest)

    def _part(self, block: _core.capture.ArenaBlock) -> Part:
        sources = block.sources
        origin = next((self._buffers[key] for key in sources if key in self._buffers), Origin())
        role, saved_by = origins.SCRATCH, ""
        if not block.is_scratch:
            role, saved_by = origin.role, self._saved_by.get(sources[0], "")
        names = origin.op or block.kernel, origin.module, role, saved_by
        site = Site(block.shape, block.dtype, "device", *names, origins.user_stack(origin.stack))
        return Part(block.offset, block.bytes, site)

    def layout(self, blocks: Iterable[_core.capture.ArenaBlock]) -> Layout:
        return sorted(map(self._part, blocks), key=lambda part: part.offset)
