"""Stochastic gradient descent."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

from pyneedle import _core
from pyneedle._core import Array
from pyneedle.optim.optimizer import FusedOptimizer, Slot, check_range, fitted_moment
from pyneedle.tensor import Tensor


class SGD(FusedOptimizer):
    """u = momentum * u + (1 - dampening) * g; p -= lr * u.

    `dampening` defaults to the momentum, as in needle. With 0 it is PyTorch's SGD.
    """

    _settings: ClassVar = {**FusedOptimizer._settings, "momentum": math.inf, "dampening": math.inf}
    _optional_settings = ("dampening",)

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 0.01,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
        dampening: float | None = None,
    ) -> None:
        self.momentum = check_range("momentum", momentum)
        self.weight_decay = check_range("weight_decay", weight_decay)
        self.dampening = None if dampening is None else check_range("dampening", dampening)
        self.u: dict[Tensor, Tensor] = {}
        super().__init__(params, lr)

    def _fit_state(self, parameter: Tensor) -> None:
        if self.momentum or parameter in self.u:
            self.u[parameter] = fitted_moment(parameter, self.u.get(parameter))

    def _velocity(self, parameter: Tensor) -> Tensor:
        if parameter not in self.u:  # momentum was switched on later
            self.u[parameter] = fitted_moment(parameter, None)
        return self.u[parameter]

    def _tables(self, settings: Mapping[str, Any]) -> dict[str, dict[Tensor, Tensor]]:
        return (
            {"u": {p: self._velocity(p) for p in self.params}} if settings.get("momentum") else {}
        )

    def _slot(self, parameter: Tensor, gradient: Array) -> Slot:
        if not self.momentum:
            self.u.pop(parameter, None)
            return parameter._array, gradient, None, None, None
        return parameter._array, gradient, self._velocity(parameter)._array, None, None

    def _launch(self, slots: list[Slot], rate: Array) -> None:
        dampening = self.momentum if self.dampening is None else self.dampening
        _core.sgd_step(slots, rate, self.momentum, dampening, self.weight_decay)
