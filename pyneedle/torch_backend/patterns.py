"""Finds ops that models spell out in arithmetic, and puts the whole op in their place.

The planner would fuse their forward pass anyway, but backward would keep and read every step.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from pyneedle.torch_backend import aliasing, nodes

aten = torch.ops.aten

Pattern = Any
"""A name, which stands for any operand; a constant; or an op and the patterns of its operands."""

_CUBIC = (aten.mul.Tensor, (aten.pow.Tensor_Scalar, "x", 3), 0.044715)
_TANH = (
    aten.tanh.default,
    (aten.mul.Tensor, (aten.add.Tensor, "x", _CUBIC), math.sqrt(2 / math.pi)),
)
_TANH_GELU = (aten.mul.Tensor, (aten.mul.Tensor, "x", 0.5), (aten.add.Tensor, _TANH, 1))

_MEAN_SQUARE = (aten.mean.dim, (aten.pow.Tensor_Scalar, "x", 2), [-1], True)
_UNIT_RMS = (aten.mul.Tensor, "x", (aten.rsqrt.default, (aten.add.Tensor, _MEAN_SQUARE, "eps")))
_RMS_NORM = (aten.mul.Tensor, "weight", _UNIT_RMS)

Call = tuple[Any, tuple[Any, ...], dict[str, Any]]


def _gelu(x: fx.Node) -> Call | None:
    return aten.gelu.default, (x,), {"approximate": "tanh"}


def _rms_norm(x: fx.Node, eps: Any, weight: Any) -> Call | None:
    if not isinstance(weight, fx.Node) or not nodes.is_tensor(weight):
        return None
    rows, scales = nodes.value_of(x), nodes.value_of(weight)
    sizes = [*rows.shape[-1:], *scales.shape]
    is_static = all(isinstance(size, int) for size in sizes) and scales.ndim == 1 <= rows.ndim
    if not is_static or len(set(sizes)) > 1 or scales.dtype != rows.dtype:
        return None
    if isinstance(eps, fx.Node) and nodes.is_tensor(eps):
        return None
    return aten.rms_norm.default, (x, sizes[:1], weight, eps), {}


_WHOLE_OPS: list[tuple[Pattern, Callable[..., Call | None]]] = [
    (_TANH_GELU, _gelu),
    (_RMS_NORM, _rms_norm),
]


def _is_idle_cast(value: Any) -> bool:
    """As `x.to(torch.float32)` is, on float32."""
    if not isinstance(value, fx.Node) or value.target is not aten.to.dtype:
        return False
    return nodes.storages_of(value) == nodes.storages_of(value.all_input_nodes[0])


class _Match:
    def __init__(self) -> None:
        self.named: dict[str, Any] = {}
        self.steps: list[fx.Node] = []
        """Each comes before its operands."""

    def fits(self, pattern: Pattern, value: Any) -> bool:
        if isinstance(pattern, str):
            while _is_idle_cast(value):
                value = value.args[0]
            return self.named.setdefault(pattern, value) is value
        if not isinstance(pattern, tuple):
            return not isinstance(value, fx.Node) and value == pattern
        if not isinstance(value, fx.Node):
            return False
        self.steps.append(value)
        if _is_idle_cast(value):
            return self.fits(pattern, value.args[0])
        op, *operands = pattern
        is_op = value.target is op and len(value.args) == len(operands) and not value.kwargs
        return is_op and all(map(self.fits, operands, value.args))

    def can_be_one_op(self) -> bool:
        last, *inner = self.steps
        if any(user not in self.steps for step in inner for user in step.users):
            return False
        x, context = self.named["x"], nodes.context_of(last)
        if not isinstance(x, fx.Node) or nodes.value_of(x).dtype != nodes.value_of(last).dtype:
            return False
        node = min(self.steps)
        while node is not last:
            if aliasing.written_by(node) or nodes.context_of(node).modes != context.modes:
                return False
            node = node.next
        return True


def apply(graph: fx.Graph) -> None:
    for node in graph.find_nodes(op="call_function", target=aten.mul.Tensor):
        for pattern, whole_op in _WHOLE_OPS:
            match = _Match()
            if not (match.fits(pattern, node) and match.can_be_one_op()):
                continue
            if (call := whole_op(**match.named)) is not None:
                node.target, node.args, node.kwargs = call
                for step in sorted(match.steps[1:], reverse=True):
                    graph.erase_node(step)
                break
