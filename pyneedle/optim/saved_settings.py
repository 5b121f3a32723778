"""The groups' settings in an optimiser's state dict.

Those of a single group stand at the top level. Several groups are listed under "param_groups",
each with the positions of its parameters, as in PyTorch.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pyneedle.optim import checks
from pyneedle.optim.groups import ParamGroup

GROUPS = "param_groups"


def _outlines(groups: Sequence[ParamGroup]) -> list[dict[str, Any]]:
    """What tells these groups from others: their parameters' positions, and any names."""
    outlines, start = [], 0
    for group in groups:
        name = {"name": str(group["name"])} if "name" in group else {}
        outlines.append({"params": list(range(start, start + len(group.params))), **name})
        start += len(group.params)
    return outlines


def _shown(outlines: Iterable[Mapping[str, Any]]) -> str:
    sizes = [
        f"{len(each['params'])}" + (f" ({each['name']})" if "name" in each else "")
        for each in outlines
    ]
    return f"groups of {' + '.join(sizes)} parameters"


def write(groups: Sequence[ParamGroup], names: Iterable[str]) -> dict[str, Any]:
    settings = [{name: group[name] for name in names} for group in groups]
    if len(groups) == 1:
        return settings[0]
    return {GROUPS: [a | b for a, b in zip(_outlines(groups), settings, strict=True)]}


def _listed(state: Mapping[str, Any], groups: Sequence[ParamGroup]) -> list[Mapping[str, Any]]:
    ours = _outlines(groups)
    if GROUPS not in state:
        if len(ours) != 1:
            raise ValueError(f"this optimiser has {_shown(ours)}, but the state has one group")
        return [state]
    saved = state[GROUPS]
    if not isinstance(saved, list) or not all(
        isinstance(each, Mapping) and isinstance(each.get("params"), list) for each in saved
    ):
        raise ValueError(f'the state\'s {GROUPS} must be a list of dicts, each with its "params"')
    if len(saved) != len(ours) or not all(map(_is_same_group, saved, ours)):
        raise ValueError(f"this optimiser has {_shown(ours)}, but the state has {_shown(saved)}")
    return saved


def _is_same_group(saved: Mapping[str, Any], ours: Mapping[str, Any]) -> bool:
    return all(saved[key] == ours[key] for key in ours if key in saved)


def read(
    state: Mapping[str, Any], groups: Sequence[ParamGroup], bounds: Mapping[str, float]
) -> tuple[list[Mapping[str, Any]], list[str]]:
    """Each group's settings, and what is wrong with them. A state of other groups is refused."""
    settings, problems = _listed(state, groups), []
    for number, saved in enumerate(settings):
        where = f"group {number}: " if len(settings) > 1 else ""
        for name, below in bounds.items():
            if name not in saved:
                problems.append(f"{where}{name} is missing")
                continue
            try:
                checks.check_setting(name, saved[name], below)
            except ValueError as error:
                problems.append(f"{where}{error}")
    return settings, problems
