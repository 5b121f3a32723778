"""Adam and AdamW."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, ClassVar

from pyneedle import _core, init
from pyneedle._core import Array
from pyneedle.optim import checks
from pyneedle.optim.fused import FusedOptimizer, Setting, Slot, fitted_moment
from pyneedle.optim.groups import ParamGroup
from pyneedle.optim.int8_moments import Int8Moments, convert_saved, saved_order
from pyneedle.optim.optimizer import Params
from pyneedle.runtime.dtypes import computed_in
from pyneedle.tensor import Tensor


def _is_int8(group: ParamGroup) -> bool:
    return bool(group.get("state_dtype") == "int8")


def _check_betas(group: ParamGroup) -> None:
    if _is_int8(group):
        checks.refuse_unbounded_ratio(group["beta1"], group["beta2"])


class Adam(FusedOptimizer):
    """PyTorch's formula and defaults. Each parameter counts its own steps.

    With `state_dtype="int8"`, each moment takes one byte an element.
    """

    _decoupled = False
    _settings: ClassVar = {**FusedOptimizer._settings, "beta1": 1, "beta2": 1, "eps": math.inf}
    _fixed_settings = ("state_dtype",)
    beta1 = Setting()
    beta2 = Setting()
    betas = Setting()
    eps = Setting()
    state_dtype = Setting()

    def __init__(
        self,
        params: Params,
        lr: float | None = None,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        *,
        betas: tuple[float, float] | None = None,
        state_dtype: object = None,
    ) -> None:
        if betas is not None:  # PyTorch's spelling
            beta1, beta2 = checks.pair_of_betas(betas)
        self.m: dict[Tensor, Tensor] = {}
        self.v: dict[Tensor, Tensor] = {}
        self.steps: dict[Tensor, Tensor] = {}
        self.scales: dict[Tensor, Tensor] = {}
        """For the parameters whose `m` and `v` are 8-bit codes."""
        settings = {"beta1": beta1, "beta2": beta2, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, lr, **settings, state_dtype=checks.state_dtype_name(state_dtype))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"scales": {}, **state})
        if "scales" not in state:  # a pickle from before there was a state_dtype
            self.defaults["state_dtype"] = None
            for group in self.param_groups:
                group._entries["state_dtype"], group._fixed = None, self._fixed_settings

    @property
    def t(self) -> int:
        """The most steps that any parameter has taken. It waits for the device."""
        return max((int(count.item()) for count in self.steps.values()), default=0)

    def _new_group(self, given: Mapping[str, Any]) -> ParamGroup:
        if isinstance(given, Mapping) and "state_dtype" in given:
            given = {**given, "state_dtype": checks.state_dtype_name(given["state_dtype"])}
        group = super()._new_group(given)
        _check_betas(group)
        return group

    def _form_of(self, parameter: Tensor, group: ParamGroup) -> tuple[object, ...]:
        form = super()._form_of(parameter, group)
        return (*form, parameter._array.order) if _is_int8(group) else form

    def _fit_state(self, parameter: Tensor, group: ParamGroup) -> None:
        if group["state_dtype"] == "float32" and parameter.dtype == "float64":
            raise ValueError(
                'a float64 parameter cannot have state_dtype="float32": pass None or "int8"'
            )
        if is_kept := parameter in self.m and self.m[parameter].size == parameter.size:
            steps = self.steps[parameter].to(parameter.device)
        else:
            steps = init.zeros(device=parameter.device, dtype="int64")
        (self._fit_codes if _is_int8(group) else self._fit_floats)(parameter, is_kept)
        self.steps[parameter] = steps

    def _codes_of(self, parameter: Tensor) -> Int8Moments:
        return Int8Moments(self.m[parameter], self.v[parameter], self.scales[parameter])

    def _fit_codes(self, parameter: Tensor, is_kept: bool) -> None:
        if not is_kept:
            codes = Int8Moments.zeros(parameter._array)
        elif parameter in self.scales:
            codes = self._codes_of(parameter).fitted(parameter._array)
        else:  # it has been moved from another group
            codes = Int8Moments.encoded(self.m[parameter], self.v[parameter], parameter._array)
        self.m[parameter], self.v[parameter], self.scales[parameter] = codes

    def _fit_floats(self, parameter: Tensor, is_kept: bool) -> None:
        if is_kept and parameter in self.scales:
            floats = self._codes_of(parameter).decoded(computed_in(parameter.dtype))
            self.m[parameter], self.v[parameter] = floats
        self.scales.pop(parameter, None)
        for moments in (self.m, self.v):
            moments[parameter] = fitted_moment(parameter, moments.get(parameter))

    def _has_state(self, parameter: Tensor) -> bool:
        return parameter in self.m

    def _state_of(self, parameter: Tensor, settings: Mapping[str, Any]) -> dict[str, Tensor]:
        state = {"m": self.m[parameter], "v": self.v[parameter], "steps": self.steps[parameter]}
        return {**state, "scales": self.scales[parameter]} if parameter in self.scales else state

    def state_dict(self) -> dict[str, Any]:
        """The settings, and views of the state: `m.3` is the first moment of `params[3]`."""
        state = super().state_dict()
        for position, parameter in enumerate(self.params):
            if parameter in self.scales and (order := saved_order(self.m[parameter])):
                state[f"order.{position}"] = order
        return state

    def _converted(self, saved: dict[str, Any]) -> dict[str, Any]:
        for position, parameter in enumerate(self.params):
            to_int8 = parameter in self.scales
            convert_saved(saved, position, parameter._array, to_int8, type(self).__name__)
        return saved

    def _launches(self, group: ParamGroup) -> list[tuple[list[Slot], Array, dict[str, Any]]]:
        _check_betas(group)  # they may have been set since
        return super()._launches(group)

    def _slot(self, parameter: Tensor, gradient: Array, settings: Mapping[str, Any]) -> Slot:
        m, v, steps = self.m[parameter], self.v[parameter], self.steps[parameter]
        slot = parameter._array, gradient, m._array, v._array, steps._array
        return (*slot, self.scales[parameter]._array) if parameter in self.scales else slot

    def _launch(self, slots: list[Slot], rate: Array, settings: Mapping[str, Any]) -> None:
        beta1, beta2, eps = settings["beta1"], settings["beta2"], settings["eps"]
        _core.adam_step(slots, rate, beta1, beta2, eps, settings["weight_decay"], self._decoupled)


class AdamW(Adam):
    """Adam that decays each parameter itself, rather than through its gradient."""

    _decoupled = True

    def __init__(
        self,
        params: Params,
        lr: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        weight_decay: float = 0.01,
        *,
        betas: tuple[float, float] | None = None,
        state_dtype: object = None,
    ) -> None:
        super().__init__(
            params, lr, beta1, beta2, eps, weight_decay, betas=betas, state_dtype=state_dtype
        )
