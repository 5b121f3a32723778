"""What `torch.compile` hands on from its `options` and `mode`."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from pyneedle.memory.sizes import as_bytes


@dataclasses.dataclass(frozen=True)
class Options:
    memory_budget: int | None = None
    strict: bool = False
    max_plans: int = 8

    @classmethod
    def of(cls, given: Mapping[str, Any] | None, mode: str | None) -> Options:
        names = [field.name for field in dataclasses.fields(cls)]
        known = f"its options are {', '.join(names)}"
        if mode not in (None, "default"):
            raise ValueError(f"pyneedle's back end has no mode {mode!r}; {known}")
        values = dict(given or {})
        for name in values:
            if name not in names:
                raise ValueError(f"pyneedle's back end has no option {name!r}; {known}")
        if values.get("memory_budget") is not None:
            values["memory_budget"] = as_bytes(values["memory_budget"], "memory_budget")
        options = cls(**values)
        if not isinstance(options.strict, bool):
            raise ValueError(f"strict must be True or False, not {options.strict!r}")
        if type(options.max_plans) is not int or options.max_plans < 1:
            raise ValueError(f"max_plans must be a whole number above 0, not {options.max_plans!r}")
        return options
