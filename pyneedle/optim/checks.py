"""Refuses a list of parameters on which an optimiser would go wrong in silence."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from pyneedle.runtime.habits import habits
from pyneedle.tensor import Tensor


def listed(params: Iterable[Tensor]) -> list[Tensor]:
    """Each of them once."""
    if isinstance(params, Tensor):
        raise TypeError("an optimiser takes a list of tensors, not one tensor")
    if isinstance(params, set | frozenset):
        raise TypeError(
            "an optimiser takes a list, not a set: its state is saved by position, and a set's "
            "order changes from run to run"
        )
    params = list(params)
    if any(isinstance(item, Mapping) for item in params):
        raise TypeError("there are no parameter groups: make an optimiser for each group")
    if not habits.unchecked_parameters:
        if not params:
            raise ValueError("the optimiser got no parameters: is each weight an nn.Parameter?")
        for position, item in enumerate(params):
            if isinstance(item, Tensor) and not item.is_leaf:
                raise ValueError(
                    f"parameter {position} is the result of {type(item.op).__name__}, and only a "
                    "leaf gets a gradient: make it one with nn.Parameter(...)"
                )
    return list(dict.fromkeys(params))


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
