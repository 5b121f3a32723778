"""Stochastic gradient descent."""

from __future__ import annotations

from collections.abc import Iterable

from pyneedle import _core
from pyneedle._core import Array
from pyneedle.optim.optimizer import FusedOptimizer, Slot, check_range, fitted_moment
from pyneedle.tensor import Tensor


class SGD(FusedOptimizer):
    """u = momentum * u + (1 - dampening) * g; p -= lr * u.

    `dampening` defaults to the momentum, as in needle. With 0 it is PyTorch's SGD.
    """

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

    def _slot(self, parameter: Tensor, gradient: Array) -> Slot:
        if self.momentum and parameter not in self.u:  # momentum was switched on later
            self._fit_state(parameter)
        velocity = self.u[parameter]._array if parameter in self.u else None
        return parameter._array, gradient, velocity, None, None

    def _launch(self, slots: list[Slot], rate: Array) -> None:
        dampening = self.momentum if self.dampening is None else self.dampening
        _core.sgd_step(slots, rate, self.momentum, dampening, self.weight_decay)
