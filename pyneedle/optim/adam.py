"""Adam and AdamW."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, ClassVar

from pyneedle import _core, init
from pyneedle._core import Array
from pyneedle.optim.checks import pair_of_betas
from pyneedle.optim.groups import ParamGroup
from pyneedle.optim.optimizer import FusedOptimizer, Params, Setting, Slot, fitted_moment
from pyneedle.tensor import Tensor


class Adam(FusedOptimizer):
    """PyTorch's formula and defaults. Each parameter counts its own steps."""

    _decoupled = False
    _settings: ClassVar = {**FusedOptimizer._settings, "beta1": 1, "beta2": 1, "eps": math.inf}
    beta1 = Setting()
    beta2 = Setting()
    betas = Setting()
    eps = Setting()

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
    ) -> None:
        if betas is not None:  # PyTorch's spelling
            beta1, beta2 = pair_of_betas(betas)
        self.m: dict[Tensor, Tensor] = {}
        self.v: dict[Tensor, Tensor] = {}
        self.steps: dict[Tensor, Tensor] = {}
        super().__init__(params, lr, beta1=beta1, beta2=beta2, eps=eps, weight_decay=weight_decay)

    @property
    def t(self) -> int:
        """The most steps that any parameter has taken. It waits for the device."""
        return max((int(count.item()) for count in self.steps.values()), default=0)

    def _fit_state(self, parameter: Tensor, group: ParamGroup) -> None:
        if parameter in self.m and self.m[parameter].size == parameter.size:
            self.steps[parameter] = self.steps[parameter].to(parameter.device)
        else:
            self.steps[parameter] = init.zeros(device=parameter.device, dtype="int64")
        for moments in (self.m, self.v):
            moments[parameter] = fitted_moment(parameter, moments.get(parameter))

    def _state_of(self, parameter: Tensor, settings: Mapping[str, Any]) -> dict[str, Tensor]:
        return {"m": self.m[parameter], "v": self.v[parameter], "steps": self.steps[parameter]}

    def _slot(self, parameter: Tensor, gradient: Array, settings: Mapping[str, Any]) -> Slot:
        m, v, steps = self.m[parameter], self.v[parameter], self.steps[parameter]
        return parameter._array, gradient, m._array, v._array, steps._array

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
    ) -> None:
        super().__init__(params, lr, beta1, beta2, eps, weight_decay, betas=betas)
