"""Which ops are taken apart as the graph is traced, with PyTorch's own decompositions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._ops import OpOverload
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing
from torch.utils import _pytree as pytree

from pyneedle.torch_backend import lowering

Decomposition = Callable[..., Any]

# An op with a gradient formula of its own is listed only if differentiating its decomposition gives
# the same. That of softplus, for one, is NaN for large values.
_SAME_GRADIENT = frozenset(
    """addcdiv addcmul addmv addr baddbmm block_diag channel_shuffle deg2rad diag_embed dot frac glu
    hardshrink huber_loss lerp mv nan_to_num pixel_shuffle pixel_unshuffle rad2deg rot90
    select_scatter smooth_l1_loss trace vdot""".split()  # noqa: SIM905
)


def _has_kernel(op: OpOverload, key: str) -> bool:
    return torch._C._dispatch_has_kernel_for_dispatch_key(op._name, key)


def _is_composite(op: OpOverload) -> bool:
    """Whether eager PyTorch itself runs it as other ops."""
    return _has_kernel(op, "CompositeImplicitAutograd") and not _has_kernel(op, "CPU")


def _autocast(op: OpOverload, parts: Decomposition, *args: Any, **kwargs: Any) -> Any:
    """Autocast would convert the operands of `op`, and then leave its parts alone."""
    if not torch.is_autocast_enabled("cpu"):
        return parts(*args, **kwargs)
    if _has_kernel(op, "AutocastCPU"):
        with disable_proxy_modes_tracing():
            dtype = pytree.tree_leaves(op(*args, **kwargs))[0].dtype
        if not dtype.is_floating_point:
            return NotImplemented
        args, kwargs = pytree.tree_map_only(
            torch.Tensor, lambda x: x.to(dtype) if x.is_floating_point() else x, (args, kwargs)
        )
    elif _is_composite(op):
        return parts(*args, **kwargs)
    with torch.autocast("cpu", enabled=False):
        return parts(*args, **kwargs)


def _written_back(op: OpOverload, target: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    return target.copy_(op(target.clone(), *args, **kwargs))


def _into(op: OpOverload, *args: Any, out: torch.Tensor, **kwargs: Any) -> Any:
    with disable_proxy_modes_tracing():
        must_resize = op(*args, **kwargs).shape != out.shape
    return NotImplemented if must_resize else out.copy_(op(*args, **kwargs))


def _without_out(op: OpOverload) -> OpOverload | None:
    *inputs, last = op._schema.arguments
    if last.name != "out" or len(op._schema.returns) != 1:
        return None
    return lowering.overload_taking(op.overloadpacket, inputs)


@functools.cache
def _decomposition(op: object) -> Decomposition | None:
    if not isinstance(op, OpOverload) or op.namespace != "aten" or lowering.find(op):
        return None
    returns = op._schema.returns
    if not returns or not all("Tensor" in str(each.type) for each in returns):
        return None
    if _is_composite(op):
        return functools.partial(_autocast, op, op.decompose)
    if op._schema.is_mutable and (plain := _without_out(op)) is not None:
        is_ours = lowering.find(plain) or _decomposition(plain)
        return (
            functools.partial(_autocast, op, functools.partial(_into, plain)) if is_ours else None
        )
    if op._schema.is_mutable:
        functional = lowering.functional_form(op)
        is_plain = torch.Tag.inplace_view not in op.tags and _decomposition(functional)
        return functools.partial(_written_back, functional) if functional and is_plain else None
    if op.overloadpacket.__name__ in _SAME_GRADIENT and op in decomposition_table:
        return functools.partial(_autocast, op, decomposition_table[op])
    return None


class Decompositions(Mapping[OpOverload, Decomposition]):
    """It looks each op up when asked, since listing all of ATen's would slow the first step."""

    def __getitem__(self, op: OpOverload) -> Decomposition:
        if (found := _decomposition(op)) is None:
            raise KeyError(op)
        return found

    def __iter__(self) -> Iterator[OpOverload]:
        return iter(())

    def __len__(self) -> int:
        return 0

    def __bool__(self) -> bool:
        return True
