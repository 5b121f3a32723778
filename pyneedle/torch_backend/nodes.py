"""What is known of a node of the traced graph."""

from __future__ import annotations

import dataclasses
import operator
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._ops import OpOverload
from torch.utils import _pytree as pytree

from pyneedle.torch_backend.places import Place

_SCALARS = (torch.SymInt, torch.SymFloat, torch.SymBool, int, float)


class Modes(NamedTuple):
    grad_enabled: bool
    autocast: tuple[tuple[str, torch.dtype], ...]
    """Each kind of device on which it is on, and its dtype there."""

    @classmethod
    def now(cls) -> Modes:
        kinds = filter(torch.is_autocast_enabled, torch._C._autocast_supported_devices())
        autocast = tuple((kind, torch.get_autocast_dtype(kind)) for kind in kinds)
        return cls(torch.is_grad_enabled(), autocast)


@dataclasses.dataclass(frozen=True)
class Context:
    """Where and how a node ran."""

    modes: Modes
    place: Place
    checkpoint: object = None
    """The same for the nodes of one call of `torch.utils.checkpoint`."""


def context_of(node: fx.Node) -> Context:
    context: Context = node.meta["context"]
    return context


def value_of(node: fx.Node) -> Any:
    """A fake tensor, a symbolic number, a sequence of them, or None."""
    return node.meta.get("val")


def tensors_of(node: fx.Node) -> list[torch.Tensor]:
    value = value_of(node)
    if isinstance(value, torch.Tensor):
        return [value]
    return [leaf for leaf in pytree.tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def storages_of(node: fx.Node) -> set[int]:
    strided = (each for each in tensors_of(node) if each.layout is torch.strided)
    return {each.untyped_storage()._cdata for each in strided}


def is_tensor(node: fx.Node) -> bool:
    return isinstance(value_of(node), torch.Tensor)


def is_scalar(node: fx.Node) -> bool:
    return isinstance(value_of(node), _SCALARS)


def is_item_of_result(node: fx.Node) -> bool:
    return node.target is operator.getitem


def requires_grad(node: fx.Node) -> bool:
    return bool(getattr(node.meta.get("tensor_meta"), "requires_grad", False))


def op_of(node: fx.Node) -> OpOverload | None:
    return node.target if isinstance(node.target, OpOverload) else None


def name_of(node: fx.Node) -> str:
    if (op := op_of(node)) is None:
        return getattr(node.target, "__name__", str(node.target))
    return str(op if "out" in node.kwargs else op.overloadpacket)
