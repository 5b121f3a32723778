"""What Dynamo calls for each graph."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch.autograd import forward_ad

from pyneedle._core import capture as native, tracing
from pyneedle.capture.recording import refuse_course_mode
from pyneedle.errors import CaptureError, DeviceError
from pyneedle.torch_backend import aten_graph, fallbacks, nodes, patterns, planning, tidying
from pyneedle.torch_backend.aten_graph import AtenGraph, Untraceable
from pyneedle.torch_backend.evaluation import REFUSALS
from pyneedle.torch_backend.fallbacks import Fallback
from pyneedle.torch_backend.options import Options
from pyneedle.torch_backend.outer_graph import OuterGraph
from pyneedle.torch_backend.partition import Partition, SegmentPart
from pyneedle.torch_backend.passes import Passes, SharedMemory
from pyneedle.torch_backend.places import Place
from pyneedle.torch_backend.segment import Segment

Compiled = Callable[..., Any]


def _runner(traced: AtenGraph, segment: Segment, options: Options, is_whole: bool) -> Compiled:
    plans, count = planning.Plans(segment, options, is_whole), len(segment.tensors_in)

    @functools.cache
    def in_pytorch() -> Compiled:
        graph = OuterGraph(traced, [*segment.tensors_in, *segment.numbers_in])
        for node in segment.steps:
            graph.add(node)
        return graph.finish([*segment.tensors_out, *segment.numbers_out])

    def leave(why: str, args: Sequence[Any]) -> Any:
        fallbacks.report([Fallback("a call of the graph", why, segment.place.frame)], options)
        return in_pytorch()(*args)

    def run_segment(*args: Any) -> Any:
        if forward_ad._current_level >= 0:
            return leave("forward-mode differentiation is on", args)
        try:
            native.refuse_if_forked()
        except DeviceError:  # as in a DataLoader's worker
            return leave("this process was forked, and SYCL's threads were not", args)
        try:
            passes = Passes(plans, args[:count], args[count:])
        except DeviceError:
            raise
        except REFUSALS as error:  # an op that served the traced sizes does not serve these
            refuse_course_mode()
            return leave(str(error), args)
        try:
            return passes.forward(args[:count])
        except SharedMemory:
            return leave("it writes to an argument that shares memory with another", args)

    return run_segment


def _assemble(
    traced: AtenGraph, partition: Partition, options: Options, is_whole: bool
) -> Compiled:
    source = traced.module.graph
    graph = OuterGraph(traced, source.find_nodes(op="placeholder"))
    for part in partition.parts:
        if not isinstance(part, SegmentPart):
            graph.add(part)
            continue
        segment = part.segment
        graph.add_call(
            _runner(traced, segment, options, is_whole),
            [*segment.tensors_in, *segment.numbers_in],
            [*segment.tensors_out, *segment.numbers_out],
        )
        for view in part.views:
            if view in segment.aliasing.writes:
                graph.add_alias(view, segment.aliasing.source[view])
            else:
                graph.add(view)
    if traced.ends_with_grad != traced.modes.grad_enabled:
        graph.add_call(lambda: torch._C._set_grad_enabled(traced.ends_with_grad), [], [])
    run = graph.finish(traced.outputs)
    return (lambda *args: run(*args, *traced.attributes)) if traced.attributes else run


def _compile(
    module: fx.GraphModule, examples: Sequence[Any], options: Options
) -> tuple[Compiled, list[Fallback]]:
    refuse_course_mode()
    cut = fallbacks.graph_break(module)
    if cut is not None and options.memory_budget is not None:
        raise fallbacks.refuse_budget(cut)
    try:
        traced = aten_graph.trace(module, examples, Place(tracing.here().stack))
        tidying.apply(traced.module.graph)
        patterns.apply(traced.module.graph)
        partition = Partition(traced.module.graph)
    except Untraceable as error:
        return module.forward, [Fallback("a whole graph", str(error), error.place.frame)]
    left = [
        Fallback(nodes.name_of(node), why, nodes.context_of(node).place.frame)
        for node, why in partition.lacking.items()
    ]
    segments = [part.segment for part in partition.parts if isinstance(part, SegmentPart)]
    if options.memory_budget is not None and partition.rewrites_history and not left:
        frame = nodes.context_of(partition.rewrites_history[0]).place.frame
        left = [Fallback("a write", "to an argument that needs a gradient", frame)]
    if not segments:
        return module.forward, left
    return _assemble(traced, partition, options, cut is None and len(segments) == 1), left


class Backend:
    __name__ = "pyneedle"

    def __call__(
        self,
        module: fx.GraphModule,
        examples: Sequence[Any],
        *,
        options: Mapping[str, Any] | None = None,
        mode: str | None = None,
    ) -> Compiled:
        """What the user must be told waits for the graph's call, before which nothing has run.
        Raised here, an error would change its type, or be swallowed by `suppress_errors`."""
        try:
            chosen = Options.of(options, mode)
        except ValueError as error:
            return functools.partial(_raise, error)
        try:
            compiled, left = _compile(module, examples, chosen)
        except (CaptureError, DeviceError) as error:
            return functools.partial(_raise, error)
        if not left:
            return compiled

        def report_and_run(*args: Any) -> Any:
            fallbacks.report(left, chosen)
            left.clear()
            return compiled(*args)

        return report_and_run

    def reset(self) -> None:
        """`torch.compiler.reset()` calls it."""
        fallbacks.forget_warnings()
        planning.drop_all()


def _raise(error: Exception, *_args: Any) -> None:
    raise error.with_traceback(None)


backend = Backend()
