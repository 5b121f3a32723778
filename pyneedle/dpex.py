"""Kernels written in Python with numba-dpex, run on tensors' own memory."""

from __future__ import annotations

import functools
import importlib
import numbers
import operator
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from pyneedle import _core
from pyneedle._core import Array
from pyneedle.autograd.node import OUTPUT, Node
from pyneedle.autograd.op import Gradients, Op, first_order
from pyneedle.autograd.value import wrap
from pyneedle.capture import host_step
from pyneedle.runtime.arrays import Shape
from pyneedle.runtime.dtypes import is_floating
from pyneedle.tensor import Tensor

__all__ = ["KernelOp", "kernel", "launch"]

_RELEASE = "2024.2"


@functools.cache
def _numba_dpex() -> ModuleType:
    if _core.dpcpp_release() != _RELEASE:
        raise ImportError(
            f"numba-dpex needs a build of pyneedle made with DPC++ {_RELEASE}, and this one is for "
            f"{_core.dpcpp_release()}. In a new environment, run "
            f"`PYNEEDLE_DPCPP={_RELEASE} pip install .` in a checkout."
        )
    try:
        return importlib.import_module("numba_dpex")
    except (ImportError, OSError) as error:
        raise ImportError(
            f"numba-dpex could not be imported ({error}). Its libraries find each other only if "
            f"Python starts with LD_LIBRARY_PATH={Path(sys.prefix, 'lib')}"
        ) from error


def kernel(function: Callable[..., None]) -> Any:
    """`numba_dpex.kernel`, or an error that says which build that needs."""
    return _numba_dpex().kernel(function)


def _range(grid: Any) -> Any:
    dpex = _numba_dpex()
    if isinstance(grid, dpex.Range | dpex.NdRange):
        return grid
    given = (grid,) if isinstance(grid, numbers.Integral) else grid
    extents = tuple(map(operator.index, given)) or (1,)
    if len(extents) > 3 or min(extents) < 0:
        raise ValueError(f"a grid has up to three extents, none negative; not {extents}")
    return dpex.Range(*extents)


def launch(kernel: Any, grid: Any, *arguments: object, updates: Iterable[Tensor]) -> None:
    """Run `kernel(item, *arguments)` over `grid`: a count, a shape, a Range or an NdRange.

    `updates` are the tensors among the arguments that it writes to. Under `capture` this is a host
    step, which every replay runs.
    """
    dpex, extents = _numba_dpex(), _range(grid)
    tensors = dict.fromkeys(value for value in arguments if isinstance(value, Tensor))
    written = list(dict.fromkeys([updates] if isinstance(updates, Tensor) else updates))
    if not written or not tensors.keys() >= set(written):
        raise ValueError("updates must list the tensors among the arguments that the kernel writes")
    read = [tensor for tensor in tensors if tensor not in set(written)]
    # A static step gives the host step other tensors at each replay.
    places = {tensor: place for place, tensor in enumerate([*read, *written])}
    slots = [(places[v], None) if isinstance(v, Tensor) else (None, v) for v in arguments]

    def run(*operands: Tensor) -> None:
        views = [importlib.import_module("dpctl.tensor").asarray(operand) for operand in operands]
        dpex.call_kernel(kernel, extents, *(v if at is None else views[at] for at, v in slots))

    if isinstance(extents, dpex.NdRange) or min(extents) > 0:
        host_step(run, read, written)


class KernelOp:
    """A differentiable op made of two kernels. Call it on tensors.

    `forward(item, *inputs, out)` fills the result. `backward(item, *inputs, out, out_grad, *grads)`
    gets a zeroed gradient for each float input. `shape` and `grid` are functions of the inputs'
    shapes. By default the result has the first input's shape, and the grid is the result's.
    """

    def __init__(
        self,
        forward: Any,
        backward: Any,
        *,
        shape: Callable[..., Shape] = lambda first, *_others: first,
        grid: Callable[..., Any] | None = None,
        backward_grid: Callable[..., Any] | None = None,
    ) -> None:
        _numba_dpex()
        self.forward, self.backward, self.shape = forward, backward, shape
        self.grid = grid or shape
        self.backward_grid = backward_grid or self.grid
        # Errors and traces name an op by its class.
        self._call = type(getattr(forward, "__name__", "KernelOp"), (_Call,), {})

    def __call__(self, first: Tensor, *others: Tensor) -> Tensor:
        call: _Call = self._call(self, 1 + len(others))
        return call(first, *others)


class _Call(Op):
    def __init__(self, definition: KernelOp, count: int) -> None:
        self.definition = definition
        self.reads = ((*range(count), OUTPUT),) * count

    def compute(self, *inputs: Array) -> Array:
        op, shapes = self.definition, [array.shape for array in inputs]
        out = wrap(_core.full(inputs[0].device, op.shape(*shapes), inputs[0].dtype, 0))
        launch(op.forward, op.grid(*shapes), *_packed(inputs), out, updates=[out])
        return out._array

    def gradient(self, grad: Tensor, node: Node) -> Gradients:
        inputs = [node.array(position) for position in range(len(node.parents))]
        grads = {
            position: wrap(_core.full(array.device, array.shape, array.dtype, 0))
            for position, array in enumerate(inputs)
            if is_floating(array.dtype)
        }
        op, known = self.definition, _packed([*inputs, node.array(OUTPUT), grad._array])
        grid = op.backward_grid(*(array.shape for array in inputs))
        launch(op.backward, grid, *known, *grads.values(), updates=grads.values())
        return [
            first_order(grads[position]._array, grad, node) if position in grads else None
            for position in range(len(inputs))
        ]


def _packed(arrays: Sequence[Array]) -> list[Tensor]:
    """Contiguous, so that a kernel is compiled for one layout."""
    return [wrap(array.contiguous()) for array in arrays]
