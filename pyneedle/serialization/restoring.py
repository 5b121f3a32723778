"""Writing a state dict into existing tensors: all of it, or none."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyneedle._core import Array
from pyneedle.runtime import arrays
from pyneedle.runtime.dtypes import holds_floats, holds_numbers, is_floating
from pyneedle.serialization.nested import identity
from pyneedle.serialization.torch_files import to_numpy
from pyneedle.tensor import Tensor

Source = Tensor | NDArray[Any]


class Mismatch(NamedTuple):
    """The keys that a load which is not strict passed over."""

    missing_keys: list[str]
    unexpected_keys: list[str]


def as_source(value: Any) -> Source:
    if isinstance(value, Tensor):
        return value
    if type(value).__module__.startswith("torch"):
        return to_numpy(value)
    return np.asarray(value)


def _differ(*sources: Source) -> bool:
    if len(set(map(identity, sources))) == 1:
        return False
    a, b = (source.numpy() if isinstance(source, Tensor) else source for source in sources)
    return not np.array_equal(a, b, equal_nan=True)


def is_broadcast(tensor: Tensor) -> bool:
    pairs = zip(tensor.shape, tensor.strides, strict=True)
    return tensor.size > 0 and any(n > 1 and stride == 0 for n, stride in pairs)


def _misfit(source: Source, target: Tensor) -> str | None:
    loses_fractions = holds_floats(source.dtype) and not is_floating(target.dtype)
    if loses_fractions or not holds_numbers(source.dtype):
        return f"holds {source.dtype}, but must be {target.dtype}"
    if source.shape != target.shape:
        return f"has shape {source.shape}, but must have {target.shape}"
    return "would be written to a broadcast view" if is_broadcast(target) else None


def _staged(source: Source, target: Tensor, written: set[int]) -> Array:
    if not isinstance(source, Tensor):
        return arrays.from_numpy(source, target.device, target.dtype)
    if source.device is not target.device:
        return arrays.from_numpy(source.numpy(), target.device, target.dtype)
    array = source._array
    return array.copy(array.dtype) if array.buffer_id in written else array


def restore(
    targets: Mapping[str, Tensor],
    state: Mapping[str, Any],
    owner: str,
    strict: bool = True,
    problems: Iterable[str] = (),
    advice: str = "",
) -> Mismatch:
    """Copy each value into the tensor of its name. One name is enough for a tied tensor.

    Raises one ValueError that lists every problem, the caller's `problems` among them.
    """
    faults = list(problems)
    chosen: dict[Hashable, tuple[str, Source]] = {}
    for name, target in targets.items():
        if name not in state:
            continue
        source = as_source(state[name])
        first, first_source = chosen.setdefault(identity(target), (name, source))
        if misfit := _misfit(source, target):
            faults.append(f"{name} {misfit}")
        elif not _misfit(first_source, target) and _differ(source, first_source):
            faults.append(f"{name} differs from {first}, but the two are one tensor here")
    missing = [name for name, target in targets.items() if identity(target) not in chosen]
    extra = [name for name in state if name not in targets]
    if strict:
        faults += [f"{name} is missing" for name in missing]
        faults += [f"{name} is unexpected" for name in extra]
    if faults:
        heading = f"the state does not fit this {owner}, which is unchanged:"
        raise ValueError("\n  ".join([heading, *faults]) + advice)

    # Whatever can run out of memory, or read a tensor that is about to change, comes first.
    written = {target._array.buffer_id for target in targets.values()}
    staged = [
        (targets[name], _staged(new, targets[name], written)) for name, new in chosen.values()
    ]
    for target, array in staged:
        target._array.assign(array)
    return Mismatch(missing, extra)
