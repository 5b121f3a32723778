"""Finds the nodes of which only one row is read, so that only that row is computed.

A classifier such as BERT reads the first token of its last layer. All that follows the attention
in that layer works row by row, and so needs only that token.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import fx

from pyneedle.torch_backend import nodes
from pyneedle.torch_backend.aliasing import Aliasing

aten = torch.ops.aten

_ELEMENTWISE = frozenset(
    (
        *(aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor, aten.to.dtype, aten.alias.default),
        *(aten.gelu.default, aten.relu.default, aten.silu.default, aten.tanh.default),
        aten.dropout.default,
    )
)
_NORMS = (aten.layer_norm.default, aten.rms_norm.default)


class Row(NamedTuple):
    axis: int
    """Counted from the end, as broadcasting does."""
    at: int


def operands_by_row(node: fx.Node, axis: int) -> list[fx.Node]:
    """Those whose rows along `axis` each make one row of `node`. None do if it mixes rows."""
    operands = [each for each in node.all_input_nodes if nodes.is_tensor(each)]
    if node.target in _ELEMENTWISE:
        return [each for each in operands if _has_rows(each, axis)]
    if node.target in _NORMS:
        is_by_row = -axis > len(node.args[1])  # type: ignore[arg-type]
    else:
        is_by_row = node.target is aten.linear.default and axis < -1 and _is_plain_linear(node)
    return operands[:1] if is_by_row and _has_rows(operands[0], axis) else []


def _is_plain_linear(node: fx.Node) -> bool:
    """Of three different operands, with a matrix for a weight and a vector for a bias."""
    ranks = [nodes.value_of(each).ndim for each in node.all_input_nodes[1:]]
    return ranks == [2, 1][: sum(each is not None for each in node.args[1:])]


def _has_rows(node: fx.Node, axis: int) -> bool:
    """False if it is broadcast along that axis. Dynamo never makes a length of 1 symbolic."""
    shape = nodes.value_of(node).shape
    return len(shape) >= -axis and not (isinstance(shape[axis], int) and shape[axis] == 1)


def _row_read_by(user: fx.Node, node: fx.Node, narrowed: dict[fx.Node, Row]) -> Row | None:
    if user.target is aten.select.int and isinstance(user.args[2], int):
        rank = nodes.value_of(node).ndim
        return Row(user.args[1] % rank - rank, user.args[2])
    row = narrowed.get(user)
    return row if row is not None and node in operands_by_row(user, row.axis) else None


def narrowed_among(
    steps: Sequence[fx.Node], results: Sequence[fx.Node], aliasing: Aliasing
) -> dict[fx.Node, Row]:
    """The memory of a result is needed whole, since the caller takes the views of it."""
    inside, whole, narrowed = set(steps), {*results, *aliasing.pinned}, dict[fx.Node, Row]()
    for node in reversed(steps):
        if not nodes.is_tensor(node) or not inside.issuperset(node.users):
            continue
        rows = {_row_read_by(user, node, narrowed) for user in node.users}
        row = rows.pop() if len(rows) == 1 else None
        if row and aliasing.root(node) not in whole and operands_by_row(node, row.axis):
            narrowed[node] = row
    return narrowed
