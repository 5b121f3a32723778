"""Refuses parameters and settings on which an optimiser would go wrong in silence."""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from pyneedle.runtime.habits import habits
from pyneedle.tensor import Tensor


def check_range(name: str, value: float, below: float = math.inf) -> float:
    if not (hasattr(value, "__float__") and 0 <= value < below):
        raise ValueError(f"{name} must be at least 0 and below {below}, but is {value!r}")
    return float(value)


def check_setting(name: str, value: Any, below: float) -> float | None:
    if name == "dampening" and value is None:  # needle's rule
        return None
    return check_range(name, value, below)


def pair_of_betas(betas: Any) -> tuple[float, float]:
    if not (hasattr(betas, "__len__") and len(betas) == 2):
        raise ValueError(f"betas must be a pair, but is {betas!r}")
    return betas[0], betas[1]


def state_dtype_name(value: Any) -> str | None:
    """NumPy's and PyTorch's dtypes stand for their names."""
    if value is None:
        return None
    name = str(getattr(value, "__name__", value)).removeprefix("torch.")
    if name not in ("int8", "float32"):
        raise ValueError(f'state_dtype must be "int8", "float32" or None, but is {value!r}')
    return name


def refuse_unbounded_ratio(beta1: float, beta2: float) -> None:
    if beta1 > 0 and beta1**2 >= beta2:
        raise ValueError(
            f'state_dtype="int8" needs beta1 ** 2 < beta2, but the betas are {beta1} and {beta2}: '
            "m / sqrt(v) could grow without bound, and drown the other elements of its block"
        )


def _in_order(items: Iterable[Any]) -> list[Any]:
    if isinstance(items, Tensor | Mapping):
        one = "tensor" if isinstance(items, Tensor) else "dict"
        raise TypeError(f"an optimiser takes a list of tensors or of groups, not one {one}")
    if isinstance(items, set | frozenset):
        raise TypeError(
            "an optimiser takes a list, not a set: its state is saved by position, and a set's "
            "order changes from run to run"
        )
    return list(items)


def as_groups(params: Iterable[Any]) -> list[Any]:
    """A list of tensors is one group."""
    items = _in_order(params)
    return items if any(isinstance(item, Mapping) for item in items) else [{"params": items}]


def listed(params: Iterable[Tensor]) -> list[Tensor]:
    """Each of them once."""
    params = _in_order(params)
    for position, item in enumerate(() if habits.unchecked_parameters else params):
        if isinstance(item, Tensor) and not item.is_leaf:
            raise ValueError(
                f"parameter {position} is the result of {type(item.op).__name__}, and only a "
                "leaf gets a gradient: make it one with nn.Parameter(...)"
            )
    return list(dict.fromkeys(params))


def refuse_repeats(groups: Iterable[Sequence[Tensor]]) -> None:
    homes: dict[int, int] = {}
    for number, params in enumerate(groups):
        for position, parameter in enumerate(params):
            if (home := homes.setdefault(id(parameter), number)) != number:
                raise ValueError(
                    f"parameter {position} of group {number} is in group {home} too, and would be "
                    "updated twice: a parameter may be in only one group"
                )


_ANCHOR = np.empty(1, np.uint8)


def _footprint(tensor: Tensor) -> NDArray[Any]:
    """A host array that lies as the tensor does in its buffer. It must never be read."""
    offset = tensor._array.offset
    return as_strided(
        as_strided(_ANCHOR, (offset + 1,), (1,))[offset:], tensor.shape, tensor.strides
    )


def refuse_overlaps(params: Sequence[Tensor]) -> None:
    """Two parameters on the same elements would each move them."""
    by_buffer = collections.defaultdict(list)
    for position, parameter in enumerate(params):
        if parameter.requires_grad:
            by_buffer[parameter._array.buffer_id].append(position)
    for positions in by_buffer.values():
        footprints = {at: _footprint(params[at]) for at in positions if len(positions) > 1}
        for (first, a), (second, b) in itertools.combinations(footprints.items(), 2):
            if np.shares_memory(a, b):
                raise ValueError(
                    f"parameters {first} and {second} share memory, which would be updated twice. "
                    "To tie weights, assign the parameter or a view of it, with no new Parameter: "
                    "`head.weight = table.weight.T`. For a copy, use clone()."
                )


def positions(name: str, saved: Any, count: int) -> set[int]:
    """A saved list of positions among `count` parameters."""
    if not isinstance(saved, list | tuple) or not all(each in range(count) for each in saved):
        raise ValueError(f"{name} must list positions below {count}, but is {saved!r}")
    return set(saved)
