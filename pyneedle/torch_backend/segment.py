"""A run of nodes that are all ours, and its forward and backward pass as one recording."""

from __future__ import annotations

import collections
import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

from torch import fx

from pyneedle._core import Array, capture as native
from pyneedle.autograd import labels, modes, scopes
from pyneedle.autograd.gradients import gradients_of
from pyneedle.autograd.node import next_serial
from pyneedle.capture import recording
from pyneedle.runtime import generators, rollback
from pyneedle.tensor import Tensor
from pyneedle.torch_backend import narrowing, nodes
from pyneedle.torch_backend.aliasing import Aliasing
from pyneedle.torch_backend.evaluation import CopyInOrder, Evaluation, Order, is_in_order
from pyneedle.torch_backend.places import Place
from pyneedle.torch_backend.tensors import RANDOM_STATE, Layout, device, memory_order

Positions = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Segment:
    steps: Sequence[fx.Node]
    aliasing: Aliasing
    tensors_in: Sequence[fx.Node]
    numbers_in: Sequence[fx.Node]
    tensors_out: Sequence[fx.Node]
    """Each is new memory. The caller makes the views of it."""
    numbers_out: Sequence[fx.Node]

    @functools.cached_property
    def _histories(self) -> list[set[fx.Node]]:
        """For each result, the steps that its gradient may pass through."""
        steps, writes = set(self.steps), collections.defaultdict(list)
        for step in filter(self.aliasing.writes.__contains__, self.steps):
            writes[self.aliasing.root(step)].append(step)
        histories = []
        for result in self.tensors_out:
            seen, waiting = set(), [result]
            while waiting:
                if (node := waiting.pop()) in steps and node not in seen:
                    seen.add(node)
                    waiting += writes.get(self.aliasing.root(node), ())
                    if nodes.requires_grad(node) or not nodes.is_tensor(node):
                        waiting += node.all_input_nodes
            histories.append(set(filter(nodes.requires_grad, seen)))
        return histories

    @functools.cached_property
    def differentiable(self) -> Positions:
        """A constant becomes so when a value that needs a gradient is written into it."""
        return tuple(at for at, history in enumerate(self._histories) if history)

    def feeding(self, seeded: Positions) -> list[int]:
        """The results that one of these others was computed from."""
        return [
            at
            for at in self.differentiable
            if any(
                self.tensors_out[at] in self._histories[other] for other in seeded if other != at
            )
        ]

    def independent_of(self, seeded: Positions) -> set[int]:
        """The results whose graphs eager mode would keep, after a backward pass through these."""
        freed = [self._histories[at] for at in seeded]
        return {at for at in self.differentiable if all(map(self._histories[at].isdisjoint, freed))}

    @functools.cached_property
    def narrowed(self) -> dict[fx.Node, narrowing.Row]:
        return narrowing.narrowed_among(self.steps, self.tensors_out, self.aliasing)

    @functools.cached_property
    def first_reads(self) -> dict[fx.Node, Place]:
        return {
            operand: nodes.context_of(step).place
            for step in reversed(self.steps)
            for operand in step.all_input_nodes
        }

    @property
    def place(self) -> Place:
        return nodes.context_of(self.steps[0]).place


def _with_dense_strides(array: Array, order: Order) -> Array:
    """PyTorch reads a memory format from the strides of unit axes too."""
    lengths = [max(array.shape[axis], 1) for axis in order]
    strides = [math.prod(lengths[order.index(axis) + 1 :]) for axis in range(array.ndim)]
    return array.as_strided(array.shape, strides, array.offset)


class Recorded:
    """A segment for some layouts and numbers, with gradients arriving for its `seeded` results.

    The call's arguments are the segment's tensors, a random state, and then those gradients. Its
    outputs are the segment's tensors, and then the gradients of the tensors at `reached`.
    """

    def __init__(
        self, segment: Segment, layouts: Sequence[Layout], numbers: Sequence[Any], seeded: Positions
    ) -> None:
        self.seeded = seeded
        self.stand_ins: list[Array] = []
        self.numbers_out: list[Any] = []
        self.reached: list[int] = []
        self._taken: set[int] = set()
        # Origins are always kept, for a trace that starts later and for errors.
        records = native.Recording(True)
        work = functools.partial(self._both_passes, segment, layouts, numbers)
        with scopes.observed():
            outputs = recording.record(work, records, rollback.Rollback(next_serial(), ()))
        self.call = native.StaticCall(records, self.stand_ins, outputs)
        self.output_count = len(outputs)
        written = self.call.written_arguments()
        self.written = [at for at in written if at < len(layouts)]
        self.draws_numbers = len(layouts) in written

    def _argument(self, layout: Layout) -> Tensor:
        tensor = layout.stand_in()
        self.stand_ins.append(tensor._array)
        self._taken.add(tensor._array.buffer_id)
        return tensor

    def _own_copy(self, tensor: Tensor, order: Order, place: Place) -> Tensor:
        """`tensor` as all of a buffer that no argument or other output lies in."""
        array = tensor._array
        is_whole = array.size * array.dtype.itemsize == array.buffer_bytes
        if array.buffer_id in self._taken or not (is_whole and is_in_order(tensor, order)):
            tensor = place.run(lambda: CopyInOrder(order)(tensor))
        self._taken.add(tensor._array.buffer_id)
        return tensor

    def _both_passes(
        self, segment: Segment, layouts: Sequence[Layout], numbers: Sequence[Any]
    ) -> list[Array]:
        inputs = list(map(self._argument, layouts))
        given = zip([*segment.tensors_in, *segment.numbers_in], [*inputs, *numbers], strict=True)
        evaluation = Evaluation(segment.aliasing, segment.narrowed, dict(given))
        with generators.drawing_from(self._argument(RANDOM_STATE)._array):
            evaluation.run(segment.steps)
        self.numbers_out = [evaluation.values[node] for node in segment.numbers_out]
        results, arrays = [], []
        with modes.set_grad_enabled(True):
            for node in segment.tensors_out:
                order, place = memory_order(nodes.value_of(node)), nodes.context_of(node).place
                results.append(self._own_copy(evaluation.values[node], order, place))
                arrays.append(_with_dense_strides(results[-1]._array, order))
        if not self.seeded:
            return arrays
        native.pause(device())
        seeds = [(results[at], self._argument(Layout.of_array(arrays[at]))) for at in self.seeded]
        with modes.set_grad_enabled(False):
            return arrays + scopes.in_role(labels.GRADIENT, self._backward, segment, inputs, seeds)

    def _backward(
        self, segment: Segment, inputs: list[Tensor], seeds: list[tuple[Tensor, Tensor]]
    ) -> list[Array]:
        wanted = [at for at, tensor in enumerate(inputs) if tensor.requires_grad]
        gradients = gradients_of(seeds, [inputs[at] for at in wanted], False) if wanted else []
        arrays = []
        for at, gradient in zip(wanted, gradients, strict=True):
            if gradient is not None:
                # In its tensor's layout, PyTorch takes it for `.grad` without a copy.
                order = inputs[at]._array.order
                own = self._own_copy(gradient, order, segment.first_reads[segment.tensors_in[at]])
                arrays.append(_with_dense_strides(own._array, order))
                self.reached.append(at)
        return arrays
