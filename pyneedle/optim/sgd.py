"""Stochastic gradient descent."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, ClassVar

from pyneedle import _core, init
from pyneedle._core import Array
from pyneedle.ops.arguments import checking_position
from pyneedle.optim.fused import FusedOptimizer, Setting, Slot, fitted_moment
from pyneedle.optim.groups import ParamGroup
from pyneedle.optim.optimizer import Params
from pyneedle.runtime import rollback
from pyneedle.runtime.habits import habits
from pyneedle.tensor import Tensor


def _refuse_position(weight_decay: float) -> None:
    if weight_decay and not habits.needle_arguments:
        raise TypeError(
            f"SGD's fourth argument is weight_decay in needle and dampening in PyTorch: pass "
            f"{weight_decay} by name"
        )


class SGD(FusedOptimizer):
    """u = momentum * u + (1 - dampening) * g; p -= lr * u. As in PyTorch, `dampening` defaults
    to 0, and spares a parameter's first step.

    In course mode it defaults to None: needle's rule, which dampens every step by the momentum.
    """

    _settings: ClassVar = {**FusedOptimizer._settings, "momentum": math.inf, "dampening": math.inf}
    momentum = Setting()
    dampening = Setting()

    @checking_position(_refuse_position, 4)
    def __init__(
        self,
        params: Params,
        lr: float | None = None,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
        dampening: float | None = None,
    ) -> None:
        if dampening is None and not habits.dampened_momentum:
            dampening = 0.0
        self.u: dict[Tensor, Tensor] = {}
        self._started: dict[Tensor, Tensor] = {}
        super().__init__(
            params, lr, momentum=momentum, dampening=dampening, weight_decay=weight_decay
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"_started": {}, **state})  # a pickle of version 0.1 has none

    def _fit_state(self, parameter: Tensor, group: ParamGroup) -> None:
        if parameter in self.u:
            self.u[parameter] = fitted_moment(parameter, self.u[parameter])
        elif group["momentum"]:
            self._velocity(parameter, group)
        if parameter in self._started:
            self._started[parameter] = self._started[parameter].to(parameter.device)

    def _velocity(self, parameter: Tensor, settings: Mapping[str, Any]) -> Tensor:
        if parameter not in self.u:
            rollback.before_setting(self)
            if settings.get("dampening"):
                self._started[parameter] = init.zeros(device=parameter.device, dtype="int64")
            self.u[parameter] = fitted_moment(parameter, None)
        return self.u[parameter]

    def _has_started(self, parameter: Tensor) -> Tensor:
        if parameter not in self._started:  # dampening was switched on later
            rollback.before_setting(self)
            self._started[parameter] = init.ones(device=parameter.device, dtype="int64")
        return self._started[parameter]

    def _has_state(self, parameter: Tensor) -> bool:
        return parameter in self.u

    def _state_of(self, parameter: Tensor, settings: Mapping[str, Any]) -> dict[str, Tensor]:
        if not settings.get("momentum"):
            return {}
        state = {"u": self._velocity(parameter, settings)}
        if settings.get("dampening"):
            state["started"] = self._has_started(parameter)
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if state.get("momentum") and state.get("dampening"):
            # Version 0.1 had no such entries, and dampened the first step too.
            moving = (i for i in range(len(self.params)) if f"u.{i}" in state)
            state = {**{f"started.{i}": 1 for i in moving}, **state}
        super().load_state_dict(state)

    def _slot(self, parameter: Tensor, gradient: Array, settings: Mapping[str, Any]) -> Slot:
        if not settings["momentum"]:
            self.u.pop(parameter, None)
            return parameter._array, gradient, None, None, None
        velocity = self._velocity(parameter, settings)._array
        started = self._has_started(parameter)._array if settings["dampening"] else None
        return parameter._array, gradient, velocity, None, started

    def _launch(self, slots: list[Slot], rate: Array, settings: Mapping[str, Any]) -> None:
        momentum, dampening = settings["momentum"], settings["dampening"]
        if dampening is None or not momentum:
            dampening = momentum
        _core.sgd_step(slots, rate, momentum, dampening, settings["weight_decay"])
