"""A parameter group: some of an optimiser's parameters, and the settings that they share."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any

from pyneedle import _core
from pyneedle._core import Array, Device
from pyneedle.optim import checks
from pyneedle.runtime import rollback
from pyneedle.runtime.dtypes import DType, computed_in
from pyneedle.tensor import Tensor

Place = tuple[Device, DType]

# A label for the user, and the rate that a group had before its first schedule.
_NOTES = ("name", "initial_lr")
_BETAS = ("beta1", "beta2")


class ParamGroup(MutableMapping[str, Any]):
    """Reads and writes like one of the dicts in PyTorch's `param_groups`.

    It is no plain dict because a new rate must reach the device at once: a static step runs no
    Python that could send it later.
    """

    _fixed: tuple[str, ...] = ()

    def __init__(
        self,
        given: Mapping[str, Any],
        defaults: Mapping[str, Any],
        bounds: Mapping[str, float],
        fixed: tuple[str, ...] = (),
    ) -> None:
        if "params" not in given:
            raise ValueError(f'a parameter group needs "params", but has only {list(given)}')
        self._entries: dict[str, Any] = {"params": [], **defaults}
        self._bounds, self._fixed = dict(bounds), fixed
        self.device_rates: dict[Place, Array] = {}
        for key, value in {**defaults, **given}.items():
            self._entries.update(self._checked(key, value))

    def __getstate__(self) -> dict[str, Any]:
        """A copy makes its own rates on the device, at its first step."""
        return {**vars(self), "device_rates": {}}

    @property
    def params(self) -> list[Tensor]:
        params: list[Tensor] = self._entries["params"]
        return params

    def _joins_betas(self, key: str) -> bool:
        return key == "betas" and key not in self._entries and _BETAS[0] in self._entries

    def _checked(self, key: str, value: Any) -> dict[str, Any]:
        if key == "params":
            return {key: checks.listed([value] if isinstance(value, Tensor) else value)}
        if self._joins_betas(key):
            pairs = zip(_BETAS, checks.pair_of_betas(value), strict=True)
            return {name: checks.check_range(name, beta, below=1) for name, beta in pairs}
        if key in self._bounds:
            return {key: checks.check_setting(key, value, self._bounds[key])}
        if key not in self._entries and key not in _NOTES:
            known = ", ".join(dict.fromkeys([*self._entries, _NOTES[0]]))
            raise ValueError(f"this optimiser has no setting {key!r}: a group may have {known}")
        return {key: value}

    def __getitem__(self, key: str) -> Any:
        if self._joins_betas(key):
            return tuple(self[name] for name in _BETAS)
        if rollback.thread.current is not None and key != "params":
            rollback.thread.current.reads_setting(self._entries, key)
        return self._entries[key]

    def __setitem__(self, key: str, value: Any) -> None:
        if key in self._fixed and value != self._entries[key]:
            raise ValueError(
                f"a group's {key} cannot change: make another optimiser, and load this one's "
                "state_dict() into it"
            )
        entries = self._checked(key, value)
        if (changes := rollback.thread.current) is not None:
            changes.allow("set the learning rate" if key == "lr" else f"set an optimiser's {key}")
            changes.note_attributes(self)
            if key == "lr":  # a replay may fail after it has written the new one
                changes.then.append(self._send_rate)
        self._entries.update(entries)
        if key == "lr":
            self._send_rate()

    def __delitem__(self, key: str) -> None:
        if key not in _NOTES:
            raise TypeError(f"{key!r} cannot be removed from a parameter group")
        del self._entries[key]

    def __contains__(self, key: Any) -> bool:
        return key in self._entries or self._joins_betas(key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return repr(self._entries)

    def _send_rate(self) -> None:
        for rate in self.device_rates.values():
            rate.assign(self._entries["lr"])

    def keep_rates_at(self, places: Iterable[Place]) -> None:
        """Have the rate as a scalar for each of these devices and dtypes, and for no other."""
        wanted, rates = dict.fromkeys(places), self.device_rates
        if wanted.keys() == rates.keys():
            return
        rollback.before_setting(self)
        for device, dtype in wanted:
            if (device, dtype) not in rates:
                rates[device, dtype] = _core.full(
                    device, (), computed_in(dtype), self._entries["lr"]
                )
        self.device_rates = {place: rates[place] for place in wanted}
