"""Adam."""

from __future__ import annotations

from collections.abc import Iterable

from pyneedle import _core, init
from pyneedle._core import Array
from pyneedle.optim.optimizer import FusedOptimizer, Slot, check_range, zero_state
from pyneedle.tensor import Tensor


class Adam(FusedOptimizer):
    """PyTorch's formula, with needle's defaults. Each parameter counts its own steps."""

    _decoupled = False

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 0.01,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(params, lr)
        self.beta1 = check_range("beta1", beta1, below=1)
        self.beta2 = check_range("beta2", beta2, below=1)
        self.eps = check_range("eps", eps)
        self.weight_decay = check_range("weight_decay", weight_decay)
        self.m = {p: zero_state(p) for p in self.params}
        self.v = {p: zero_state(p) for p in self.params}
        self.steps = {p: init.zeros(device=p.device, dtype="int64") for p in self.params}

    @property
    def t(self) -> int:
        """The most steps that any parameter has taken. It waits for the device."""
        return max((int(count.item()) for count in self.steps.values()), default=0)

    def _slot(self, parameter: Tensor, gradient: Array) -> Slot:
        m, v, steps = self.m[parameter], self.v[parameter], self.steps[parameter]
        return parameter._array, gradient, m._array, v._array, steps._array

    def _launch(self, slots: list[Slot], rate: Array) -> None:
        _core.adam_step(
            slots, rate, self.beta1, self.beta2, self.eps, self.weight_decay, self._decoupled
        )
