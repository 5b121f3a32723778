"""Writing a state dict into existing tensors: all of it, or none."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyneedle._core import Array
from pyneedle.runtime import arrays, deferred
from pyneedle.runtime.dtypes import holds_floats, holds_numbers, is_floating
from pyneedle.serialization import mapped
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
    return a.__array_interface__ != b.__array_interface__ and not all(
        np.array_equal(mapped.read(a[index]), mapped.read(b[index]), equal_nan=True)
        for index in mapped.blocks(a)
    )


def is_broadcast(tensor: Tensor) -> bool:
    pairs = zip(tensor.shape, tensor.strides, strict=True)
    return tensor.size > 0 and any(n > 1 and stride == 0 for n, stride in pairs)


def _misfit(source: Source, target: Tensor) -> str | None:
    if isinstance(source, Tensor) and deferred.is_deferred(source._array):
        return "has no values: skip_init made it, and it has not been loaded"
    dtype = source.dtype if isinstance(source, Tensor) else mapped.dtype_of(source)
    if (holds_floats(dtype) and not is_floating(target.dtype)) or not holds_numbers(dtype):
        return f"holds {source.dtype}, but must be {target.dtype}"
    if source.shape != target.shape:
        return f"has shape {source.shape}, but must have {target.shape}"
    return "would be written to a broadcast view" if is_broadcast(target) else None


def _staged(source: Source, target: Tensor, written: set[int]) -> Array:
    if not isinstance(source, Tensor):
        return mapped.to_device(source, target.device, target.dtype)
    if source.device is not target.device:
        return arrays.from_numpy(source.numpy(), target.device, target.dtype)
    array = source._array
    return array.copy(array.dtype) if array.buffer_id in written else array


def _write_all(pairs: list[tuple[Tensor, Source]], targets: Iterable[Tensor]) -> None:
    """A deferred buffer has no values to lose, so it is filled directly, if all of it is given."""
    all_arrays = [target._array for target in targets]
    filled = {
        array.buffer_id: array
        for array in (target._array for target, _ in pairs)
        if deferred.is_deferred(array) and array.fills_buffer_like(array)
    }
    # Whatever can fail, or read a tensor that is about to change, comes before any that has values.
    deferred.compute(array for array in all_arrays if array.buffer_id not in filled)
    written = {array.buffer_id for array in all_arrays}
    staged = []
    with deferred.overwriting(filled.values()):
        for target, source in pairs:
            if target._array.buffer_id not in filled:
                staged.append((target, _staged(source, target, written)))
            elif isinstance(source, Tensor):
                target._array.assign(_staged(source, target, written))
            else:
                mapped.write(source, target._array)
    for target, array in staged:
        target._array.assign(array)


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

    _write_all([(targets[name], source) for name, source in chosen.values()], targets.values())
    return Mismatch(missing, extra)
