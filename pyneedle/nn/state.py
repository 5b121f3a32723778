"""A module's tensors as a state dict, and back."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from pyneedle import backend
from pyneedle._core import Device
from pyneedle.autograd.value import wrap
from pyneedle.nn.parts import CONTAINERS, Parameter, Part
from pyneedle.nn.torch_layout import as_torch, is_torch_only
from pyneedle.ops import ties
from pyneedle.runtime import arrays, trees
from pyneedle.serialization import attributes, mapped
from pyneedle.serialization.marks import Layout, Mark, is_late, mark_of, marked
from pyneedle.serialization.restoring import Mismatch, as_source, is_broadcast, restore
from pyneedle.tensor import Tensor

AT_START = "_tensors_at_start"


class _Entry(NamedTuple):
    path: str
    name: str
    """The end of the path, from the innermost module on."""
    tensor: Tensor
    owners: tuple[Part, ...]

    @property
    def is_late(self) -> bool:
        """Whether the module made it, or gave it its shape, as it ran."""
        tensor, at_start = self.tensor, vars(self.owners[-1]).get(AT_START)
        if isinstance(tensor, Parameter) or ties.tie_of(tensor) is not None:
            return False
        is_new = at_start is not None and (self.name, tensor.shape) not in at_start
        return is_new or not tensor.is_leaf

    @property
    def is_optional(self) -> bool:
        """PyTorch's weights have no such tensor, and nor have files of version 0.1."""
        is_private = self.name.startswith("_") and not isinstance(self.tensor, Parameter)
        return is_private or self.is_late

    def shown(self, layout: Layout) -> tuple[str, Tensor]:
        if layout == "torch":
            return as_torch(self.path, self.tensor, self.owners)
        return self.path, self.tensor.detach()


def _entries(owners: tuple[Part, ...], prefix: str = "") -> Iterator[_Entry]:
    for name, part in owners[-1]._held():
        if isinstance(part, Tensor):
            yield _Entry(prefix + name, name, part, owners)
        elif not any(part is owner for owner in owners):
            yield from _entries((*owners, part), f"{prefix}{name}.")


def required_tensors(module: Part) -> list[Tensor]:
    """Those that a strict load must find."""
    return [entry.tensor for entry in _entries((module,)) if not entry.is_optional]


def note_start(module: Part) -> None:
    """Remember what a module and its parts hold before they first run, or take a state."""
    for each in (module, *(part for _, part in module._descendants() if isinstance(part, Part))):
        if AT_START not in vars(each):
            attributes.note_start(each)
            own = [(name, part) for name, part in each._held() if isinstance(part, Tensor)]
            vars(each)[AT_START] = frozenset((name, tensor.shape) for name, tensor in own)


def _check_layout(layout: object) -> None:
    if layout not in ("needle", "torch"):
        raise ValueError(f'layout must be "needle" or "torch", not {layout!r}')


def state_of(module: Part, layout: Layout) -> dict[str, Tensor]:
    _check_layout(layout)
    shown = [(*entry.shown(layout), entry.is_late) for entry in _entries((module,))]
    return {key: marked(view, Mark(layout, late)) for key, view, late in shown}


def _layout_of(state: Mapping[str, Any], entries: list[_Entry]) -> Layout:
    """That which the values are marked with, or needle's if only that can be meant."""
    layouts: set[Layout] = set()
    doubtful = []
    for entry in entries:
        key, theirs = entry.shown("torch")
        ours = entry.tensor
        if key == entry.path and (theirs.shape, theirs.strides) == (ours.shape, ours.strides):
            continue
        for name in {key, entry.path} & set(state):
            if (mark := mark_of(state[name])) is not None:
                layouts.add(mark.layout)
            elif name != entry.path:
                continue  # PyTorch's name, which a load that is not strict passes over
            elif key != entry.path or theirs.shape != ours.shape:
                layouts.add("needle")  # if it is PyTorch's after all, it will not fit
            elif ours.size > 1:
                doubtful.append(name)
    if doubtful and (not layouts or any(mark_of(value) for value in state.values())):
        raise ValueError(
            f"{doubtful[0]} fits both as it is and transposed, and nothing says who wrote it: pass "
            'layout="torch" for weights from PyTorch, or layout="needle"'
        )
    if len(layouts) > 1:
        raise ValueError("the state mixes needle's layout with PyTorch's: load each part by itself")
    return layouts.pop() if layouts else "needle"


def _child(holder: Any, key: str) -> Any:
    pairs = holder._members() if isinstance(holder, Part) else trees.items(holder, CONTAINERS)
    return {str(name): value for name, value in pairs or ()}.get(key)


def _with(holder: Any, keys: list[str], tensor: Tensor) -> Any:
    """`holder`, with `tensor` at that path. A container that is not there yet is made."""
    if not keys:
        return tensor
    key, value = keys[0], _with(_child(holder, keys[0]), keys[1:], tensor)
    if value is _child(holder, key):
        return holder
    if isinstance(holder, Part):
        vars(holder)[key] = value
        return holder
    if isinstance(holder, dict):
        names = {str(name): name for name in holder}
        holder[names.get(key, int(key) if key.isdecimal() else key)] = value
        return holder
    if not key.isdecimal():
        return {key: value}
    items = holder if isinstance(holder, list) else [*holder] if isinstance(holder, tuple) else []
    items += [None] * (int(key) + 1 - len(items))
    items[int(key)] = value
    return items if isinstance(holder, list) else tuple(items)


def _has_place(module: Part, path: str) -> bool:
    """Whether a tensor can go there: its module exists, and nothing else would be lost."""
    holder: object = module
    key, *rest = path.split(".")
    while isinstance(child := _child(holder, key), (Part, *CONTAINERS)) and rest:
        holder, (key, *rest) = child, rest
    is_free = child is None or (isinstance(child, Tensor) and not isinstance(child, Parameter))
    return is_free and all(part.isdecimal() and len(part) < 6 for part in rest)


def load_state(
    module: Part, state: Mapping[str, Any], layout: Layout | None, strict: bool
) -> Mismatch:
    note_start(module)
    entries, advice = list(_entries((module,))), ""
    if layout is None:
        layout = _layout_of(state, entries)
        advice = '\nWeights that PyTorch saved need layout="torch".'
    _check_layout(layout)
    targets: dict[str, Tensor] = {}
    others: dict[str, Tensor | None] = {}
    for entry in entries:
        key, view = entry.shown(layout)
        if key in state and _is_replaced(entry, state[key]):
            others[key] = entry.tensor
        elif key in state or not entry.is_optional:
            targets[key] = view
    for key in state:
        if key not in targets and is_late(state[key]) and _has_place(module, key):
            others.setdefault(key, None)
    device = entries[0].tensor.device if entries else backend.device()
    fresh = {key: _copy_of(state[key], old, device) for key, old in others.items()}
    rest = {
        key: value
        for key, value in state.items()
        if key not in fresh and (key in targets or layout != "torch" or not is_torch_only(key))
    }
    mismatch = restore(targets, rest, type(module).__name__, strict, advice=advice)
    for key, tensor in fresh.items():
        _with(module, key.split("."), tensor)
    return mismatch


def _is_replaced(entry: _Entry, value: Any) -> bool:
    """A late tensor may have another shape, or be the caller's own input, so it is not written."""
    tensor = entry.tensor
    fits = tuple(np.shape(value)) == tensor.shape
    # An optimiser may hold a leaf, which must therefore stay the same object.
    if isinstance(tensor, Parameter) or (fits and tensor.requires_grad and tensor.is_leaf):
        return False
    return entry.is_late or is_late(value) or (fits and is_broadcast(tensor))


def _copy_of(value: Any, old: Tensor | None, device: Device) -> Tensor:
    source = as_source(value)
    host = source.numpy() if isinstance(source, Tensor) else mapped.read(source)
    return wrap(arrays.from_numpy(host, device if old is None else old.device))
