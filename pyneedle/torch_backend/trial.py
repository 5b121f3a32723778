"""Whether a node can run as our ops, found by recording it on stand-ins."""

from __future__ import annotations

from typing import Any

import torch
from torch import fx

from pyneedle._core import capture as native
from pyneedle.runtime import generators
from pyneedle.tensor import Tensor
from pyneedle.torch_backend import evaluation, lowering, nodes
from pyneedle.torch_backend.tensors import OUR_DTYPES, RANDOM_STATE, Layout, example_of


def _why_unreachable(tensor: torch.Tensor) -> str:
    if tensor.device.type != "cpu":
        return f"a tensor on {tensor.device}"
    if tensor.is_neg():
        return "a lazily negated tensor"
    if tensor.layout is not torch.strided:
        return f"a tensor in the layout {tensor.layout}"
    return "" if tensor.dtype in OUR_DTYPES else f"a tensor of {tensor.dtype}"


def _stand_in(node: fx.Node) -> Any:
    value = nodes.value_of(node)
    return Layout.of_example(value).stand_in() if nodes.is_tensor(node) else example_of(value)


def _record(node: fx.Node) -> None:
    args, kwargs = fx.map_arg(node.args, _stand_in), fx.map_arg(node.kwargs, _stand_in)
    modes = nodes.context_of(node).modes
    with evaluation.in_modes(modes), generators.drawing_from(RANDOM_STATE.stand_in()._array):
        value = evaluation.lowered(node, args, kwargs)
    if expected := [Layout.of_example(each) for each in nodes.tensors_of(node)]:
        found = [(x.dtype.name, x.shape) for x in ([value] if isinstance(value, Tensor) else value)]
        wanted = [(OUR_DTYPES[each.dtype].name, tuple(each.shape)) for each in expected]
        if found != wanted:
            raise NotImplementedError(f"ours gives {found}, and PyTorch's {wanted}")


def why_not_ours(node: fx.Node) -> str | None:
    """None if it can. Else why not, or "" if we simply lack the op."""
    for each in (*node.all_input_nodes, node):
        for reason in filter(None, map(_why_unreachable, nodes.tensors_of(each))):
            return reason
    if (op := nodes.op_of(node)) is None or lowering.find(op) is None:
        return ""
    if torch.Tag.inplace_view in op.tags:
        return "it changes the shape or the history of an argument"
    try:
        native.Recording(False).record(lambda: _record(node))
    except evaluation.REFUSALS as error:
        return str(error) or type(error).__name__
    return None
